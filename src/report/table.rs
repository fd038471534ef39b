//! Aligned columns, colour and bars for a terminal.

use std::io::{
    Write, {self},
};

use console::{Style, measure_text_width};

use crate::k8s::quantity::{Amounts, is_bytes, spell};
use crate::scheduler::presence::Installation;
use crate::text::clean;
use crate::verdict::totals::Quota;

const BAR: i128 = 20;

/// Makes text safe to print, and colours it if colour is on.
#[derive(Clone, Copy)]
pub struct Pen {
    pub colour: bool,
}

impl Pen {
    pub fn paint(self, style: Style, text: &str) -> String {
        style.force_styling(self.colour).apply_to(clean(text)).to_string()
    }

    pub fn bold(self, text: &str) -> String {
        self.paint(Style::new().bold(), text)
    }

    pub fn dim(self, text: &str) -> String {
        self.paint(Style::new().dim(), text)
    }

    /// What stays and what changes against the limit, then the percentage afterwards. Empty where there is no limit.
    fn bar(self, quota: &Quota) -> String {
        let Some(limit) = quota.nominal.or(quota.deserved).map(i128::from) else { return String::new() };
        let staying = i128::from(quota.used) - i128::from(quota.freeing);
        let (after, most) = (staying + i128::from(quota.adding), staying + i128::from(quota.adding.max(quota.freeing)));
        let whole = limit.max(most).max(1);
        // Rounded up, so that anything at all shows.
        let cells = |amount: i128| ((amount.max(0) * BAR + whole - 1) / whole) as usize;
        let (used, filled) = (cells(staying), cells(most));
        let style = if after > limit { Style::new().red() } else { Style::new().green() };
        let share = match limit {
            0 if after > 0 => "over".into(),
            _ => format!("{}%{}", after * 100 / limit.max(1), if after > limit { ", over" } else { "" }),
        };
        let taken = self.paint(style, &("█".repeat(used) + &"▒".repeat(filled - used)));
        format!("{taken}{} {share}", self.dim(&"·".repeat(BAR as usize - filled)))
    }

    /// Writes rows whose cells have been through `cell` or `paint`.
    pub fn table(self, header: &[&str], rows: &[Vec<String>], out: &mut dyn Write) -> io::Result<()> {
        let header: Vec<String> = header.iter().map(|title| self.dim(title)).collect();
        let lines = std::iter::once(&header).chain(rows);
        let width = |column: usize| lines.clone().map(|cells| measure_text_width(&cells[column])).max().unwrap_or(0);
        let widths: Vec<usize> = (0..header.len()).map(width).collect();
        for cells in lines {
            let padded = cells
                .iter()
                .zip(&widths)
                .map(|(cell, width)| format!("{cell}{}", " ".repeat(width + 2 - measure_text_width(cell))));
            writeln!(out, "  {}", padded.collect::<String>().trim_end())?;
        }
        Ok(())
    }

    pub fn installation(self, kueue: Option<&Installation>, out: &mut dyn Write) -> io::Result<()> {
        let Some(kueue) = kueue else { return Ok(()) };
        writeln!(out, "\n{}", self.bold("Kueue"))?;
        kueue.lines().iter().try_for_each(|line| writeln!(out, "  {}", clean(line)))
    }

    pub fn not_checked<'a>(self, notes: impl IntoIterator<Item = &'a str>, out: &mut dyn Write) -> io::Result<()> {
        for (index, note) in notes.into_iter().enumerate() {
            if index == 0 {
                writeln!(out, "\n{}", self.bold("Not checked"))?;
            }
            writeln!(out, "  - {}", clean(note))?;
        }
        Ok(())
    }
}

pub fn cell(text: &str) -> String {
    if text.is_empty() { "-".into() } else { clean(text).into() }
}

/// The first rows of a table, and a last one for those past the `most`.
pub fn first_of(mut rows: impl Iterator<Item = Vec<String>>, most: usize) -> Vec<Vec<String>> {
    let mut shown = Vec::from_iter(rows.by_ref().take(most));
    if let Some(mut last) = rows.next() {
        last.fill(String::new());
        last[0] = format!("and {} more; -o wide shows all", rows.count() + 1);
        shown.push(last);
    }
    shown
}

/// An amount for reading: exact where that is short, and otherwise marked as rounded.
pub fn readable(resource: &str, amount: i64) -> String {
    let exact = spell(resource, amount);
    let (unit, suffix) = match resource {
        "cpu" if amount > 1000 && amount % 1000 != 0 => return (amount as f64 / 1000.0).to_string(),
        _ if !is_bytes(resource) || exact.len() <= 6 => return exact,
        _ if amount >= 1 << 40 => (1i64 << 40, "Ti"),
        _ if amount >= 1 << 30 => (1 << 30, "Gi"),
        _ => (1 << 20, "Mi"),
    };
    format!("~{:.1}{suffix}", amount as f64 / unit as f64)
}

/// "cpu=2,memory=4Gi".
pub fn readable_all(amounts: &Amounts) -> String {
    Vec::from_iter(amounts.iter().map(|(resource, &amount)| format!("{resource}={}", readable(resource, amount))))
        .join(",")
}

/// The header and rows of a quota table. Columns that say nothing are left out.
pub fn quota_table<'a>(
    quotas: impl Iterator<Item = &'a Quota> + Clone,
    pen: Pen,
) -> (Vec<&'static str>, Vec<Vec<String>>) {
    let any = |has: fn(&Quota) -> bool| quotas.clone().any(has);
    let flavors = any(|quota| !quota.flavor.is_empty());
    let columns = [
        ("QUEUE", true),
        ("FLAVOR", flavors),
        ("RESOURCE", true),
        ("USED", true),
        ("ADDING", any(|quota| quota.adding > 0)),
        ("FREEING", any(|quota| quota.freeing > 0)),
        ("DESERVED", any(|quota| quota.deserved.is_some())),
        (if flavors { "NOMINAL" } else { "CAPABILITY" }, true),
        ("", true),
    ];
    let row = |quota: &Quota| {
        let amount = |amount: Option<i64>| amount.map_or("-".into(), |amount| readable(&quota.resource, amount));
        let names = [&quota.queue, &quota.flavor, &quota.resource].map(|name| cell(name));
        let amounts =
            [Some(quota.used), Some(quota.adding), Some(quota.freeing), quota.deserved, quota.nominal].map(amount);
        let cells = names.into_iter().chain(amounts).chain([pen.bar(quota)]);
        cells.zip(columns).filter(|(_, (_, shown))| *shown).map(|(cell, _)| cell).collect()
    };
    (columns.iter().filter(|(_, shown)| *shown).map(|(title, _)| *title).collect(), quotas.map(row).collect())
}
