use cacheable_runtime::cacheable;

struct Params {
    page: u32,
}

#[cacheable(key = "orders", ttl = 60)]
async fn orders(query: axum::extract::Query<Params>) -> u32 {
    query.page
}

fn main() {
    let _ = orders;
}
