//! What `explain` prints: one pod's verdict, and the sections that lead to it.

use std::io::{self, Write};

use serde::Serialize;

use super::json::{self, PodLine};
use super::table::{Pen, cell};
use super::{Command, Format, Report, markdown, text};
use crate::scheduler::explanation::Section;
use crate::text::clean;
use crate::verdict::problem::Problem;
use crate::verdict::row::{Outcome, Row};

pub struct Explanation {
    /// Has the pod's row alone.
    pub report: Report,
    pub sections: Vec<Section>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Document<'a> {
    version: u32,
    command: &'static str,
    pod: Option<PodLine<'a>>,
    problems: Vec<Problem>,
    sections: &'a [Section],
    not_checked: Vec<&'a str>,
}

fn cells(section: &Section) -> (Vec<&str>, Vec<Vec<String>>) {
    let rows = section.rows.iter().map(|row| row.iter().map(|text| cell(text)).collect());
    (section.header.iter().map(String::as_str).collect(), rows.collect())
}

impl Explanation {
    /// "Pod a/p of Job/train, on node n: importable".
    fn headline(&self, row: &Row) -> String {
        let outcome = match (row.outcome(), self.report.command) {
            (Outcome::AlreadyImported, _) => "imported and sound".into(),
            _ if row.is_queued() => format!("queued by {}", self.report.target),
            (Outcome::Skipped, Command::Verify) => "not imported".into(),
            (Outcome::Skipped, _) => "skipped".into(),
            (Outcome::Failed, _) => "failed".into(),
            _ => String::from("importable"),
        };
        let owner = row.owner.as_ref().map(|owner| format!(" of {owner}")).unwrap_or_default();
        let node = if row.pod.node.is_empty() { "no node".into() } else { format!("node {}", row.pod.node) };
        format!("Pod {}{owner}, on {node}: {outcome}", row.pod.title())
    }

    fn problems(&self) -> Vec<Problem> {
        self.report.groups().into_iter().map(|group| group.problem).collect()
    }

    fn write_text(&self, pen: Pen, out: &mut dyn Write) -> io::Result<()> {
        self.report.rows.iter().try_for_each(|row| writeln!(out, "{}", pen.bold(&self.headline(row))))?;
        self.problems().iter().try_for_each(|problem| text::write_problem(problem, "", pen, out))?;
        for section in &self.sections {
            writeln!(out, "\n{}", pen.bold(section.title))?;
            section.lines.iter().try_for_each(|line| writeln!(out, "  {}", clean(line)))?;
            let (header, rows) = cells(section);
            if !rows.is_empty() {
                pen.table(&header, &rows, out)?;
            }
        }
        pen.not_checked(self.report.unchecked(), out)
    }

    fn write_markdown(&self, out: &mut dyn Write) -> io::Result<()> {
        let bullet =
            |out: &mut dyn Write, line: &str| writeln!(out, "- {}", markdown::plain(line.trim_start_matches("- ")));
        self.report.rows.iter().try_for_each(|row| writeln!(out, "### {}\n", markdown::plain(&self.headline(row))))?;
        for Problem { code, message, hint, .. } in self.problems() {
            bullet(out, &format!("{} {code}: {message}; {hint}", code.severity()))?;
        }
        let unchecked = Section::saying("Not checked", self.report.unchecked().into_iter().map(String::from).collect());
        for section in self.sections.iter().chain([&unchecked].into_iter().filter(|notes| !notes.lines.is_empty())) {
            writeln!(out, "\n**{}**\n", section.title)?;
            section.lines.iter().try_for_each(|line| bullet(out, line))?;
            let (header, rows) = cells(section);
            markdown::table(&header, &rows, out)?;
        }
        Ok(())
    }

    pub fn write(&self, format: Format, colour: bool, out: &mut dyn Write) -> io::Result<()> {
        let Self { report, sections } = self;
        match format {
            Format::Json => {
                let pod = report.rows.first().map(|row| PodLine::of(row, report.target));
                let (problems, not_checked) = (self.problems(), Vec::from_iter(report.unchecked()));
                json::write(&Document { version: 1, command: "explain", pod, problems, sections, not_checked }, out)
            }
            Format::Markdown => self.write_markdown(out),
            _ => self.write_text(Pen { colour }, out),
        }
    }
}
