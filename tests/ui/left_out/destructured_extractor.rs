use cacheable_runtime::cacheable;

struct Session {
    user: u64,
}

#[cacheable(key = "cart", ttl = 60)]
async fn cart(axum::Extension(session): axum::Extension<Session>) -> u64 {
    let Session { user } = session;
    user
}

fn main() {
    let _ = cart;
}
