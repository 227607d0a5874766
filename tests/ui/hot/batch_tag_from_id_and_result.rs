use cacheable_runtime::cacheable;

#[cacheable(key = "user:<id>", ttl = 60, batch(id in ids), tags = ["org:<result>:<id>"])]
async fn find(ids: &[u64]) -> Vec<(u64, u64)> {
    ids.iter().map(|id| (*id, 1)).collect()
}

fn main() {
    let _call = find(&[1]);
}
