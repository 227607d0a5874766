use cacheable_runtime::cache_evict;

struct User {
    id: u64,
}

#[cache_evict(key = "user:<result.name>")]
async fn find(id: u64) -> Option<User> {
    Some(User { id })
}

fn main() {
    let _call = find(1);
}
