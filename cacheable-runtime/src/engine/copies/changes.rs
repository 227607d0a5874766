//! Remembers which keys and tags have changed of late, in a fixed amount of memory.
//!
//! Changes are numbered. Names share *stripes*, each of which has the number of its last change, so one
//! load shows that a name is unchanged. If its stripe has changed, a log tells whether that was this name
//! or another. A change that is older than the log counts against every name in its stripe.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

/// For keys, and as many for tags, which change far less often.
const STRIPES: usize = 1 << 14;

/// Half a minute at 8,000 evictions a second, in 2 MiB.
const LOGGED: u64 = 1 << 18;

/// The most changes of one stripe that are looked at. The log has about 16 of each.
const MOST_STEPS: usize = 64;

pub(super) struct Changes {
    /// The number of the last change.
    count: AtomicU64,
    /// The number of the last change that was of every name.
    last_reset: AtomicU64,
    stripes: Box<[AtomicU64]>,
    /// A ring. Whoever holds its lock is the only one to change anything here.
    log: Mutex<Vec<Change>>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct NameHash {
    stripe: u16,
    fingerprint: u32,
}

struct Change {
    fingerprint: u32,
    /// How many changes earlier the last one in its stripe was, that was of another name.
    gap: u32,
}

impl NameHash {
    pub(super) fn of_key(key: &str) -> Self {
        let hash = xxh3_64(key.as_bytes());
        Self {
            stripe: (hash as usize % STRIPES) as u16,
            fingerprint: (hash >> 32) as u32,
        }
    }

    pub(super) fn of_tag(tag: &str) -> Self {
        let mut hash = Self::of_key(tag);
        hash.stripe += STRIPES as u16;
        hash
    }
}

impl Changes {
    pub(super) fn new() -> Self {
        Self {
            count: AtomicU64::new(0),
            last_reset: AtomicU64::new(0),
            stripes: (0..2 * STRIPES).map(|_| AtomicU64::new(0)).collect(),
            log: Mutex::default(),
        }
    }

    pub(super) fn count(&self) -> u64 {
        self.count.load(SeqCst)
    }

    pub(super) fn note(&self, name: NameHash) {
        self.append(&mut self.log.lock(), name);
    }

    /// Any name may have changed.
    pub(super) fn reset(&self) {
        let mut log = self.log.lock();
        self.last_reset.store(self.count() + 1, SeqCst);
        self.append(&mut log, NameHash::default());
    }

    /// Whether none of `names` has changed since there had been `checked` changes. That is moved on if the
    /// log had to be read, so that a copy which is in use never falls behind the log.
    #[inline]
    pub(super) fn are_unchanged(&self, names: &[NameHash], checked: &AtomicU64) -> bool {
        let since = checked.load(SeqCst);
        self.last_reset.load(SeqCst) <= since
            && (names
                .iter()
                .all(|name| self.stripe(*name).load(SeqCst) <= since)
                || self.are_unchanged_by_the_log(names, checked))
    }

    #[cold]
    fn are_unchanged_by_the_log(&self, names: &[NameHash], checked: &AtomicU64) -> bool {
        let log = self.log.lock();
        let since = checked.load(SeqCst);
        let is_unchanged = |name: &NameHash| {
            let mut number = self.stripe(*name).load(SeqCst);
            for _ in 0..MOST_STEPS {
                if number <= since {
                    return true;
                }
                match self.logged(&log, number) {
                    Some(change) if change.fingerprint != name.fingerprint => {
                        number -= u64::from(change.gap)
                    }
                    _ => break,
                }
            }
            false
        };
        let are_unchanged = self.last_reset.load(SeqCst) <= since && names.iter().all(is_unchanged);
        if are_unchanged {
            checked.store(self.count(), SeqCst);
        }
        are_unchanged
    }

    fn append(&self, log: &mut Vec<Change>, name: NameHash) {
        let number = self.count() + 1;
        let mut previous = self.stripe(name).swap(number, SeqCst);
        // So a name that changes all the time is one step for the others in its stripe.
        if let Some(same) = self
            .logged(log, previous)
            .filter(|change| change.fingerprint == name.fingerprint)
        {
            previous -= u64::from(same.gap);
        }
        let change = Change {
            fingerprint: name.fingerprint,
            gap: (number - previous).try_into().unwrap_or(u32::MAX),
        };
        match log.get_mut(place_of(number)) {
            Some(oldest) => *oldest = change,
            None => log.push(change),
        }
        self.count.store(number, SeqCst);
    }

    fn logged<'l>(&self, log: &'l [Change], number: u64) -> Option<&'l Change> {
        (number > 0 && self.count() - number < LOGGED).then(|| &log[place_of(number)])
    }

    #[inline]
    fn stripe(&self, name: NameHash) -> &AtomicU64 {
        &self.stripes[usize::from(name.stripe)]
    }
}

fn place_of(number: u64) -> usize {
    ((number - 1) % LOGGED) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    /// All of these share a stripe.
    fn name(fingerprint: u32) -> NameHash {
        NameHash {
            stripe: 7,
            fingerprint,
        }
    }

    #[test]
    fn a_change_is_found_behind_later_ones_in_its_stripe() {
        let changes = Changes::new();
        [1, 2, 3, 3]
            .map(name)
            .into_iter()
            .for_each(|name| changes.note(name));
        let are_unchanged = [1, 2, 3, 4]
            .map(|fingerprint| changes.are_unchanged(&[name(fingerprint)], &AtomicU64::new(1)));
        assert_eq!(are_unchanged, [true, false, false, true]);
    }

    #[test]
    fn a_name_that_changes_all_the_time_hides_none_of_its_stripe() {
        let changes = Changes::new();
        changes.note(name(2));
        (0..10 * MOST_STEPS).for_each(|_| changes.note(name(1)));
        let is_unchanged =
            |fingerprint| changes.are_unchanged(&[name(fingerprint)], &AtomicU64::new(0));
        assert_eq!([1, 2, 3].map(is_unchanged), [false, false, true]);
    }

    #[test]
    fn only_a_name_that_is_checked_in_time_outlasts_the_log() {
        let changes = Changes::new();
        let [in_use, idle] = [0, 0].map(AtomicU64::new);
        changes.note(name(1));
        for _ in 0..3 {
            assert!(changes.are_unchanged(&[name(2)], &in_use));
            (0..LOGGED / 2).for_each(|_| changes.note(NameHash::default()));
        }
        assert!(changes.are_unchanged(&[name(2)], &in_use));
        assert!(!changes.are_unchanged(&[name(2)], &idle));
        changes.reset();
        assert!(!changes.are_unchanged(&[], &in_use));
    }
}
