use cacheable_runtime::cacheable;

#[cacheable(key = "search", ttl = 60)]
async fn search(params: &std::collections::HashMap<&str, &str>) -> String {
    params["user"].to_owned()
}

fn main() {
    let _ = search;
}
