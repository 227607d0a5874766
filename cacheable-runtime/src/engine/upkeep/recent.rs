//! The evictions and puts that Redis has acknowledged of late. A failover can lose those, so they are sent again.

use std::collections::VecDeque;
use std::time::Duration;

use crate::runtime::Worker;
use crate::store::Mark;

/// How often they age.
pub(super) const TICK: Duration = Duration::from_millis(250);

/// Half of what the queue holds, so that sending them again does not fill it.
const MOST: usize = super::eviction_queue::CAPACITY / 2;

#[derive(Default)]
pub(super) struct Recent {
    /// Each with the time at which it came, oldest first.
    marks: VecDeque<(Duration, Mark)>,
    /// It stands still while a server is down, since it may take any time to find the next.
    time: Duration,
    pub(super) worker: Worker,
}

impl Recent {
    pub(super) fn push(&mut self, mark: Mark) {
        if self.marks.len() == MOST {
            self.marks.pop_front();
        }
        self.marks.push_back((self.time, mark));
    }

    pub(super) fn all(&self) -> Vec<Mark> {
        self.marks.iter().map(|(_, mark)| mark.clone()).collect()
    }

    /// Forgets those that are older than `age`. Returns whether the task that calls this is to go on.
    pub(super) fn tick(&mut self, age: Duration) -> bool {
        let oldest = self.time.checked_sub(age);
        self.time += TICK;
        while self
            .marks
            .pop_front_if(|(time, _)| Some(*time) <= oldest)
            .is_some()
        {}
        self.marks.shrink_to(4 * self.marks.len());
        self.worker.goes_on_if(!self.marks.is_empty())
    }
}
