use cacheable_runtime::cacheable;

#[cacheable(key = "user:<id>", ttl = 60)]
async fn find(id: u64) -> u64 {
    let name = id.to_string();
    name
}

fn main() {
    let _call = find(1);
}
