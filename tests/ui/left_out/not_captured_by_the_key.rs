use cacheable_runtime::cacheable;

fn named(name: &str) -> cacheable_runtime::Key {
    cacheable_runtime::key!("name:<name>")
}

#[cacheable(key = named("{id}"), ttl = 60)]
async fn find(id: u64) -> u64 {
    id
}

fn main() {
    let _call = find(1);
}
