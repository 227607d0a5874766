use cacheable_runtime::cacheable;

#[cacheable(key = "page", ttl = 60)]
async fn page(request: axum::extract::Request) -> String {
    request.uri().to_string()
}

fn main() {
    let _ = page;
}
