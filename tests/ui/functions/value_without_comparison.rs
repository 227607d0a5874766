use cacheable_runtime::cacheable;

#[derive(serde::Serialize, serde::Deserialize)]
struct User {
    id: u64,
}

#[cacheable(key = "user:<id>", ttl = 60)]
async fn find(id: u64) -> Result<Option<User>, ()> {
    Ok(Some(User { id }))
}

fn main() {
    let _call = find(1);
}
