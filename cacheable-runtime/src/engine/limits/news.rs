//! Counts and logs what the limits do by themselves.

use std::collections::BTreeSet;

use super::adaptive::{AdaptiveLimit, Change, Reason};
use super::demand::Template;
use super::room::Yielded;
use crate::key::Key;
use crate::report::{Problem, Reporter};
use crate::stats::Event;

/// What the counters show of the adaptive limit: its number, under the template that has engaged it.
#[derive(Default)]
pub(super) struct Gauge(Option<(Template, usize)>);

pub(super) struct News {
    template: Template,
    before: usize,
    after: usize,
    change: Option<Change>,
}

impl Gauge {
    /// `None` if nothing has changed.
    pub(super) fn follow(&mut self, limit: &mut AdaptiveLimit) -> Option<News> {
        let after = limit
            .current()
            .and_then(|(loads, templates)| Some((*templates.first()?, loads)));
        let before = std::mem::replace(&mut self.0, after);
        let (template, _) = before.or(after).filter(|_| before != after)?;
        let [before, after] = [before, after].map(|shown| shown.map_or(0, |(_, loads)| loads));
        Some(News {
            template,
            before,
            after,
            change: limit.change.take(),
        })
    }
}

impl News {
    pub(super) fn tell(self, report: &Reporter) {
        let Self {
            template,
            before,
            after,
            change,
        } = self;
        let event = if after > before {
            Event::LimitRaised
        } else {
            Event::LimitLowered
        };
        report
            .counters
            .add(template, event, after.abs_diff(before) as u64);
        match change {
            Some(Change::Engaged) => {
                report.counters.add(template, Event::LimitEngaged, 1);
                tracing::warn!(
                    template,
                    limit = after,
                    "the adaptive limit engages: loads pile up and none is quick, so the rest queue, and the most wanted go first"
                );
            }
            Some(Change::LetGo(Reason::Calm)) => tracing::info!(
                template,
                "the adaptive limit lets go: no load has had to queue for 5 s"
            ),
            Some(Change::LetGo(Reason::NothingLost)) => tracing::info!(
                template,
                "the adaptive limit lets go: no load is being lost"
            ),
            Some(Change::LetGo(Reason::Useless)) => {
                tracing::info!(template, "the adaptive limit lets go: it does not help")
            }
            None => {}
        }
    }
}

pub(super) fn tell_of_deadlock(
    report: &Reporter,
    yielded: &Yielded,
    mut queued: BTreeSet<Template>,
) {
    let Some(first) = yielded.stuck.first() else {
        return;
    };
    queued.insert(yielded.awaited);
    let list =
        |templates: &BTreeSet<Template>| Vec::from_iter(templates.iter().copied()).join("`, `");
    let message = format_args!(
        "`max_loads` is exceeded to end what looks like a deadlock: loads of `{}` had every permit and none finished, while `{}` \
         queued; a body may reach a cached call through a spawned task, or wait for a connection that a queued caller holds; \
         await such a call directly, make it before taking a connection, or leave `max_loads` unset",
        list(&yielded.stuck),
        list(&queued),
    );
    report.log_once(&Key::unrendered(first), Problem::Deadlock, message);
}
