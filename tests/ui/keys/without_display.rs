use cacheable_runtime::cacheable;

#[cacheable(key = "user:<id>", ttl = 60)]
async fn find(id: Option<u64>) -> u64 {
    id.unwrap_or(0)
}

fn main() {
    let _call = find(None);
}
