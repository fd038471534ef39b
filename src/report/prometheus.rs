//! The report of `verify` in Prometheus' text format. Names and labels may be added, never removed or changed.
//!
//! No label names a pod or a namespace, so the number of series does not grow with the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::io::{
    Write, {self},
};
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::Report;
use crate::text::clean;
use crate::verdict::problem::Code;

const PREFIX: &str = "importer_verify";
const MOST_NOTES: usize = 20;
const LONGEST_LABEL: usize = 200;

/// When a run that reached its end began to read, and how long it took.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub began: Timestamp,
    pub took: Duration,
}

/// The text as it stands between a label's quotes.
fn label_value(text: &str) -> String {
    let line = clean(text);
    line[..line.floor_char_boundary(LONGEST_LABEL)].replace('\\', r"\\").replace('"', "\\\"")
}

/// Writes one gauge. Each series is its labels, already spelt, and its value.
fn gauge(
    out: &mut dyn Write,
    name: &str,
    help: &str,
    series: impl IntoIterator<Item = (String, impl Display)>,
) -> io::Result<()> {
    writeln!(out, "# HELP {PREFIX}_{name} {help}\n# TYPE {PREFIX}_{name} gauge")?;
    series.into_iter().try_for_each(|(labels, value)| writeln!(out, "{PREFIX}_{name}{labels} {value}"))
}

fn single(out: &mut dyn Write, name: &str, help: &str, value: impl Display) -> io::Result<()> {
    gauge(out, name, help, [(String::new(), value)])
}

fn labels(pairs: &[(&str, &str)]) -> String {
    let pairs = pairs.iter().map(|(name, value)| format!("{name}=\"{}\"", label_value(value)));
    format!("{{{}}}", Vec::from_iter(pairs).join(","))
}

fn info(report: &Report) -> String {
    let kueue = report.kueue.as_ref().and_then(|kueue| kueue.version.as_deref());
    labels(&[
        ("version", env!("CARGO_PKG_VERSION")),
        ("target", &report.target.to_string().to_lowercase()),
        ("kueue_version", kueue.unwrap_or_default()),
        ("cluster_uid", report.cluster.uid.as_deref().unwrap_or_default()),
    ])
}

fn pods(report: &Report) -> [(String, usize); 4] {
    let summary = report.summary();
    let states = [
        ("imported", summary.already_imported),
        ("queued", summary.queued),
        ("not_imported", summary.skipped - summary.queued),
        ("failed", summary.failed),
    ];
    states.map(|(state, pods)| (labels(&[("state", state)]), pods))
}

/// Every code is there, so that a rule can tell "none" from "not reported".
fn problems(report: &Report) -> Vec<(String, usize)> {
    let mut seen = BTreeMap::<Code, BTreeSet<String>>::new();
    for group in report.groups() {
        let of_the_run = (group.count() == 0).then(|| group.problem.message.clone());
        seen.entry(group.problem.code).or_default().extend(group.names().chain(of_the_run));
    }
    let series = |code: &Code| {
        let labels = labels(&[("code", code.name()), ("severity", &code.severity().to_string())]);
        (labels, seen.get(code).map_or(0, BTreeSet::len))
    };
    Code::ALL.iter().map(series).collect()
}

/// The series for the rest is always there, since a push gateway keeps a metric of which a push has no series.
fn not_checked(report: &Report) -> BTreeMap<String, usize> {
    let notes = report.unchecked();
    let mut series = BTreeMap::from([(labels(&[("what", "other")]), notes.len().saturating_sub(MOST_NOTES))]);
    for note in notes.into_iter().take(MOST_NOTES) {
        // What follows a colon is detail, such as names, which would make a new series of each run.
        let what = note.split_once(": ").map_or(note, |(what, _)| what);
        *series.entry(labels(&[("what", what)])).or_default() += 1;
    }
    series
}

/// A run that has no `timing` did not reach its end. It prints no count that could be taken for good news, and no time.
pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let passed = report.timing.is_some() && !report.fails();
    single(out, "complete", "1 if the last run reached its end.", u8::from(report.timing.is_some()))?;
    single(out, "passed", "1 if the last run reached its end, and its exit code was 0.", u8::from(passed))?;
    let Some(Timing { began, took }) = report.timing else { return Ok(()) };
    gauge(out, "info", "What ran, and against what.", [(info(report), 1)])?;
    gauge(out, "pods", "The pods in scope, by their verdict.", pods(report))?;
    gauge(out, "problems", "The pods and other objects that have each reason code.", problems(report))?;
    gauge(out, "not_checked", "What the run could not see or test.", not_checked(report))?;
    single(out, "duration_seconds", "How long the run took.", format!("{:.3}", took.as_secs_f64()))?;
    // This goes last, so that output which is cut short is never fresh.
    single(out, "timestamp_seconds", "When the last run that reached its end began, in Unix time.", began.as_second())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notes_are_escaped_and_bounded() {
        let long = (0..30).map(|n| format!("{}{n}", "é".repeat(150)));
        let report = Report { not_checked: long.chain(["a\"} 1\n\\".into()]).collect(), ..Report::default() };
        let expected = [(r#"a\"} 1\\n\\"#.into(), 1), ("other".into(), 11), ("é".repeat(100), 19)]
            .map(|(what, n): (String, _)| (format!("{{what=\"{what}\"}}"), n));
        assert_eq!(not_checked(&report), expected.into());
    }
}
