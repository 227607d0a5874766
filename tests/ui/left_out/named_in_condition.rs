use cacheable_runtime::cacheable;

#[cacheable(key = "title:<id>", ttl = 60, condition = language != "pseudo")]
async fn title(id: u64, language: &str) -> String {
    format!("{id} in {language}")
}

fn main() {
    let _call = title(1, "de");
}
