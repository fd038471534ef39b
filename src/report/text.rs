//! The report for a person at a terminal.

use std::collections::BTreeSet;
use std::io::{
    Write, {self},
};

use console::Style;

use super::table::{Pen, cell, quota_table, readable};
use super::{Grouped, Report, hand_overs, left_out, moves, topology};
use crate::text::{clean, some_of};
use crate::verdict::placement::flavors;
use crate::verdict::problem::{Code, Problem, Severity};
use crate::verdict::row::Row;
use crate::verdict::totals::Quota;

const MOST_PER_CODE: usize = 5;
const MOST_OWNERS: usize = 20;

/// `seen_on` follows the title, and is safe to print.
pub fn write_problem(problem: &Problem, seen_on: &str, pen: Pen, out: &mut dyn Write) -> io::Result<()> {
    let style = match problem.severity() {
        Severity::Error => Style::new().red().bold(),
        Severity::Warning => Style::new().yellow().bold(),
        Severity::Skip => Style::new().cyan(),
    };
    let title = pen.paint(style, &format!("{} {}", problem.severity(), problem.code));
    writeln!(out, "\n{title}{seen_on}")?;
    writeln!(out, "  {}\n  {} {}", problem.message, pen.bold("hint:"), problem.hint)?;
    problem.remedies.iter().try_for_each(|line| writeln!(out, "    {line}"))
}

fn write_group(group: &Grouped, pen: Pen, out: &mut dyn Write) -> io::Result<()> {
    let seen_on = match group.count() {
        0 => String::new(),
        _ => format!("  {}: {}", group.extent(), pen.dim(&some_of(group.names(), 3))),
    };
    write_problem(&group.problem, &seen_on, pen, out)
}

fn pod_cells(row: &Row) -> Vec<String> {
    let placement = row.placement.as_deref();
    let lines = placement.map_or(&[][..], |placement| &placement.lines);
    let usage: Vec<String> =
        lines.iter().map(|line| format!("{}={}", line.resource, readable(&line.resource, line.amount))).collect();
    let outcome = serde_json::to_value(row.outcome()).unwrap_or_default();
    let codes: BTreeSet<Code> = row.verdict.reported().map(|problem| problem.code).collect();
    vec![
        cell(&row.pod.namespace),
        cell(&row.pod.name),
        cell(&row.pod.node),
        cell(placement.map_or("", |placement| &placement.queue)),
        cell(&Vec::from_iter(flavors(lines).into_values().collect::<BTreeSet<_>>()).join(",")),
        cell(&usage.join(",")),
        cell(outcome.as_str().unwrap_or_default()),
        cell(&codes.iter().map(|code| code.name()).collect::<Vec<_>>().join(",")),
    ]
}

pub fn write(report: &Report, wide: bool, colour: bool, out: &mut dyn Write) -> io::Result<()> {
    let pen = Pen { colour };
    writeln!(out, "{}", pen.bold(&report.headline()))?;
    report.sublines().try_for_each(|line| writeln!(out, "{line}"))?;
    let (groups, rest) = report.shortened(if wide { usize::MAX } else { MOST_PER_CODE });
    groups.iter().try_for_each(|group| write_group(group, pen, out))?;
    rest.iter().try_for_each(|line| writeln!(out, "\n{}", pen.dim(&format!("{line}; -o wide shows all"))))?;
    if wide && !report.rows.is_empty() {
        writeln!(out, "\n{}", pen.bold("Pods"))?;
        let header = ["NAMESPACE", "POD", "NODE", "QUEUE", "FLAVORS", "USAGE", "OUTCOME", "CODES"];
        pen.table(&header, &report.rows.iter().map(pod_cells).collect::<Vec<_>>(), out)?;
    }
    if !report.hand_overs.is_empty() {
        writeln!(out, "\n{}", pen.bold("Hand-overs"))?;
        pen.table(&hand_overs::HEADER, &hand_overs::table(report, if wide { usize::MAX } else { MOST_OWNERS }), out)?;
    }
    if !report.moves.is_empty() {
        writeln!(out, "\n{}", pen.bold("Changes"))?;
        pen.table(&moves::HEADER, &moves::table(&report.moves, if wide { usize::MAX } else { MOST_OWNERS }), out)?;
    }
    if !report.left_out.is_empty() {
        writeln!(out, "\n{}", pen.bold("Left out by the mapping"))?;
        let rows = left_out::table(&report.left_out, if wide { usize::MAX } else { MOST_OWNERS });
        pen.table(&left_out::HEADER, &rows, out)?;
    }
    let (header, rows) = quota_table(report.quota.iter().filter(|quota| wide || quota.after() > 0), pen);
    if !rows.is_empty() {
        let title = if report.executed { "Quota, as planned" } else { "Quota" };
        let any = |amount: fn(&Quota) -> i64| report.quota.iter().any(|quota| amount(quota) > 0);
        let legend = match (any(|quota| quota.freeing), any(|quota| quota.adding)) {
            (true, true) => "█ staying  ▒ freeing or adding",
            (true, false) => "█ staying  ▒ freeing",
            (false, _) => "█ used  ▒ adding",
        };
        writeln!(out, "\n{}  {}", pen.bold(title), pen.dim(legend))?;
        pen.table(&header, &rows, out)?;
    }
    let rows = topology::table(report, if wide { usize::MAX } else { MOST_OWNERS });
    if !rows.is_empty() {
        writeln!(out, "\n{}", pen.bold("Topology"))?;
        pen.table(&topology::HEADER, &rows, out)?;
    }
    pen.installation(report.kueue.as_ref(), out)?;
    pen.not_checked(report.unchecked(), out)?;
    if !report.closing.is_empty() {
        writeln!(out)?;
    }
    report.closing.iter().try_for_each(|line| writeln!(out, "{}", clean(line)))
}
