use std::collections::HashMap;

use cacheable_runtime::cacheable;

struct Client {
    headers: HashMap<String, String>,
}

impl Client {
    #[cacheable(key = "profile", ttl = 60)]
    async fn profile(&self) -> String {
        self.headers["authorization"].clone()
    }
}

fn main() {
    let _ = Client::profile;
}
