//! The report for a CI server: a test case for each problem, and one for the pods that passed.

use std::io::{
    Write, {self},
};

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::Report;
use crate::text::{clean, count, some_of};
use crate::verdict::problem::Severity;

const MOST_NAMES: usize = 100;

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let title = format!("importer {}", report.command.name());
    let mut suite = TestSuite::new(&title);
    let mut add = |class: &str, name: &str, status, detail: &str| {
        let mut case = TestCase::new(name, status);
        case.set_classname(class).set_system_out(detail);
        suite.add_test_case(case);
    };
    for group in report.groups() {
        let problem = &group.problem;
        let mut status = match problem.severity() {
            _ if report.counts_against(problem) => TestCaseStatus::non_success(NonSuccessKind::Failure),
            Severity::Skip => TestCaseStatus::skipped(),
            _ => TestCaseStatus::success(),
        };
        let seen = format!("{} {}", group.extent(), clean(&some_of(group.names(), MOST_NAMES)));
        let detail = format!("{}\nhint: {}\n{}", seen.trim(), problem.hint, problem.remedies.join("\n"));
        status.set_type(problem.code.name()).set_message(&problem.message).set_description(detail.trim());
        add(
            &format!("importer.{}", problem.severity()),
            &format!("{}: {}", problem.code, problem.message),
            status,
            detail.trim(),
        );
    }
    if report.interrupted {
        add(
            "importer",
            "the run reached its end",
            TestCaseStatus::non_success(NonSuccessKind::Error),
            "it stopped early",
        );
    }
    let at_risk = report.change.as_ref().map(|change| change.pods_at_risk()).unwrap_or_default();
    let judged = report.rows.iter().filter(|row| row.verdict.blocker().is_none() || row.is_queued());
    let passed = judged.filter(|row| !report.row_fails(row) && !at_risk.contains(&*row.pod.title())).count();
    let notes = report.unchecked().into_iter().map(|note| format!("\nnot checked: {}", clean(note)));
    add(
        "importer",
        "pods that passed",
        TestCaseStatus::success(),
        &(count(passed, "pod") + &notes.collect::<String>()),
    );

    let mut xml = Vec::new();
    quick_junit::Report::new(title).add_test_suite(suite).serialize(&mut xml).map_err(io::Error::other)?;
    out.write_all(&xml)
}
