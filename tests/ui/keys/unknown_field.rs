use cacheable_runtime::cacheable;

struct Query {
    page: u64,
}

#[cacheable(key = "user:<query.pgae>", ttl = 60)]
async fn find(query: Query) -> u64 {
    query.page
}

fn main() {
    let _call = find(Query { page: 1 });
}
