//! `status` for a spreadsheet: one table, with one figure in each row.

use std::io::{self, Write};

use super::Status;
use crate::report::usage::Sum;
use crate::text::clean;

const HEADER: &str = "record,namespace,queue,flavor,gpuType,resource,amount,object,detail";

#[derive(Clone, Default)]
struct Line<'a> {
    record: &'a str,
    namespace: &'a str,
    queue: &'a str,
    flavor: &'a str,
    gpu_type: &'a str,
    resource: &'a str,
    amount: Option<i64>,
    object: &'a str,
    detail: String,
}

/// Text that stays one cell of text. A spreadsheet would run one that starts like a formula, and some split at a semicolon.
fn cell(text: &str) -> String {
    let text = clean(text);
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    if text.contains([',', '"', ';']) {
        format!("\"{guard}{}\"", text.replace('"', "\"\""))
    } else {
        format!("{guard}{text}")
    }
}

impl Line<'_> {
    /// Amounts are plain numbers, of cores or bytes or devices, so that they can be summed.
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let amount = match (self.amount, self.resource) {
            (None, _) => String::new(),
            (Some(millis), "cpu") => (millis as f64 / 1000.0).to_string(),
            (Some(amount), _) => amount.to_string(),
        };
        let names = [self.record, self.namespace, self.queue, self.flavor, self.gpu_type, self.resource].map(cell);
        writeln!(out, "{},{amount},{},{}", names.join(","), cell(self.object), cell(&self.detail))
    }

    /// `counted` is what the sum is of.
    fn write_sum(&self, sum: &Sum, counted: &str, out: &mut dyn Write) -> io::Result<()> {
        Line { resource: counted, amount: i64::try_from(sum.count).ok(), ..self.clone() }.write(out)?;
        for (resource, &amount) in &sum.amounts {
            Line { resource, amount: Some(amount), ..self.clone() }.write(out)?;
        }
        Ok(())
    }
}

fn text(name: &Option<String>) -> &str {
    name.as_deref().unwrap_or_default()
}

pub fn write(status: &Status, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{HEADER}")?;
    for (gpu_type, capacity) in status.usage.by_gpu_type.iter().filter(|(_, capacity)| capacity.nodes.count > 0) {
        Line { record: "capacity", gpu_type: text(gpu_type), ..Line::default() }.write_sum(
            &capacity.nodes,
            "nodes",
            out,
        )?;
    }
    for quota in status.overview.queues.iter().flat_map(|queue| &queue.quota) {
        let line = Line { queue: &quota.queue, flavor: &quota.flavor, resource: &quota.resource, ..Line::default() };
        for (record, amount) in [("quota", quota.nominal), ("deserved", quota.deserved), ("charged", Some(quota.used))]
        {
            if amount.is_some() {
                Line { record, amount, ..line.clone() }.write(out)?;
            }
        }
    }
    for (user, sum) in &status.usage.by_user {
        let record = if user.queue.is_some() { "queued" } else { "outside" };
        let (queue, flavor, gpu_type) = (text(&user.queue), text(&user.flavor), text(&user.gpu_type));
        Line { record, namespace: &user.namespace, queue, flavor, gpu_type, ..Line::default() }
            .write_sum(sum, "pods", out)?;
    }
    for stall in &status.stalls {
        let detail = format!("{}: {}", stall.problem.code, stall.problem.message);
        Line { record: "notStarted", amount: Some(1), object: text(&stall.object), detail, ..Line::default() }
            .write(out)?;
    }
    for eviction in &status.evictions {
        let when = eviction.time.map(|time| format!(" at {time}")).unwrap_or_default();
        let detail = format!("by {}{when}: {}", eviction.by(), eviction.why());
        let amount = Some(eviction.times.into());
        Line { record: "evicted", amount, object: &eviction.object, detail, ..Line::default() }.write(out)?;
    }
    for note in &status.not_checked {
        Line { record: "notChecked", detail: note.clone(), ..Line::default() }.write(out)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_stays_one_cell_of_text() {
        for (given, written) in [
            ("a100", "a100"),
            ("=1+1", "'=1+1"),
            (" @SUM(A1)", "' @SUM(A1)"),
            ("-2,\"x\"", "\"'-2,\"\"x\"\"\""),
            ("a;=b", "\"a;=b\""),
            ("\t=a\r\nb", r"\t=a\r\nb"),
        ] {
            assert_eq!(cell(given), written);
        }
    }
}
