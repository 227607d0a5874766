use super::*;
use crate::engine::limits::demand::LoadOutcome::{Dropped, Error, Value};
use crate::runtime::clock;

const RUNNING: usize = 1600;

struct Service {
    limit: AdaptiveLimit,
    now: Instant,
}

impl Service {
    fn new() -> Self {
        Self {
            limit: AdaptiveLimit::default(),
            now: clock::now() + Duration::from_secs(3600),
        }
    }

    /// With a limit of 100 on `user`.
    fn overloaded() -> Self {
        let mut service = Self::new();
        service.round("user", &[(Dropped, 250), (Value, 240)]);
        assert_eq!(service.limit.change.take(), Some(Change::Engaged));
        service
    }

    /// Ends eight loads that began after the last round, each in the next of these ways and times.
    fn round(&mut self, template: Template, endings: &[(LoadOutcome, u64)]) {
        self.round_with(RUNNING, template, endings);
    }

    fn round_with(&mut self, running: usize, template: Template, endings: &[(LoadOutcome, u64)]) {
        self.now += Duration::from_millis(500);
        self.limit.note_queue(self.now);
        for &(outcome, millis) in endings.iter().cycle().take(SAMPLES as usize) {
            let took = Duration::from_millis(millis);
            self.now += Duration::from_millis(1);
            self.limit.note_end(
                EndedLoad {
                    template,
                    took,
                    outcome,
                },
                running,
                self.now,
            );
        }
    }

    fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        self.limit.tick(self.now);
    }

    fn loads(&self) -> Option<usize> {
        self.limit.current().map(|(loads, _)| loads)
    }
}

#[test]
fn it_stays_away_unless_loads_are_lost_and_none_is_quick() {
    for endings in [
        &[(Value, 400)][..],
        &[(Dropped, 250), (Dropped, 250), (Value, 1)],
        &[(Error, 20), (Value, 20)],
        &[(Error, 400)],
        &[[(Dropped, 250); 2].as_slice(), &[(Value, 240); 6]].concat(),
    ] {
        let mut service = Service::new();
        (0..20).for_each(|_| service.round("user", endings));
        assert_eq!(service.limit.change, None);
    }
}

#[test]
fn it_starts_at_a_share_of_what_runs_but_above_what_usually_does() {
    assert_eq!(Service::overloaded().loads(), Some(100));

    let mut service = Service::new();
    (0..200).for_each(|_| service.round_with(200, "user", &[(Value, 20)]));
    service.round("user", &[(Dropped, 250)]);
    assert_eq!(service.loads(), Some(300));
}

#[test]
fn an_error_that_is_much_slower_than_a_value_counts_as_lost() {
    let mut service = Service::new();
    service.round_with(1, "user", &[(Value, 20)]);
    service.round("user", &[(Error, 250), (Error, 0), (Value, 260)]);
    assert_eq!(service.loads(), Some(100));
}

#[test]
fn a_growing_queue_engages_it_before_any_loss_but_a_step_in_latency_does_not() {
    for (latencies, engages) in [
        ([20, 400, 800, 1200], true),
        ([20, 400, 400, 400], false),
        ([700, 1000, 1300, 1600], false),
    ] {
        let mut service = Service::new();
        latencies
            .into_iter()
            .for_each(|millis| service.round("user", &[(Value, millis)]));
        assert_eq!(service.loads().is_some(), engages, "{latencies:?}");
    }
}

#[test]
fn if_no_loss_follows_it_lets_go_and_waits_for_one() {
    let mut service = Service::new();
    for change in [Some(Change::LetGo(Reason::NothingLost)), None] {
        [20, 400, 800, 1200]
            .into_iter()
            .for_each(|millis| service.round("user", &[(Value, millis)]));
        service.wait(2);
        assert_eq!(service.limit.change.take(), change);
    }
    service.round("user", &[(Dropped, 250)]);
    assert!(service.loads().is_some());
}

#[test]
fn it_doubles_while_loads_stay_quick_then_creeps_and_is_cut_by_a_loss() {
    let mut service = Service::overloaded();
    for (ending, loads) in [
        ((Value, 20), 200),
        ((Value, 21), 400),
        ((Value, 60), 412),
        ((Dropped, 250), 288),
    ] {
        service.round("user", &[ending]);
        assert_eq!(service.loads(), Some(loads));
    }
}

#[test]
fn a_load_that_was_lost_to_its_time_in_the_queue_cuts_nothing() {
    let mut service = Service::overloaded();
    service.round("user", &[(Dropped, 10)]);
    assert_eq!(service.loads(), Some(100));
}

#[test]
fn one_patient_caller_does_not_hide_the_losses_of_the_rest() {
    let mut service = Service::overloaded();
    service.round(
        "user",
        &[[(Dropped, 5000)].as_slice(), &[(Dropped, 250); 7]].concat(),
    );
    service.round("user", &[(Dropped, 250)]);
    assert!(service.loads().is_some_and(|loads| loads <= 70));
}

#[test]
fn only_the_templates_that_fail_share_it() {
    let mut service = Service::overloaded();
    service.round("elsewhere", &[(Value, 1)]);
    service.round("order", &[(Dropped, 250)]);
    assert_eq!(service.limit.current(), Some((200, &["user", "order"][..])));
    assert_eq!(service.limit.change, None);
}

#[test]
fn it_lets_go_when_nothing_queues_and_may_engage_again_at_once() {
    let mut service = Service::overloaded();
    service.wait(4);
    assert!(service.loads().is_some());
    service.wait(2);
    assert_eq!(service.limit.change, Some(Change::LetGo(Reason::Calm)));
    service.round("user", &[(Dropped, 250)]);
    assert!(service.loads().is_some());
}

#[test]
fn it_lets_go_if_loads_stay_slow_and_fewer_finish_and_rests_ever_longer() {
    let mut service = Service::overloaded();
    for rest in [1, 4, 16, 64, 64] {
        service.limit.limit.as_mut().unwrap().rate_before = 1000.0;
        service.round("user", &[(Dropped, 250), (Value, 240)]);
        assert_eq!(service.limit.change, Some(Change::LetGo(Reason::Useless)));
        service.wait(rest - 1);
        service.round("user", &[(Dropped, 250)]);
        assert_eq!(service.loads(), None);
        service.round("user", &[(Dropped, 250)]);
        assert!(service.loads().is_some());
    }
}

#[test]
fn it_lets_go_if_no_number_helps() {
    let mut service = Service::overloaded();
    (0..7).for_each(|_| service.round("user", &[(Dropped, 250)]));
    assert_eq!(service.loads(), Some(8));
    service.round("user", &[(Dropped, 250)]);
    assert_eq!(service.loads(), None);
}

#[test]
fn it_lets_go_if_callers_queue_and_no_load_ends() {
    let mut service = Service::overloaded();
    for _ in 0..6 {
        assert!(service.loads().is_some());
        service.now += Duration::from_millis(100);
        service.limit.note_queue(service.now);
        service.wait(0);
    }
    assert_eq!(service.loads(), None);
}
