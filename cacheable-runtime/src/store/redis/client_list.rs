//! Finds the process that holds a lock, in `CLIENT LIST`.

use redis::{cmd, from_redis_value};

use crate::client::router::Router;
use crate::store::owner::is_client_of;

/// The name of a connection of the process that `owner` is in.
pub(super) async fn client_of(router: &Router, owner: &str) -> Option<String> {
    let masters = router.masters().await.ok()?;
    for master in masters
        .iter()
        .filter(|master| !master.dialer.is_behind_a_strict_proxy())
    {
        let clients = master.run(cmd("CLIENT").arg("LIST"), false).await.ok();
        let clients: String = clients
            .and_then(|clients| from_redis_value(clients).ok())
            .unwrap_or_default();
        let mut names = clients
            .split_whitespace()
            .filter_map(|field| field.strip_prefix("name="));
        if let Some(name) = names.find(|name| is_client_of(name, owner)) {
            return Some(name.to_owned());
        }
    }
    None
}
