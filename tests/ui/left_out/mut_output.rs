use cacheable_runtime::cacheable;

#[cacheable(key = "body:<id>", ttl = 60)]
async fn render(id: u64, headers: &mut Vec<String>) -> u64 {
    headers.push(id.to_string());
    id
}

fn main() {
    let _ = render;
}
