use cacheable_runtime::cache_put;

struct User(u64);

#[cache_put(key = "user:<id>", ttl = 60)]
async fn find(id: u64) -> Result<Option<User>, ()> {
    Ok(Some(User(id)))
}

fn main() {
    let _call = find(1);
}
