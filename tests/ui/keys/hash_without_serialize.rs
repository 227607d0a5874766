use cacheable_runtime::cacheable;

struct Filter(u64);

#[cacheable(key = "users:<filter:hash>", ttl = 60)]
async fn find(filter: Filter) -> u64 {
    filter.0
}

fn main() {
    let _call = find(Filter(1));
}
