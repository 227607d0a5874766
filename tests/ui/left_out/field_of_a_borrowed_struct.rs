use cacheable_runtime::cacheable;

struct Claims {
    sub: u64,
}

#[cacheable(key = "invoice:<id>", ttl = 60)]
async fn invoice(claims: &Claims, id: u64) -> Option<u64> {
    (claims.sub == 1).then_some(id)
}

fn main() {
    let _call = invoice(&Claims { sub: 1 }, 7);
}
