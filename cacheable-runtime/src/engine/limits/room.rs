//! Counts the running loads, and says whether the limits have room for one more. It does no I/O and reads no clock.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::adaptive::{AdaptiveLimit, Reason};
use super::deadlock::{Budget, Candidate, Deadlocks, Suspicion, Usage};
use super::demand::{Demand, EndedLoad, LoadOutcome, RequestId, Scope, Template};
use super::load_queue::{LineEnds, LoadQueue};
use crate::engine::Limits;
use crate::table::{HashMap, trim};

pub(super) struct Room {
    max_loads: Option<usize>,
    /// `None` with `max_loads`, or if it is turned off.
    pub(super) adaptive: Option<AdaptiveLimit>,
    takeover_after: Duration,
    /// Each with when it got its permit.
    running: HashMap<RequestId, (Demand, Instant)>,
    counts: HashMap<(Scope, Template), usize>,
    deadlocks: Deadlocks,
}

/// A deadlock that a limit has yielded to.
pub(super) struct Yielded {
    pub(super) stuck: BTreeSet<Template>,
    pub(super) awaited: Template,
}

impl Room {
    pub(super) fn new(limits: &Limits) -> Self {
        Self {
            max_loads: limits.max_loads,
            adaptive: (limits.is_adaptive && limits.max_loads.is_none())
                .then(AdaptiveLimit::default),
            takeover_after: limits.takeover_after,
            running: HashMap::default(),
            counts: HashMap::default(),
            deadlocks: Deadlocks::new(limits.takeover_after),
        }
    }

    pub(super) fn has_room(&self, demand: Demand) -> bool {
        self.full_budget(demand).is_none() && !self.is_over_adaptive_limit(demand)
    }

    /// The same for a request that has just come, which a stall may take as a probe.
    pub(super) fn admits(&mut self, id: RequestId, demand: Demand, now: Instant) -> bool {
        if let Some((budget, usage)) = self.full_budget(demand) {
            return self.deadlocks.has_probed(budget)
                && self.deadlocks.admits_arrival(
                    budget,
                    id,
                    self.suspicion(budget, demand),
                    usage,
                );
        }
        let is_held_back = self.is_over_adaptive_limit(demand);
        if let Some(adaptive) = self.adaptive.as_mut().filter(|_| is_held_back) {
            adaptive.note_queue(now);
        }
        !is_held_back
    }

    pub(super) fn start(&mut self, id: RequestId, demand: Demand, now: Instant) {
        self.running.insert(id, (demand, now));
        for scope in demand.scopes() {
            *self.counts.entry((scope, demand.template)).or_default() += 1;
        }
    }

    /// Returns whether it was running.
    pub(super) fn remove(&mut self, id: RequestId) -> bool {
        let Some((demand, _)) = self.running.remove(&id) else {
            return false;
        };
        trim(&mut self.running);
        for scope in demand.scopes() {
            self.counts
                .entry((scope, demand.template))
                .and_modify(|count| *count -= 1);
        }
        true
    }

    /// The body of a running load has ended.
    pub(super) fn note_end(
        &mut self,
        id: RequestId,
        took: Duration,
        outcome: LoadOutcome,
        now: Instant,
    ) -> Option<Yielded> {
        let &(demand, since) = self.running.get(&id)?;
        let template = demand.template;
        let running = self.count(Scope::Cache, template);
        let is_evidence = demand.counts_in_total && outcome != LoadOutcome::RepeatedError;
        if let Some(adaptive) = self.adaptive.as_mut().filter(|_| is_evidence) {
            adaptive.note_end(
                EndedLoad {
                    template,
                    took,
                    outcome,
                },
                running,
                now,
            );
        }
        let mut yielded = None;
        for scope in demand.scopes() {
            if outcome == LoadOutcome::Dropped || self.max_loads_of(scope, demand).is_none() {
                continue;
            }
            let (budget, _) = self.deadlocks.budget(scope, template);
            if !self.deadlocks.is_probe(budget, id) {
                self.deadlocks.note_finish(budget, template, since, now);
                continue;
            }
            let stuck = BTreeSet::from_iter(self.stuck_in(budget));
            if !stuck.is_empty()
                && self
                    .deadlocks
                    .note_probe(scope, template, since, stuck.contains(template), now)
            {
                yielded = Some(Yielded {
                    stuck,
                    awaited: template,
                });
            }
        }
        yielded
    }

    /// To be called now and then, and at each step while loads are queued. Returns those that are to start as probes.
    pub(super) fn tick(&mut self, queue: &LoadQueue, now: Instant) -> Vec<RequestId> {
        self.remove_hung(now);
        self.tick_adaptive_limit(queue, now);
        let mut blocked = HashMap::<Budget, (usize, Vec<Candidate>)>::default();
        for LineEnds {
            demand,
            oldest,
            newest,
            ..
        } in queue.lines()
        {
            if let Some((budget, Usage { most, .. })) = self.full_budget(demand) {
                let suspicion = self.suspicion(budget, demand);
                let (_, candidates) = blocked.entry(budget).or_insert((most, Vec::new()));
                candidates.push(Candidate {
                    suspicion,
                    oldest,
                    newest,
                });
            }
        }
        self.deadlocks.forget(
            |budget| blocked.contains_key(&budget),
            |id| self.running.contains_key(&id),
            now,
        );
        let step = |(budget, (most, queued)): (Budget, (usize, Vec<Candidate>))| {
            let running = Vec::from_iter(
                self.loads_in(budget)
                    .map(|(_, template, since)| (template, since)),
            );
            self.deadlocks.step(budget, most, &running, &queued, now)
        };
        blocked.into_iter().filter_map(step).collect()
    }

    pub(super) fn is_running(&self, id: RequestId) -> bool {
        self.running.contains_key(&id)
    }

    /// Whether there is nothing for a tick to do.
    pub(super) fn is_idle(&self) -> bool {
        self.running.is_empty() && self.adaptive_limit().is_none()
    }

    pub(super) fn adaptive_limit(&self) -> Option<(usize, &[Template])> {
        self.adaptive.as_ref()?.current()
    }

    /// So that hung loads do not block the rest.
    fn remove_hung(&mut self, now: Instant) {
        let hung = self
            .running
            .iter()
            .filter(|(_, (_, since))| now - *since >= self.takeover_after);
        for id in Vec::from_iter(hung.map(|(id, _)| *id)) {
            self.remove(id);
        }
    }

    fn tick_adaptive_limit(&mut self, queue: &LoadQueue, now: Instant) {
        let held_back = queue
            .lines()
            .filter(|line| self.is_over_adaptive_limit(line.demand));
        let waiting_since = held_back.map(|line| line.waiting_since).min();
        let Some(adaptive) = &mut self.adaptive else {
            return;
        };
        match waiting_since {
            // Callers without a deadline would pile up here, where a pool's timeout used to turn them away.
            Some(since) if now - since >= self.takeover_after => {
                adaptive.let_go(Reason::Useless, now)
            }
            Some(_) => adaptive.note_queue(now),
            None => {}
        }
        adaptive.tick(now);
    }

    fn is_over_adaptive_limit(&self, demand: Demand) -> bool {
        self.adaptive_limit().is_some_and(|(most, templates)| {
            let running = || {
                templates
                    .iter()
                    .map(|template| self.count(Scope::Cache, template))
                    .sum::<usize>()
            };
            demand.counts_in_total && templates.contains(&demand.template) && running() >= most
        })
    }

    /// The first budget of a `max_loads` that has no room for it.
    fn full_budget(&self, demand: Demand) -> Option<(Budget, Usage)> {
        demand.scopes().find_map(|scope| {
            let limit = self.max_loads_of(scope, demand)?;
            let (budget, factor) = self.deadlocks.budget(scope, demand.template);
            let counts = self
                .counts
                .iter()
                .filter(|((scope, template), _)| self.is_in(budget, *scope, template));
            let usage = Usage {
                most: limit.saturating_mul(factor),
                running: counts.map(|(_, count)| count).sum(),
            };
            (usage.running >= usage.most).then_some((budget, usage))
        })
    }

    fn max_loads_of(&self, scope: Scope, demand: Demand) -> Option<usize> {
        match scope {
            Scope::Cache => self.max_loads,
            Scope::Function(_) => demand.function.map(|(_, most)| most.get() as usize),
        }
    }

    fn suspicion(&self, budget: Budget, demand: Demand) -> Suspicion {
        if demand.is_nested {
            Suspicion::Nested
        } else if self.count(budget.scope, demand.template) == 0 {
            Suspicion::NoneRuns
        } else if self
            .stuck_in(budget)
            .any(|template| template == demand.template)
        {
            Suspicion::SameTemplate
        } else {
            Suspicion::Probed
        }
    }

    /// The template of each of its loads that is no probe.
    fn stuck_in(&self, budget: Budget) -> impl Iterator<Item = Template> {
        let stuck = self
            .loads_in(budget)
            .filter(move |(id, ..)| !self.deadlocks.is_probe(budget, *id));
        stuck.map(|(_, template, _)| template)
    }

    fn loads_in(&self, budget: Budget) -> impl Iterator<Item = (RequestId, Template, Instant)> {
        let is_in = move |demand: Demand| {
            demand
                .scopes()
                .any(|scope| self.is_in(budget, scope, demand.template))
        };
        let loads = self
            .running
            .iter()
            .filter(move |(_, (demand, _))| is_in(*demand));
        loads.map(|(id, (demand, since))| (*id, demand.template, *since))
    }

    fn is_in(&self, budget: Budget, scope: Scope, template: Template) -> bool {
        scope == budget.scope && self.deadlocks.budget(scope, template).0 == budget
    }

    fn count(&self, scope: Scope, template: Template) -> usize {
        self.counts.get(&(scope, template)).copied().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::FunctionId;
    use crate::runtime::clock;

    const ANY: Demand = Demand {
        template: "any",
        function: None,
        counts_in_total: true,
        is_nested: false,
    };

    fn limited(template: Template, most: u32) -> Demand {
        let function = Some((FunctionId::of_template(template), most.try_into().unwrap()));
        Demand {
            template,
            function,
            ..ANY
        }
    }

    fn room_for(most: usize) -> Room {
        Room::new(&Limits {
            max_loads: Some(most),
            ..Limits::default()
        })
    }

    #[test]
    fn a_load_needs_room_under_both_limits() {
        let mut room = room_for(2);
        let demands = [
            limited("a", 1),
            limited("b", 5),
            ANY,
            Demand {
                counts_in_total: false,
                ..limited("b", 5)
            },
        ];
        room.start(1, demands[0], clock::now());
        assert_eq!(
            demands.map(|demand| room.has_room(demand)),
            [false, true, true, true]
        );
        room.start(2, demands[1], clock::now());
        assert_eq!(
            demands.map(|demand| room.has_room(demand)),
            [false, false, false, true]
        );
        room.remove(1);
        assert_eq!(demands.map(|demand| room.has_room(demand)), [true; 4]);
    }

    #[test]
    fn a_hung_load_stops_counting_once_and_for_all() {
        let mut room = room_for(1);
        let (now, age) = (clock::now(), room.takeover_after);
        room.start(1, ANY, now);
        room.remove_hung(now + age / 2);
        assert!(!room.has_room(ANY));
        room.remove_hung(now + age);
        assert!(room.has_room(ANY));
        room.start(2, ANY, now + age);
        room.remove(1);
        assert!(!room.has_room(ANY));
    }
}
