//! Sends a list of evictions so that they take effect in order, also on shards.

use std::slice;

use super::dispatch::Eval;
use super::protocol::{replies, script};
use super::shards::Grouping;
use super::store::RedisStore;
use crate::client::request::Class;
use crate::client::script::Invocation;
use crate::error::ErrorKind;
use crate::store::{Mark, Name, Pending, Replies};

/// The longest list of evictions that shards are sent one by one.
const ORDERED_EVICTIONS: usize = 64;

impl RedisStore {
    /// An entry that is built from another must go last, or it can be rebuilt from the old one.
    /// A list too long to send in turn is sent twice instead, which covers one level of that.
    pub(super) async fn evict_in_order(&self, marks: &[Mark]) -> Replies<bool> {
        let is_sharded = match self.dispatcher.shards.of_scripts().await {
            Ok(grouping) => grouping != Grouping::Any,
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                return marks.iter().map(|_| Err(error.clone())).collect();
            }
            Err(_) => true,
        };
        if is_sharded && marks.len() <= ORDERED_EVICTIONS {
            return self.evict_in_turn(marks).await;
        }
        if is_sharded {
            self.evict_once(marks).await;
        }
        self.evict_once(marks).await
    }

    fn evict_once<'a>(&'a self, marks: &'a [Mark]) -> Pending<'a, bool> {
        self.evict_keys(marks, roles_of)
    }

    /// `roles` says which of each item's keys are meant, by the letters that the script has for them.
    fn evict_keys<'a>(
        &'a self,
        marks: &'a [Mark],
        roles: impl Fn(&Name) -> &'static str + Send + Sync + 'a,
    ) -> Pending<'a, bool> {
        let add = move |call: &mut Invocation, mark: &Mark| {
            let Mark {
                name, writer, life, ..
            } = mark;
            for role in roles(name).chars() {
                match (role, name) {
                    ('m', _) => call.key(&self.names.marks(name)),
                    ('t', _) => call.key(&self.names.trace(name.text())),
                    ('l', _) => call.key(&self.names.lock(name.text())),
                    (_, Name::Entry(key)) => call.key(&self.names.entry(key)),
                    (_, Name::Tag(tag)) => call.key(&self.names.tag(tag)),
                };
            }
            call.arg(roles(name))
                .owner(*writer)
                .millis(Some(*life).filter(|life| !life.is_zero()));
        };
        let eval = Eval::new(|| self.call(&script::EVICT), add, replies::flag);
        self.dispatcher.eval(marks, eval.of_class(Class::Eviction))
    }

    async fn evict_in_turn(&self, marks: &[Mark]) -> Replies<bool> {
        let mut replies = Replies::new();
        for mark in marks {
            match self.evict_once(slice::from_ref(mark)).await {
                reply if reply.iter().all(Result::is_ok) => replies.extend(reply),
                _ => replies.extend(self.evict_apart(mark).await),
            }
        }
        replies
    }

    /// A migrating slot refuses a command for several keys unless all are on one node. They go in the reverse order:
    /// a new lock must find the mark, and a lock's holder could store an old value once the entry is gone.
    async fn evict_apart(&self, mark: &Mark) -> Replies<bool> {
        let roles = roles_of(&mark.name);
        let mut reply = Replies::new();
        for at in (0..roles.len()).rev() {
            let one = move |_: &Name| &roles[at..=at];
            reply = self.evict_keys(slice::from_ref(mark), one).await;
            if reply.iter().any(Result::is_err) {
                break;
            }
        }
        reply
    }
}

fn roles_of(name: &Name) -> &'static str {
    match name {
        Name::Entry(_) => "elm",
        Name::Tag(_) => "emt",
    }
}
