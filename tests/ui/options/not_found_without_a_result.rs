use cacheable_runtime::cacheable;

struct Missing;

#[cacheable(key = "user:<id>", ttl = 60, not_found = Missing)]
async fn find(id: u64) -> u64 {
    id
}

fn main() {
    let _call = find(1);
}
