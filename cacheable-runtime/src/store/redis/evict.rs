//! Sends a list of evictions so that they take effect in order, also on shards.

use std::slice;

use smol_str::SmolStr;

use super::dispatch::Eval;
use super::item::Item;
use super::protocol::{replies, script};
use super::shards::Grouping;
use super::store::RedisStore;
use crate::client::request::Class;
use crate::client::script::Invocation;
use crate::error::ErrorKind;
use crate::store::{Name, Pending, Replies};

/// The longest list of evictions that shards are sent one by one.
const ORDERED_EVICTIONS: usize = 64;

impl RedisStore {
    /// An entry that is built from another must go last, or it can be rebuilt from the old one.
    /// A list too long to send in turn is sent twice instead, which covers one level of that.
    pub(super) async fn evict_in_order(&self, names: &[Name]) -> Replies<bool> {
        let is_sharded = match self.dispatcher.shards.of_scripts().await {
            Ok(grouping) => grouping != Grouping::Any,
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                return names.iter().map(|_| Err(error.clone())).collect();
            }
            Err(_) => true,
        };
        if is_sharded && names.len() <= ORDERED_EVICTIONS {
            return self.evict_in_turn(names).await;
        }
        if is_sharded {
            self.evict_once(names).await;
        }
        self.evict_once(names).await
    }

    fn evict_once<'a>(&'a self, names: &'a [Name]) -> Pending<'a, bool> {
        let add = |call: &mut Invocation, name: &Name| match name {
            Name::Entry(key) => _ = self.entry_and_lock(call, key).arg("2"),
            Name::Tag(tag) => _ = call.key(&self.names.tag(tag)).arg("1"),
        };
        self.eval_evict(names, add)
    }

    fn eval_evict<'a, I: Item>(
        &'a self,
        items: &'a [I],
        add: impl Fn(&mut Invocation, &I) + Send + Sync + 'a,
    ) -> Pending<'a, bool> {
        let eval = Eval::new(|| self.call(&script::EVICT), add, replies::flag);
        self.dispatcher.eval(
            items,
            Eval {
                class: Class::Eviction,
                ..eval
            },
        )
    }

    async fn evict_in_turn(&self, names: &[Name]) -> Replies<bool> {
        let mut replies = Replies::new();
        for name in names {
            let reply = self.evict_once(slice::from_ref(name)).await;
            match (&reply[..], name) {
                ([Err(_)], Name::Entry(key)) => replies.extend(self.evict_apart(key).await),
                _ => replies.extend(reply),
            }
        }
        replies
    }

    /// A migrating slot refuses a command for two keys unless both are on one node. The lock goes
    /// first, or its holder could store an old value once the entry is gone.
    async fn evict_apart(&self, key: &SmolStr) -> Replies<bool> {
        let delete = |stored| {
            let stored = SmolStr::from_iter::<[&str; 6]>(stored);
            let add = move |call: &mut Invocation, _: &SmolStr| _ = call.key(&[&stored]).arg("1");
            self.eval_evict(slice::from_ref(key), add)
        };
        match delete(self.names.lock(key)).await {
            failed if failed.iter().any(Result::is_err) => failed,
            _ => delete(self.names.entry(key)).await,
        }
    }
}
