use cacheable_runtime::cacheable;

#[cacheable(key = "user:<id>", ttl = 60)]
struct User;

fn main() {
    let _user = User;
}
