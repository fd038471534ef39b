//! What `status` prints, and the forms in which it is written.

mod csv;
mod json;
mod tables;

use std::collections::BTreeSet;
use std::io::{self, Write};

use self::tables::Table;
use super::markdown;
use super::table::Pen;
use super::usage::Usage;
use crate::scheduler::overview::Overview;
use crate::scheduler::presence::Installation;
use crate::verdict::history::Eviction;
use crate::verdict::problem::Finding;
use crate::verdict::row::Row;
use crate::verdict::target::Target;

/// How many rows of work that has not started, or was evicted, are shown unless all are asked for.
const MOST_ROWS: usize = 20;

pub struct Status {
    pub target: Target,
    pub kueue: Option<Installation>,
    pub namespaces: Vec<String>,
    /// Whether those are all there are, and so need not be named.
    pub is_everywhere: bool,
    pub overview: Overview,
    /// From `verify`, which knows what no queue counts.
    pub rows: Vec<Row>,
    pub usage: Usage,
    /// The work that has not started, the worst first.
    pub stalls: Vec<Finding>,
    pub evictions: Vec<Eviction>,
    pub not_checked: BTreeSet<String>,
}

impl Status {
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        json::write(self, out)
    }

    pub fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        csv::write(self, out)
    }

    pub fn write_text(&self, wide: bool, colour: bool, out: &mut dyn Write) -> io::Result<()> {
        let pen = Pen { colour };
        let sections = self.sections(pen, if wide { usize::MAX } else { MOST_ROWS });
        for (at, (title, Table { header, rows, left_out })) in sections.iter().enumerate() {
            writeln!(out, "{}{}", if at == 0 { "" } else { "\n" }, pen.bold(title))?;
            let header: Vec<&str> = header.iter().map(String::as_str).collect();
            if rows.is_empty() {
                writeln!(out, "  none")?
            } else {
                pen.table(&header, rows, out)?
            }
            if *left_out > 0 {
                writeln!(out, "  {}", pen.dim(&format!("and {left_out} more; -o wide shows all")))?;
            }
        }
        pen.installation(self.kueue.as_ref(), out)?;
        pen.not_checked(self.not_checked.iter().map(String::as_str), out)
    }

    pub fn write_markdown(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "### importer status")?;
        for (title, Table { header, rows, left_out }) in self.sections(Pen { colour: false }, MOST_ROWS) {
            writeln!(out, "\n**{}**{}", markdown::plain(&title), if rows.is_empty() { ": none" } else { "" })?;
            // Some columns are named after the cluster's resources.
            let header = Vec::from_iter(header.iter().map(|title| markdown::plain(title)));
            markdown::table(&Vec::from_iter(header.iter().map(String::as_str)), &rows, out)?;
            if left_out > 0 {
                writeln!(out, "\n{left_out} more are left out.")?;
            }
        }
        markdown::footer(self.kueue.as_ref(), self.not_checked.iter().map(String::as_str), out)
    }
}
