//! Cuts a list of items into commands, sends them, and lines the replies up with the items again.

use std::sync::Arc;

use futures_util::future::{BoxFuture, ready};
use futures_util::{FutureExt, StreamExt, stream};
use redis::Value;

use super::item::Item;
use super::protocol::names::Names;
use super::protocol::replies::{Reader, take_unsent};
use super::requests::{Group, Read, ScriptCall};
use super::shards::{Grouping, Shards};
use super::unsent::Unsent;
use crate::client::fault::Fault;
use crate::client::refusals::Refusals;
use crate::client::request::{Class, Purpose};
use crate::client::router::Router;
use crate::client::script::Invocation;
use crate::error::{Error, ErrorKind};
use crate::runtime::entry_clock;
use crate::store::{CHUNK, ExpectedSize, Life, Name, Pending, Record, Replies};

/// The most bytes of values in one command, unless a single value has more.
const CHUNK_BYTES: usize = 4 << 20;

/// How many commands of one operation are under way at a time. The connection has its own limits.
const WINDOW: usize = 16;
const SHARDED_WINDOW: usize = 4096;

/// Into how many parts a command is split, to find the keys in it that an ACL forbids.
const PARTS: usize = 8;

/// How to run a script over any part of a list of items.
pub(super) struct Eval<Start, Add, T> {
    /// Writes what the items have in common.
    pub(super) start: Start,
    pub(super) add: Add,
    pub(super) read: Reader<T>,
    pub(super) class: Class,
    /// Of the entries that it may return.
    pub(super) size: ExpectedSize,
}

impl<Start, Add, T> Eval<Start, Add, T> {
    pub(super) fn new(start: Start, add: Add, read: Reader<T>) -> Self {
        Self {
            start,
            add,
            read,
            class: Class::Other,
            size: ExpectedSize::NONE,
        }
    }

    pub(super) fn of_class(self, class: Class) -> Self {
        Self { class, ..self }
    }
}

pub(super) struct Dispatcher {
    pub(super) router: Arc<Router>,
    pub(super) names: Arc<Names>,
    pub(super) shards: Shards,
    pub(super) refusals: Refusals,
    pub(super) unsent: Arc<Unsent>,
}

impl Dispatcher {
    pub(super) fn read<'a>(
        &'a self,
        names: &'a [Name],
        life: Life,
        size: ExpectedSize,
    ) -> Pending<'a, Option<Record>> {
        if names.is_empty() {
            return ready(Replies::new()).boxed();
        }
        let known = if life != Life::Unread {
            self.shards.known()
        } else {
            self.shards.of_lookups().map(Ok)
        };
        match (known, names) {
            (Some(Ok(grouping)), [name]) => {
                let group = Group {
                    grouping,
                    slot: self.slot(grouping, name.key()),
                    items: names,
                    size,
                };
                Box::pin(self.read_group(group, life))
            }
            (Some(Ok(grouping)), _) => {
                self.read_groups(self.groups(names, grouping, CHUNK, size), life)
            }
            _ => Box::pin(async move {
                match self.shards.of_scripts().await {
                    Ok(grouping) => {
                        self.read_groups(self.groups(names, grouping, CHUNK, size), life)
                            .await
                    }
                    Err(error) => self.fail_with(error, names.len()),
                }
            }),
        }
    }

    /// Reads one key, in a command that no other key shares. A refusal is left to the caller to report.
    pub(super) async fn read_apart(&self, name: &Name) -> Result<Option<Record>, Error> {
        let grouping = self.shards.of_lookups().unwrap_or(Grouping::ByKey);
        let slot = self.slot(grouping, name.key());
        let read = Read {
            group: Group {
                grouping,
                slot,
                items: std::slice::from_ref(name),
                size: ExpectedSize::SMALL,
            },
            names: &self.names,
            life: Life::Unread,
            alone: true,
        };
        self.router
            .run(slot, &read)
            .await?
            .pop()
            .unwrap_or(Ok(None))
    }

    pub(super) fn eval<'a, I: Item, T: Send + 'a>(
        &'a self,
        items: &'a [I],
        eval: Eval<
            impl Fn() -> Invocation + Send + Sync + 'a,
            impl Fn(&mut Invocation, &I) + Send + Sync + 'a,
            T,
        >,
    ) -> Pending<'a, T> {
        holding_the_clock(Box::pin(async move {
            if items.is_empty() {
                return Replies::new();
            }
            let grouping = match self.shards.of_scripts().await {
                Ok(grouping) => grouping,
                // Another process, or a later set-up, could still read the entry.
                Err(error)
                    if matches!(eval.class, Class::Eviction | Class::Mark)
                        && error.kind() == ErrorKind::Refused =>
                {
                    Grouping::ByKey
                }
                Err(error) => return self.fail_with(error, items.len()),
            };
            if let [item] = items {
                let group = Group {
                    grouping,
                    slot: self.slot(grouping, item.key()),
                    items,
                    size: eval.size,
                };
                // Only a call of one item is folded. Those of a batch may have to be granted together.
                return self.eval_group(group, &eval, eval.class.is_folded()).await;
            }
            self.eval_groups(self.groups(items, grouping, CHUNK, eval.size), &eval)
                .await
        }))
    }

    fn read_groups<'a>(
        &'a self,
        groups: Vec<Group<'a, Name>>,
        life: Life,
    ) -> Pending<'a, Option<Record>> {
        gather(groups, WINDOW, move |group| self.read_group(group, life))
    }

    async fn read_group(&self, group: Group<'_, Name>, life: Life) -> Replies<Option<Record>> {
        let Group {
            grouping,
            slot,
            items,
            size,
        } = group;
        let mut read = Read {
            group,
            names: &self.names,
            life,
            alone: grouping == Grouping::ByKey,
        };
        let parts = loop {
            match self.router.run(slot, &read).await {
                Ok(records) => return records,
                Err(Fault::Shared(_)) if !read.alone => read.alone = true,
                // Equal lookups share a command even when they are to go alone.
                Err(Fault::Shared(_) | Fault::ForbiddenKey(_)) if items.len() > 1 => {
                    break self.groups(items, grouping, items.len().div_ceil(PARTS), size);
                }
                // The keys on the other servers can still hit.
                Err(Fault::BackendDown(_)) if items.len() > 1 => {
                    break self.groups(items, Grouping::ByKey, CHUNK, size);
                }
                Err(Fault::CrossSlot(_))
                    if grouping == Grouping::Any
                        && self.shards.note_refusal(life != Life::Unread) =>
                {
                    break self.groups(items, Grouping::ByKey, CHUNK, size);
                }
                Err(fault) => return self.fail(fault, items.len()),
            }
        };
        self.read_groups(parts, life).await
    }

    fn eval_groups<'a, I: Item, T: Send>(
        &'a self,
        groups: Vec<Group<'a, I>>,
        eval: &'a Eval<impl Fn() -> Invocation + Sync, impl Fn(&mut Invocation, &I) + Sync, T>,
    ) -> Pending<'a, T> {
        // Evictions must run in order, which a command that is sent a second time would upset.
        let window = if eval.class == Class::Eviction {
            1
        } else {
            WINDOW
        };
        gather(groups, window, move |group| {
            self.eval_group(group, eval, false)
        })
    }

    async fn eval_group<I: Item, T: Send>(
        &self,
        group: Group<'_, I>,
        eval: &Eval<impl Fn() -> Invocation + Sync, impl Fn(&mut Invocation, &I) + Sync, T>,
        is_foldable: bool,
    ) -> Replies<T> {
        let Group {
            grouping,
            slot,
            items,
            size,
        } = group;
        let invocation = || {
            let mut invocation = (eval.start)();
            invocation.begin_items();
            items
                .iter()
                .for_each(|item| (eval.add)(&mut invocation, item));
            invocation
        };
        let mut call = ScriptCall {
            invocation: &invocation,
            class: eval.class,
            purpose: group.purpose(),
            by_source: false,
            shared_slot: (is_foldable
                && grouping != Grouping::ByKey
                && group.purpose() == Purpose::SmallValues)
                .then_some(slot),
        };
        let read = |reply| {
            (eval.read)(reply)
                .unwrap_or_else(|| Err(Fault::garbled().into()))
                .inspect_err(|error| self.refusals.refused(error))
        };
        let parts = loop {
            match self.router.run(slot, &call).await {
                Ok(Value::Array(mut replies)) if replies.len() == items.len() => {
                    let unsent = Vec::from_iter(replies.iter_mut().filter_map(take_unsent));
                    if !unsent.is_empty()
                        && let Err(error) = Box::pin(self.unsent.deliver(slot, &unsent)).await
                    {
                        return self.fail_with(error.in_doubt(), items.len());
                    }
                    return replies.into_iter().map(read).collect();
                }
                Ok(_) => return self.fail(Fault::garbled(), items.len()),
                Err(Fault::NoScript(_)) if !call.by_source => call.by_source = true,
                Err(Fault::Shared(_)) if call.shared_slot.is_some() => call.shared_slot = None,
                Err(Fault::CrossSlot(_)) if call.shared_slot.is_some() => {
                    self.shards.note_refusal(true);
                    call.shared_slot = None;
                }
                Err(Fault::ForbiddenKey(_)) if items.len() > 1 => {
                    break self.groups(items, grouping, items.len().div_ceil(PARTS), size);
                }
                Err(Fault::CrossSlot(_))
                    if grouping == Grouping::Any && self.shards.note_refusal(true) =>
                {
                    break self.groups(items, Grouping::ByKey, CHUNK, size);
                }
                Err(fault) => return self.fail(fault, items.len()),
            }
        };
        self.eval_groups(parts, eval).await
    }

    /// Groups of at `most` so many neighbours.
    fn groups<'a, I: Item>(
        &self,
        mut rest: &'a [I],
        grouping: Grouping,
        most: usize,
        size: ExpectedSize,
    ) -> Vec<Group<'a, I>> {
        let next = || {
            let (first, others) = rest.split_first()?;
            let slot = self.slot(grouping, first.key());
            let mut bytes = first.bytes(size);
            let fits = |item: &&I| {
                bytes += item.bytes(size);
                bytes <= CHUNK_BYTES
                    && grouping != Grouping::ByKey
                    && self.slot(grouping, item.key()) == slot
            };
            let len = 1 + others.iter().take(most - 1).take_while(fits).count();
            Some(Group {
                grouping,
                slot,
                items: rest.split_off(..len)?,
                size,
            })
        };
        std::iter::from_fn(next).collect()
    }

    fn fail<T>(&self, fault: Fault, len: usize) -> Replies<T> {
        let is_outage = matches!(fault, Fault::Outage(_));
        let error = Error::from(fault);
        if !is_outage {
            self.refusals.refused(&error);
        }
        (0..len).map(|_| Err(error.clone())).collect()
    }

    fn fail_with<T>(&self, error: Error, len: usize) -> Replies<T> {
        let is_refusal = error.kind() == ErrorKind::Refused;
        self.fail(
            if is_refusal {
                Fault::Failed(error)
            } else {
                Fault::Outage(error)
            },
            len,
        )
    }

    #[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
    fn slot(&self, grouping: Grouping, key: &str) -> u16 {
        #[cfg(feature = "cluster")]
        if grouping == Grouping::BySlot {
            return self.names.slot(key);
        }
        0
    }
}

/// Keeps a test's paused clock from leaping ahead while Redis answers.
#[inline]
pub(super) fn holding_the_clock<'a, T: 'a>(operation: BoxFuture<'a, T>) -> BoxFuture<'a, T> {
    match entry_clock::hold() {
        Some(hold) => operation.inspect(|_| drop(hold)).boxed(),
        None => operation,
    }
}

fn gather<'a, I: Sync, T: Send + 'a, F: Future<Output = Replies<T>> + Send + 'a>(
    mut groups: Vec<Group<'a, I>>,
    window: usize,
    run: impl Fn(Group<'a, I>) -> F + Send + 'a,
) -> Pending<'a, T> {
    if groups.len() == 1
        && let Some(only) = groups.pop()
    {
        return run(only).boxed();
    }
    let is_sharded = groups
        .first()
        .is_some_and(|group| group.grouping != Grouping::Any);
    stream::iter(groups)
        .map(run)
        .buffered(if is_sharded { SHARDED_WINDOW } else { window })
        .concat()
        .boxed()
}
