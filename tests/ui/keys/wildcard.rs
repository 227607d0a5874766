use cacheable_runtime::cache_evict;

#[cache_evict(key = "user:<id>:*")]
async fn change(id: u64) -> u64 {
    id
}

fn main() {
    let _call = change(1);
}
