//! The dashboard and the alert rules, against what the service really exports.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::instance::Instance;

const DASHBOARD: &str = include_str!("../../../../docs/monitoring/dashboard.json");
const ALERTS: &str = include_str!("../../../../docs/monitoring/alerts.yml");

/// The words of PromQL and of Grafana, and the label that Prometheus adds.
const NOT_OURS: [&str; 8] = [
    "by",
    "histogram_quantile",
    "increase",
    "job",
    "label_values",
    "rate",
    "sum",
    "__rate_interval",
];

fn words(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words
        .filter(|word| word.starts_with(|c: char| !c.is_ascii_digit()))
        .collect()
}

fn queries(dashboard: &Value) -> Vec<&str> {
    let panels = dashboard["panels"].as_array().unwrap();
    let targets = panels
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap());
    let of_dashboard = targets
        .map(|target| &target["expr"])
        .chain([&dashboard["templating"]["list"][1]["query"]]);
    let of_alerts = ALERTS
        .lines()
        .filter_map(|line| line.trim().strip_prefix("expr:"));
    of_dashboard
        .map(|query| query.as_str().unwrap())
        .chain(of_alerts)
        .collect()
}

#[tokio::test]
async fn every_metric_and_label_in_a_query_is_exported_and_described() {
    let service = Instance::start(&[("CACHEABLE_URL", "memory://")]).await;
    service.get("/users/1").await;
    let (_, page) = service.get("/metrics").await;
    let page = page.as_str().unwrap();

    let dashboard = serde_json::from_str(DASHBOARD).unwrap();
    let queries = queries(&dashboard);
    assert!(queries.len() > 20);
    for query in queries {
        let (metrics, others): (Vec<_>, Vec<_>) = words(query)
            .into_iter()
            .partition(|word| word.starts_with("cacheable_"));
        assert!(!metrics.is_empty(), "{query}");
        for metric in metrics {
            let series = page
                .lines()
                .filter(|line| line.starts_with(&format!("{metric}{{")));
            let labels = BTreeSet::from_iter(series.flat_map(words));
            assert!(labels.contains("template"), "no {metric} in {page}");
            let is_known = |word: &&str| labels.contains(word) || NOT_OURS.contains(word);
            assert!(
                others.iter().all(is_known),
                "{query} has a label that {metric} lacks"
            );
        }
    }
    for family in page
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next())
    {
        assert!(
            page.contains(&format!("# HELP {family} ")),
            "{family} has no description"
        );
    }
}
