//! A table of the targets, then one of each case's figures.

use std::collections::BTreeSet;

use super::figure::figure;
use super::outcome::Outcome;
use crate::cases::{Bound, OURS, Target};
use crate::measure::Spread;

pub fn markdown(outcomes: &[Outcome]) -> String {
    let details: String = outcomes.iter().map(details).collect();
    format!("## Targets\n\n{}{details}", targets(outcomes))
}

fn targets(outcomes: &[Outcome]) -> String {
    let rows = outcomes.iter().flat_map(|outcome| {
        let targets = outcome.case.targets.iter();
        targets.filter_map(|target| Some(target_row(outcome, target, outcome.result(target)?)))
    });
    table(
        &["Case", "Measure", "Median (range)", "Target", "Met"],
        rows,
    )
}

fn target_row(outcome: &Outcome, target: &Target, result: Spread) -> Vec<String> {
    let label = target.measure.label();
    let measure = match (target.of, target.over) {
        (_, Some(other)) if matches!(target.bound, Bound::BehindByAtMost(_)) => {
            format!("{label}, behind {other}")
        }
        (OURS, None) => label.to_owned(),
        (OURS, Some(other)) => format!("{label} ÷ {other}"),
        (of, None) => format!("{label}, {of}"),
        (of, Some(other)) => format!("{label}, {of} ÷ {other}"),
    };
    let verdict = |met| if met { "yes" } else { "**no**" };
    let (bound, met) = match target.bound {
        Bound::AtMost(limit) | Bound::BehindByAtMost(limit) => {
            (format!("≤ {limit}"), verdict(result.median <= limit))
        }
        Bound::AtLeast(limit) => (format!("≥ {limit}"), verdict(result.median >= limit)),
        Bound::None => (String::new(), ""),
    };
    vec![
        outcome.case.title.into(),
        measure,
        spread(result),
        bound,
        met.into(),
    ]
}

fn details(outcome: &Outcome) -> String {
    let samples = outcome.samples.values().flat_map(|rounds| rounds.values());
    let measures: BTreeSet<_> = samples.flat_map(|sample| sample.keys().copied()).collect();
    let mut header = vec!["", "rounds"];
    header.extend(measures.iter().map(|measure| measure.label()));
    let rows = outcome.contenders().map(|name| {
        let mut row = vec![name.to_owned(), outcome.samples[name].len().to_string()];
        let figures = measures
            .iter()
            .filter_map(|&measure| outcome.spread(name, measure));
        row.extend(figures.map(spread));
        row
    });
    format!("\n### {}\n\n{}", outcome.case.title, table(&header, rows))
}

fn spread(spread: Spread) -> String {
    let [median, least, greatest] = [spread.median, spread.least, spread.greatest].map(figure);
    if least == greatest {
        median
    } else {
        format!("{median} ({least}–{greatest})")
    }
}

fn table(header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let rows: String = rows
        .map(|row| format!("| {} |\n", row.join(" | ")))
        .collect();
    format!(
        "| {} |\n|{}\n{rows}",
        header.join(" | "),
        "---|".repeat(header.len())
    )
}
