//! Those in this process who need to know what happens to a key: its waiters and its copies.

use tokio::sync::watch;

use super::flight::Flights;
use crate::local::Copies;
use crate::store::{Listener, Name, News};

pub(super) struct Audience {
    pub(super) flights: Flights,
    pub(super) copies: Copies,
    link: watch::Sender<Link>,
}

#[derive(Clone, Copy, PartialEq)]
enum Link {
    Untried,
    Up,
    Down,
}

impl Audience {
    pub(super) fn new(memory_limit: usize) -> Self {
        Self {
            flights: Flights::default(),
            copies: Copies::new(memory_limit),
            link: watch::Sender::new(Link::Untried),
        }
    }

    pub(super) fn is_subscribed(&self) -> bool {
        *self.link.borrow() == Link::Up
    }

    pub(super) async fn first_attempt(&self) {
        if *self.link.borrow() == Link::Untried {
            _ = self
                .link
                .subscribe()
                .wait_for(|link| *link != Link::Untried)
                .await;
        }
    }

    pub(super) fn changed(&self, name: &Name) {
        self.copies.invalidate(name);
        if let Name::Entry(key) = name {
            self.flights.wake(key);
        }
    }

    /// Waiters may have missed their wake-up, or are about to.
    fn relink(&self, link: Link) {
        if self.link.send_replace(link) != link {
            self.flights.wake_all();
        }
    }
}

impl Listener for Audience {
    fn hear(&self, news: News) {
        match news {
            News::Unlocked(key) => self.flights.wake(&key),
            News::Changed(name) => self.changed(&name),
            News::AliveUntil(until) => self.copies.trust_until(until),
            News::Subscribed(until) => {
                self.copies.reset();
                self.copies.trust_until(until);
                self.relink(Link::Up);
            }
            News::Unsubscribed => {
                self.copies.distrust();
                self.relink(Link::Down);
            }
        }
    }
}
