use cacheable_runtime::cacheable;

#[cacheable(key = "search", ttl = 60)]
async fn search(words: impl AsRef<str>) -> usize {
    words.as_ref().len()
}

fn main() {
    let _call = search("tax");
}
