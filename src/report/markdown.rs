//! The report as a comment on a pull request.

use std::io::{self, Write};

use super::table::{Pen, quota_table};
use super::{Report, hand_overs, left_out, moves, topology};
use crate::scheduler::presence::Installation;
use crate::text::{clean, some_of};

/// Keeps the comment within what code hosts accept.
const MOST_PER_CODE: usize = 10;
const MOST_OWNERS: usize = 50;

/// Text that stays text: no markup, HTML, table cell, link or mention can come of it.
pub fn plain(text: &str) -> String {
    let escape = |c: char| match c {
        '<' => "&lt;".into(),
        '>' => "&gt;".into(),
        '&' => "&amp;".into(),
        '@' => "@&#8203;".into(),
        '\\' | '`' | '*' | '_' | '[' | ']' | '(' | '|' | '~' | '#' | '!' | '$' => format!("\\{c}"),
        _ => c.to_string(),
    };
    clean(text).chars().map(escape).collect::<String>().replace("://", ":&#8203;//")
}

pub fn table(header: &[&str], rows: &[Vec<String>], out: &mut dyn Write) -> io::Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    writeln!(out, "\n| {} |\n|{}", header.join(" | "), "---|".repeat(header.len()))?;
    rows.iter().try_for_each(|cells| {
        writeln!(out, "| {} |", cells.iter().map(|cell| plain(cell)).collect::<Vec<_>>().join(" | "))
    })
}

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let verdict = if report.fails() {
        "failed"
    } else if report.interrupted {
        "stopped early"
    } else {
        "passed"
    };
    writeln!(out, "### importer {}: {verdict}\n\n**{}**", report.command.name(), report.headline())?;
    report.sublines().try_for_each(|line| writeln!(out, "\n{line}"))?;
    let (groups, rest) = report.shortened(MOST_PER_CODE);
    let rows = groups.iter().map(|group| {
        let problem = &group.problem;
        let (severity, code) = (problem.severity().to_string(), problem.code.to_string());
        vec![
            severity,
            code,
            group.count().to_string(),
            problem.message.clone(),
            some_of(group.names(), 3),
            problem.hint.clone(),
        ]
    });
    table(&["Severity", "Code", "Count", "Problem", "Seen on", "What to do"], &rows.collect::<Vec<_>>(), out)?;
    rest.iter().try_for_each(|line| writeln!(out, "\n{line}."))?;
    for problem in groups.iter().map(|group| &group.problem).filter(|problem| !problem.remedies.is_empty()) {
        writeln!(out, "\nTo mend {}:\n", problem.code)?;
        // Indented, since a fence could be closed from inside.
        problem.remedies.iter().try_for_each(|line| writeln!(out, "    {line}"))?;
    }
    table(&hand_overs::HEADER, &hand_overs::table(report, MOST_OWNERS), out)?;
    table(&moves::HEADER, &moves::table(&report.moves, MOST_OWNERS), out)?;
    if !report.left_out.is_empty() {
        writeln!(out, "\n**Left out by the mapping**")?;
        table(&left_out::HEADER, &left_out::table(&report.left_out, MOST_OWNERS), out)?;
    }
    let (header, rows) = quota_table(report.quota.iter().filter(|quota| quota.after() > 0), Pen { colour: false });
    table(&header, &rows, out)?;
    table(&topology::HEADER, &topology::table(report, MOST_OWNERS), out)?;
    footer(report.kueue.as_ref(), report.unchecked(), out)
}

/// Which Kueue was found, and what was not checked.
pub fn footer<'a>(
    kueue: Option<&Installation>,
    unchecked: impl IntoIterator<Item = &'a str>,
    out: &mut dyn Write,
) -> io::Result<()> {
    if let Some([release, controller]) = kueue.map(Installation::lines) {
        writeln!(out, "\n**Kueue**\n\n- {}\n- {}", plain(&release), plain(&controller))?;
    }
    for (index, note) in unchecked.into_iter().enumerate() {
        writeln!(out, "{}- {}", if index == 0 { "\n**Not checked**\n\n" } else { "" }, plain(note))?;
    }
    Ok(())
}
