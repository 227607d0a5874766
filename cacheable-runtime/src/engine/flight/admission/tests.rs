use super::Decision::{Load, LoadBeside, Wait};
use super::*;
use crate::engine::flight::moment::Timeline;
use crate::runtime::clock;

const TAKEOVER: Duration = Duration::from_secs(30);

/// One process's callers of one key, and a clock that only the test moves.
struct Process {
    admission: Admission,
    timeline: Timeline,
    now: Instant,
    /// The arrival of a crowd that has waited from the start.
    crowd: Moment,
    running: Vec<Moment>,
}

impl Process {
    fn new() -> Self {
        let mut timeline = Timeline::default();
        Self {
            admission: Admission::new(TAKEOVER),
            crowd: timeline.next(),
            timeline,
            now: clock::now(),
            running: Vec::new(),
        }
    }

    fn decide_for(&mut self, arrived: Moment, lock: &LockState) -> Decision {
        let moment = self.timeline.next();
        let decision = self.admission.decide(arrived, lock, moment, self.now);
        if decision != Wait {
            self.admission.load_started(moment, self.now);
            self.running.push(moment);
        }
        decision
    }

    fn decide(&mut self, lock: &LockState) -> Decision {
        self.decide_for(self.crowd, lock)
    }

    /// How many of the crowd are let through, one after another.
    fn admitted(&mut self, lock: &LockState) -> usize {
        (0..1000).take_while(|_| self.decide(lock) != Wait).count()
    }

    fn fail_all(&mut self) {
        for load in self.running.drain(..) {
            self.admission.load_ended(load);
            self.admission.load_failed_here();
        }
    }
}

fn attempt(token: &str, failures: u64) -> Attempt {
    Attempt {
        fence: crate::store::Token::from(token).into(),
        failures,
        hands_over: true,
    }
}

fn held(token: &str, failures: u64) -> LockState {
    LockState::Held(attempt(token, failures))
}

fn busy(token: &str, failures: u64) -> LockState {
    busy_for(Duration::ZERO, token, failures)
}

fn busy_for(age: Duration, token: &str, failures: u64) -> LockState {
    LockState::Busy(Holder {
        attempt: attempt(token, failures),
        age,
        lease_left: Duration::from_secs(3),
        entry: None,
    })
}

#[test]
fn the_holder_loads_alone() {
    let mut process = Process::new();
    assert_eq!(process.decide(&held("a", 0)), Load);
    assert_eq!(process.decide(&busy("a", 0)), Wait);
}

#[test]
fn evictions_let_nobody_load_beside_the_holder() {
    let mut process = Process::new();
    for token in 0..100 {
        assert_eq!(process.decide(&busy(&token.to_string(), 0)), Wait);
    }
}

#[test]
fn from_the_second_failure_each_round_is_twice_as_large() {
    let mut process = Process::new();
    let rounds = (0..6).map(|failures| {
        assert_eq!(process.decide(&held("a", failures)), Load);
        let loads = 1 + process.admitted(&busy("a", failures));
        process.fail_all();
        loads
    });
    assert_eq!(Vec::from_iter(rounds), [1, 1, 2, 4, 8, 16]);
}

#[test]
fn rounds_grow_without_a_store_too() {
    let mut process = Process::new();
    let rounds = (0..6).map(|_| {
        let loads = process.admitted(&LockState::Bypassed);
        process.fail_all();
        loads
    });
    assert_eq!(Vec::from_iter(rounds), [1, 1, 2, 4, 8, 16]);
}

#[test]
fn failures_elsewhere_let_one_caller_here_try() {
    let mut process = Process::new();
    let rounds = (0..5).map(|failures| process.admitted(&busy("a", failures)));
    assert_eq!(Vec::from_iter(rounds), [0, 0, 1, 0, 0]);
}

#[test]
fn failures_count_although_evictions_hide_them_from_the_lock() {
    let mut process = Process::new();
    let rounds = ["a", "b", "c"].map(|token| {
        let loads = process.admitted(&busy(token, 0));
        process.admission.voided_load_failed();
        loads
    });
    assert_eq!(rounds, [0, 0, 1]);
}

#[test]
fn holders_that_hand_nothing_over_count_as_failures_when_they_are_voided() {
    let mut process = Process::new();
    let rounds = ["a", "b", "c"].map(|token| {
        let mut lock = busy(token, 0);
        if let LockState::Busy(holder) = &mut lock {
            holder.attempt.hands_over = false;
        }
        process.admitted(&lock)
    });
    assert_eq!(rounds, [0, 0, 1]);
}

#[test]
fn a_caller_that_came_after_a_round_began_gets_no_place_in_it() {
    let mut process = Process::new();
    for failures in 0..4 {
        process.decide(&held("a", failures));
        process.fail_all();
    }
    process.decide(&held("a", 4));
    let newcomer = process.timeline.next();
    assert_eq!(process.decide_for(newcomer, &busy("a", 4)), Wait);
    assert_eq!(process.decide(&busy("a", 4)), LoadBeside);
}

#[test]
fn a_value_ends_the_doubling() {
    let mut process = Process::new();
    for failures in 0..5 {
        process.decide(&held("a", failures));
        process.fail_all();
    }
    process.admission.value_arrived();
    assert_eq!(process.admitted(&busy("b", 0)), 0);
}

#[test]
fn one_waiter_takes_over_from_a_hung_holder_and_another_from_that_one() {
    let mut process = Process::new();
    let hung = busy_for(TAKEOVER, "a", 0);
    assert_eq!(process.admitted(&hung), 1);
    process.now += TAKEOVER;
    assert_eq!(process.admitted(&hung), 1);
}

#[test]
fn takeover_comes_on_time_although_the_stores_clock_stands_still() {
    let mut process = Process::new();
    assert_eq!(process.decide(&busy("a", 0)), Wait);
    process.now += TAKEOVER / 3;
    let left = process
        .admission
        .time_to_takeover(&busy("a", 0), process.now);
    assert_eq!(left, TAKEOVER * 2 / 3);
    process.now += left;
    assert_eq!(process.admitted(&busy("a", 0)), 1);
}

#[test]
fn a_stale_value_is_refreshed_unless_somebody_else_is_at_it() {
    let admission = Admission::new(TAKEOVER);
    assert!(admission.may_reload_stale(&held("a", 0)));
    assert!(!admission.may_reload_stale(&busy("a", 0)));
    assert!(admission.may_reload_stale(&busy_for(TAKEOVER, "a", 0)));
}

#[test]
fn batches_that_keep_colliding_end_up_taking_locks_one_by_one() {
    assert_eq!(locks_at_once(0, 0), usize::MAX);
    assert_eq!(
        [0, 1, 2, 64].map(|held| locks_at_once(held, 1)),
        [1, 1, 2, 64]
    );
    assert_eq!(
        [2, 7, 100].map(|collisions| locks_at_once(64, collisions)),
        [32, 1, 1]
    );
}
