use cacheable_runtime::cacheable;

#[cacheable(key = "user:<id>", ttl = 60, not_found = Some(404))]
async fn find(id: u64) -> Result<u64, Option<u16>> {
    Ok(id)
}

fn main() {
    let _call = find(1);
}
