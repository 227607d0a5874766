use std::sync::Arc;

use redis::{Value, cmd, from_redis_value};

use super::address::{Address, Login};
use super::dialer::{Dialer, Logins};
use super::node::Node;
use crate::error::Error;

/// Without a login of their own, Sentinels are offered the master's, and may ignore it.
pub(crate) fn dialer(to_master: &Dialer, login: Option<Login>) -> Dialer {
    Dialer {
        login_is_a_guess: login.is_none(),
        logins: login.map_or_else(
            || to_master.logins.clone(),
            |login| Logins::Fixed(Some(login)),
        ),
        database: 0,
        naming: Arc::default(),
        probe: cmd("PING"),
        keys_of_backends: Vec::new(),
        loss: "a Sentinel is unavailable; the others are asked, and a known master stays in use",
        on_recovery: Arc::default(),
        lineage: None,
        ..to_master.clone()
    }
}

pub(crate) async fn master(sentinel: &Arc<Node>, name: &str) -> Result<Address, Error> {
    let question = cmd("SENTINEL")
        .arg("get-master-addr-by-name")
        .arg(name)
        .take();
    match from_redis_value(sentinel.run(&question, false).await?) {
        Ok((host, port)) => Ok(Address::Tcp(host, port)),
        Err(_) => Err(Error::unavailable(format_args!(
            "the Sentinel at {} knows no master named {name:?}",
            sentinel.address
        ))),
    }
}

/// A Sentinel can be behind the others. A server that does not say what it is gets the benefit of the
/// doubt, since `ROLE` is among the commands that users are often denied, and a replica refuses writes.
pub(crate) async fn confirm(master: &Arc<Node>) -> Result<(), Error> {
    let reply = master.run(&cmd("ROLE"), false).await.ok();
    match reply.as_ref().and_then(Value::as_sequence) {
        Some([Value::BulkString(role), ..]) if role != b"master" => {
            Err(Error::unavailable(format_args!(
                "a Sentinel names {} as the master, but that server says it is none",
                master.address
            )))
        }
        _ => Ok(()),
    }
}
