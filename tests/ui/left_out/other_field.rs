use cacheable_runtime::cacheable;

#[derive(Hash)]
struct Query {
    page: u64,
    owner: u64,
}

#[cacheable(key = "orders:<query.page>", ttl = 60)]
async fn orders(query: &Query) -> serde_json::Value {
    serde_json::json!({ "page": query.page, "owner": query.owner })
}

fn main() {
    let _call = orders(&Query { page: 1, owner: 1 });
}
