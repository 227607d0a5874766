use cacheable_runtime::cacheable;

struct Users;

impl Users {
    #[cacheable(key = "user:<id>", ttl = 60, spawn = true)]
    async fn find(&self, id: u64) -> u64 {
        id
    }
}

fn main() {
    let _call = Users.find(1);
}
