use cacheable_runtime::cacheable;

#[derive(serde::Deserialize)]
struct Claims {}

impl Claims {
    async fn invoice(&self, id: u64) -> u64 {
        id
    }
}

#[cacheable(key = "invoice:<id>", ttl = 60)]
async fn invoice(claims: &Claims, id: u64) -> u64 {
    claims.invoice(id).await
}

fn main() {
    let _call = invoice(&Claims {}, 7);
}
