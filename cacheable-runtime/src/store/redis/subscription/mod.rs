//! Subscribes to the cache's channel while somebody in this process needs it.
//!
//! Redis sends every eviction to every subscriber, so in a large fleet a process that has no local
//! copies and no waiter must not be one.

mod channel;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use self::channel::Channel;
use super::protocol::names::Names;
use super::shards::{Grouping, Shards};
use super::unsent::Unsent;
use crate::client::node::Node;
use crate::client::router::Router;
use crate::error::{Error, ErrorKind};
use crate::runtime::clock::{sleep, timeout};
use crate::store::{Listener, Notification};

/// How long a subscription outlasts its last waiter, since the next often follows at once.
const LINGER: Duration = Duration::from_millis(100);

const RETRY: Duration = Duration::from_millis(200);

/// An ACL seldom changes, and each refusal adds to the server's log.
const RETRY_REFUSED: Duration = Duration::from_secs(5);

/// A connection for commands that is younger than this is taken to lead to the same server as a new one.
const SAME_SERVER: Duration = Duration::from_secs(5);

pub(super) struct Subscription {
    pub(super) router: Arc<Router>,
    pub(super) names: Arc<Names>,
    pub(super) shards: Shards,
    pub(super) unsent: Arc<Unsent>,
    pub(super) listener: Arc<dyn Listener>,
}

impl Subscription {
    pub(super) async fn run(self) {
        let mut interest = self.listener.interest();
        // The socket is kept between subscriptions, or a hot key's expiry would have a whole fleet connect at once.
        let mut idle = None;
        let mut last_error = None::<Error>;
        while self.wait_for_interest(&mut interest).await {
            let was_refused = last_error.as_ref().is_some_and(is_refusal);
            let subscribed = self.subscribe(idle.take(), last_error.is_some()).await;
            let failure = subscribed.as_ref().err().cloned();
            let error = match subscribed {
                Ok(mut channel) => {
                    if last_error.take().is_some_and(|error| is_refusal(&error)) {
                        tracing::info!("subscribed to the cache's channel again");
                    }
                    let unwanted = no_longer(&mut interest);
                    let ending = tokio::select! {
                        biased;
                        error = self.unsent.watch() => Err(error),
                        ending = channel.listen_until(&self.router, unwanted, &*self.listener) => ending,
                    };
                    match ending {
                        Ok(()) => {
                            self.listener.on_notification(Notification::Idle);
                            idle = channel.unsubscribe().await.ok();
                            continue;
                        }
                        Err(error) => error,
                    }
                }
                Err(error) => error,
            };
            self.listener
                .on_notification(Notification::Unsubscribed(failure));
            // An outage is reported by the server's breaker.
            if is_refusal(&error) && !was_refused {
                let channel = self.names.channel();
                tracing::warn!(%error, channel, "waiters poll and local copies are off until this server allows `PING`, and every user of the namespace `PUBLISH` and `SUBSCRIBE` on the channel");
            }
            tracing::debug!(%error, "not subscribed to the cache's channel");
            sleep(if is_refusal(&error) {
                RETRY_REFUSED
            } else {
                RETRY
            })
            .await;
            // A refusal is remembered through an outage, so that it is logged only once.
            last_error = last_error.filter(is_refusal).or(Some(error));
        }
    }

    /// Waits until somebody needs the subscription; `false` once the cache is gone.
    ///
    /// Nothing retries meanwhile, so it reports `Idle`, or the next caller would be given an old failure.
    async fn wait_for_interest(&self, interest: &mut watch::Receiver<usize>) -> bool {
        if *interest.borrow() > 0 {
            return true;
        }
        self.listener.on_notification(Notification::Idle);
        interest.wait_for(|count| *count > 0).await.is_ok()
    }

    async fn subscribe(&self, idle: Option<Channel>, has_failed: bool) -> Result<Channel, Error> {
        if let Some(channel) = idle
            && let Ok(channel) = channel.subscribe_again(&self.router).await
        {
            return Ok(channel);
        }
        // A cluster passes every message to every node, so any master will do.
        let mut masters = self.router.masters().await?;
        fastrand::shuffle(&mut masters);
        masters.sort_by_cached_key(|node| node.status().is_err());
        let node = masters
            .first()
            .ok_or_else(|| Error::unavailable("Redis has no master"))?;
        node.status()?;
        if has_failed {
            self.unsent.check().await?;
        }
        let mut channel = self.open(node).await?;
        if self.shards.of_scripts().await? == Grouping::ByKey {
            channel.hear_every_shard().await?;
        }
        // The address may have moved to another server, and the commands must follow.
        node.reconnect(if has_failed {
            Duration::ZERO
        } else {
            SAME_SERVER
        });
        Ok(channel)
    }

    /// twemproxy refuses a command by closing the connection, which a server that is going down does too.
    async fn open(&self, node: &Arc<Node>) -> Result<Channel, Error> {
        if let Some(channel) = Channel::open(node.clone(), self.names.clone()).await? {
            return Ok(channel);
        }
        node.ping().await?;
        Channel::open(node.clone(), self.names.clone()).await?.ok_or_else(|| {
            Error::refused(format_args!("Redis at {} closes the connection on `PUBLISH` or `SUBSCRIBE`, as twemproxy does", node.address))
        })
    }
}

fn is_refusal(error: &Error) -> bool {
    error.kind() == ErrorKind::Refused
}

/// Ends when nobody has been interested for a while.
async fn no_longer(interest: &mut watch::Receiver<usize>) {
    while interest.wait_for(|count| *count == 0).await.is_ok()
        && timeout(LINGER, interest.changed()).await.is_some()
    {}
}
