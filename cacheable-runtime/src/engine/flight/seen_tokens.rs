//! Which waiters may have the value of a load that a write has voided. It does no I/O.
//!
//! While a key is written more often than its body can run, no load is ever stored. Each is *handed
//! over* instead: left under a key of its own, with its token T. A *look* is a try at the lock, and
//! a waiter may take the value after any of these looks, if it arrived before that was sent:
//!
//! - **One that found T in the lock.** An eviction deletes the lock, so none came between the making
//!   of T and that look. Every eviction of the key that had returned when the waiter arrived is
//!   therefore older than T, and T is older than the body. Evicting a *tag* leaves the lock alone, so
//!   the value's tags must still be valid.
//! - **One that found T, and an entry which the waiter's own lookup had not found.** Storing that entry
//!   deleted the lock, so T was made after that lookup. The body is newer than the waiter, whatever
//!   has happened to its tags since. This serves a key whose tag is evicted during every load.
//! - **One that found fewer handovers than there were when the load began.** Again the body is newer
//!   than the waiter. This serves a process that looks too seldom to see each token, and a key
//!   that is evicted together with its tag or its part.

use smallvec::SmallVec;

use super::moment::{Moment, RecentFor};
use crate::store::{Awaited, Fence, Generation, Handover, Identity, Token};

/// The most tokens that are awaited at once. It bounds the size of a command.
const MOST_AWAITED: usize = 32;

#[derive(Default)]
pub(crate) struct SeenTokens {
    /// The last look at each token, oldest first.
    awaited: SmallVec<[SeenToken; 1]>,
    /// The first token that was waited for. Once the lock holds another, the store is to make a
    /// handover key. Ordinary waits, which end with that token, thus cost no second copy of the value.
    first: Option<Token>,
}

struct SeenToken {
    look: Moment,
    /// `None` once its load has been handed over.
    token: Option<Token>,
    generation: Option<Generation>,
    /// The last look that found an entry too, which may have expired since.
    entry: Option<(Moment, Identity)>,
}

/// The waiters who may have a handover's value.
pub(crate) struct Recipients {
    pub(crate) if_tags_are_valid: RecentFor,
    pub(crate) in_any_case: RecentFor,
}

impl SeenTokens {
    /// Notes that the look at this moment found `fence` in the lock, and `entry` under the key.
    pub(super) fn saw(&mut self, look: Moment, fence: &Fence, entry: Option<Identity>) {
        self.first.get_or_insert_with(|| fence.token.clone());
        let seen = SeenToken {
            look,
            token: Some(fence.token.clone()),
            generation: fence.generation.clone(),
            entry: entry.map(|entry| (look, entry)),
        };
        match self
            .awaited
            .iter_mut()
            .find(|known| known.token == seen.token)
        {
            Some(known) if known.look < look => {
                let entry = seen.entry.or(known.entry);
                *known = SeenToken { entry, ..seen };
            }
            Some(_) => {}
            None => {
                if self.awaited.len() == MOST_AWAITED {
                    // Nobody knows how old a load is when it ends, so some of every age are kept.
                    self.awaited = self.awaited.drain(..).step_by(2).collect();
                }
                self.awaited.push(seen);
            }
        }
    }

    /// A load of this process's own answers everyone who is here, whatever they waited for before.
    pub(super) fn took_lock(&mut self, token: &Token) {
        self.first = Some(token.clone());
    }

    /// Whether `token` has followed the first that was waited for.
    pub(super) fn is_later(&self, token: &Token) -> bool {
        self.first.as_ref().is_some_and(|first| first != token)
    }

    pub(crate) fn awaited(&self) -> Awaited {
        let seen = || self.awaited.iter();
        Awaited {
            tokens: seen().filter_map(|seen| seen.token.clone()).collect(),
            after: seen().find_map(|seen| seen.generation.clone()),
            first: self.first.clone(),
        }
    }

    /// Uses up the looks that `handover` answers, so that the store does not send it again.
    pub(crate) fn take_recipients(&mut self, handover: &Handover) -> Option<Recipients> {
        let is_older = |seen: &mut SeenToken| {
            let generation = seen.generation.as_ref();
            generation.is_some_and(|generation| generation.is_before(&handover.began))
        };
        // If the value turns out to be outdated, this look's callers still await any later load.
        let with_token = self.awaited.iter_mut().find_map(|seen| {
            seen.token.take_if(|token| *token == handover.token)?;
            Some((seen.look, seen.entry))
        });
        let mut last_older_look = None;
        self.awaited.retain(|seen| {
            let is_used_up = is_older(seen);
            last_older_look = last_older_look.max(is_used_up.then_some(seen.look));
            !is_used_up && (seen.token.is_some() || seen.generation.is_some())
        });
        let last_look = last_older_look.max(with_token.map(|(look, _)| look))?;
        Some(Recipients {
            if_tags_are_valid: RecentFor::arrivals_before(last_look),
            in_any_case: RecentFor {
                all_before: last_older_look.unwrap_or_default(),
                some_before: with_token.and_then(|(_, entry)| entry),
            },
        })
    }

    /// Stops awaiting the loads that could serve only callers who arrived before `answered`.
    pub(super) fn forget_until(&mut self, answered: Moment) {
        self.awaited.retain(|seen| seen.look > answered);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::flight::moment::{Arrival, Sighting, Timeline};

    #[derive(Default)]
    struct Process {
        seen_tokens: SeenTokens,
        timeline: Timeline,
    }

    impl Process {
        /// A caller whose lookup found `entry`.
        fn arrive(&mut self, entry: Option<&str>) -> Arrival {
            Arrival {
                moment: self.timeline.next(),
                sighting: entry
                    .map(identity)
                    .map_or(Sighting::Nothing, Sighting::Entry),
            }
        }

        fn look(&mut self, token: &str, count: u64, entry: Option<&str>) {
            let fence = Fence {
                generation: Some(generation("series", count)),
                ..Token::from(token).into()
            };
            self.seen_tokens
                .saw(self.timeline.next(), &fence, entry.map(identity));
        }

        fn recipients(&mut self, token: &str, began: Generation) -> Option<Recipients> {
            self.seen_tokens.take_recipients(&Handover {
                token: token.into(),
                began,
                entry: None,
                life: None,
            })
        }
    }

    fn identity(entry: &str) -> Identity {
        Identity::of(entry.as_bytes())
    }

    fn generation(series: &str, count: u64) -> Generation {
        Generation {
            series: series.into(),
            count,
        }
    }

    #[test]
    fn a_token_serves_those_who_came_before_it_was_seen_if_its_tags_are_valid() {
        let mut process = Process::default();
        let early = process.arrive(None);
        process.look("a", 0, None);
        let late = process.arrive(None);
        process.look("b", 0, None);

        let recipients = process.recipients("a", generation("series", 0)).unwrap();
        assert_eq!(
            [early, late].map(|caller| recipients.if_tags_are_valid.includes(&caller)),
            [true, false]
        );
        assert!(!recipients.in_any_case.includes(&early));
        assert!(process.recipients("a", generation("series", 0)).is_none());
    }

    #[test]
    fn a_token_is_newer_than_a_lookup_that_found_another_entry() {
        let mut process = Process::default();
        let [old, none, same] = [Some("old"), None, Some("new")].map(|entry| process.arrive(entry));
        let unknown = Arrival {
            sighting: Sighting::Unknown,
            ..process.arrive(None)
        };
        process.look("a", 0, Some("new"));
        let late = process.arrive(Some("old"));

        let recent_for = process
            .recipients("a", generation("series", 0))
            .unwrap()
            .in_any_case;
        let included = [old, none, same, unknown, late].map(|caller| recent_for.includes(&caller));
        assert_eq!(included, [true, true, false, false, false]);
    }

    #[test]
    fn a_load_is_newer_than_a_look_that_found_fewer_handovers() {
        let mut process = Process::default();
        let early = process.arrive(None);
        process.look("a", 3, None);
        let late = process.arrive(None);
        process.look("b", 7, None);

        assert!(
            process
                .recipients("unseen", generation("another series", 7))
                .is_none()
        );
        let recent_for = process
            .recipients("unseen", generation("series", 7))
            .unwrap()
            .in_any_case;
        assert_eq!(
            [early, late].map(|caller| recent_for.includes(&caller)),
            [true, false]
        );
    }

    #[test]
    fn a_look_whose_own_load_was_handed_over_still_awaits_a_later_one() {
        let mut process = Process::default();
        let caller = process.arrive(None);
        process.look("a", 3, None);
        let own = process.recipients("a", generation("series", 3)).unwrap();
        let later = process.recipients("b", generation("series", 4)).unwrap();
        assert_eq!(
            [own, later].map(|load| load.in_any_case.includes(&caller)),
            [false, true]
        );
    }

    #[test]
    fn a_long_run_of_tokens_keeps_the_oldest_and_the_newest() {
        let mut process = Process::default();
        for token in 0..1000 {
            process.look(&token.to_string(), 0, None);
        }
        let tokens = process.seen_tokens.awaited().tokens;
        assert!(tokens.len() <= MOST_AWAITED);
        assert_eq!([&tokens[0], &tokens[tokens.len() - 1]], ["0", "999"]);
    }
}
