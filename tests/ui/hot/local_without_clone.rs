use cacheable_runtime::cacheable;

#[derive(PartialEq, serde::Serialize, serde::Deserialize)]
struct User(u64);

#[cacheable(key = "user:<id>", ttl = 60, local = true)]
async fn find(id: u64) -> User {
    User(id)
}

fn main() {
    let _call = find(1);
}
