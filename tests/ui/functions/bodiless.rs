use cacheable_runtime::cacheable;

trait Users {
    #[cacheable(key = "user:<id>", ttl = 60)]
    async fn find(&self, id: u64) -> u64;
}

fn call(users: impl Users) {
    let _call = users.find(1);
}

fn main() {}
