use cacheable_runtime::cache_evict;

#[cache_evict(key = "user:<id>", key = "users")]
async fn find(id: u64) -> u64 {
    id
}

fn main() {
    let _call = find(1);
}
