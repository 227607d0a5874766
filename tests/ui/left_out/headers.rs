use cacheable_runtime::cacheable;

#[cacheable(key = "greeting", ttl = 60)]
async fn greeting(headers: axum::http::HeaderMap) -> bool {
    headers.contains_key("accept-language")
}

fn main() {
    let _ = greeting;
}
