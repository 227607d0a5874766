//! A miss: from a lookup that found nothing of use, to another caller's value or the right to load.
//!
//! Many callers in many processes can miss a key at once, and one of them is to *load* it: to run the cached
//! function's body. Two things
//! order them. Within a process, the callers of a key join one *flight*, and take turns as its *leader*,
//! who alone talks to the store. Between processes, the leaders try for the key's *lock*.
//!
//! For A and B in one process, and C in another:
//!
//! 1. Each makes a [`KeyRecord`] for the key, and joins its flight. A and C lead, and B sleeps.
//! 2. A and C try for the lock. A gets it, with a new *token*. C finds that token there, and sleeps.
//! 3. A's records move into a [`Lease`](super::Lease), the right to load and store, and its body runs.
//!    The library's thread renews the lock.
//! 4. The lease commits: the store takes the value if the lock still has A's token, deletes the lock, and
//!    notifies C's process. B gets the value from the flight.
//! 5. C tries for the lock again. The reply is the new entry, which C shares with its own flight.
//!
//! What else can happen:
//!
//! | If | Then |
//! |---|---|
//! | A fails or is dropped | A alone gets the error. Its lock is given up, and the next leader to try takes it. If loads keep failing, more callers in each round also load *beside* that holder: under its token, so that the first to succeed stores. |
//! | A is killed | Its lock is no longer renewed, and expires. |
//! | A hangs | After `takeover_after`, one caller in each process loads beside it. |
//! | A's future is not polled | The *watchdog*, on the library's thread, gives up A's lock for it. |
//! | A write lands while A's body runs | Its eviction deletes the lock, which *voids* the load: it can no longer store. Callers that came before the write are still given its value, and later ones wait for the next load. |
//! | Writes void every load | A leader that finds the token changed has the store make a *handover key*. Each load then leaves its value there, for those waiters in other processes who came early enough. |
//! | The store is down, or the value is `local = "only"` | There is no lock. The flight alone lets one caller in each process load. |
//! | The caller has a stale value | It tries for the lock once, and loads if it gets it. Otherwise it returns the stale value. |
//! | The call is a `refresh` | It takes the lock from whoever has it, as a put does. |
//! | The holder is a put, and has run for half a lease | The next leader takes its lock, since the put's mark cuts the entry short. |
//! | `max_loads` has no permit | The leader only looks at the lock. If it would load, it queues for a permit, holding no lock. |
//! | `wait` ends, or `lock = false` | The caller loads beside the holder. |
//! | The call is a batch | If any of its locks is busy it gives back the others before it waits, so no two callers deadlock. It waits for one key at a time, the *awaited* key. |
//!
//! The code also has these words. A *look* is one try at one lock. A *fence* is the token that a load will commit
//! under. A call's *holdings* are all that it must give up: locks, the lead, its permit. A value's *parts* are the
//! cached values that it was built from, and its *origin* is whom it was loaded for, such as a tenant.
//!
//! | File | Job |
//! |---|---|
//! | `resolver` | The loop over these steps, and those in which the caller sleeps |
//! | `acquire` | The step that asks the store, and what follows from each reply |
//! | `locking_lookup` | That step in place of the lookup, while a template is mostly missing |
//! | `record` | How far one key has got |
//! | `missed_keys` | Keeps a call's records, its lead and its permit in step |
//! | `share` | Gives the flight the values that came with a reply |
//! | `wait` | When a waiter looks again, warns and gives up |

mod acquire;
pub(crate) mod locking_lookup;
mod missed_keys;
pub(super) mod record;
mod resolver;
mod share;
mod wait;

pub(crate) use self::record::{KeyRecord, Need};
pub(crate) use self::resolver::{Pause, Resolver};
