use cacheable_runtime::cacheable;

#[cacheable(key = "user:<id>", ttl = 60, batch(id in ids))]
async fn find(ids: &[u64]) -> Vec<String> {
    ids.iter().map(u64::to_string).collect()
}

fn main() {
    let _call = find(&[1]);
}
