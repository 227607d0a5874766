use cacheable_runtime::cacheable;

#[cacheable(key = "user:<id>", ttl = 60, spawn = true)]
async fn find(id: &str) -> usize {
    id.len()
}

fn main() {
    let _call = find("a");
}
