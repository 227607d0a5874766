use cacheable_runtime::cacheable;

#[cacheable(key = "user:<id>", ttl = 60)]
async fn find(org: u64, id: u64) -> u64 {
    org + id
}

fn main() {
    let _call = find(1, 2);
}
