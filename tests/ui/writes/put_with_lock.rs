use cacheable_runtime::cache_put;

#[cache_put(key = "user:<id>", ttl = 60, lock = true)]
async fn find(id: u64) -> u64 {
    id
}

fn main() {
    let _call = find(1);
}
