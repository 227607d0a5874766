use cacheable_runtime::key;

fn main() {
    let _key = key!("user:<id>");
}
