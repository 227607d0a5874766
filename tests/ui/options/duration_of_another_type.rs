use cacheable_runtime::cacheable;

const TTL: f32 = 1.5;

#[cacheable(key = "user:<id>", ttl = TTL)]
async fn find(id: u64) -> u64 {
    id
}

fn main() {
    let _call = find(1);
}
