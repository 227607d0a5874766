use cacheable_runtime::cacheable;

struct Filter(u64);

impl Filter {
    fn to_query(&self) -> std::future::Ready<u64> {
        std::future::ready(self.0)
    }
}

#[cacheable(key = "total", ttl = 60)]
async fn total(filter: &Filter) -> u64 {
    filter.to_query().into_future().await
}

fn main() {
    let _call = total(&Filter(1));
}
