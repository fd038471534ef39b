//! What `status` prints.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{
    Write, {self},
};

use console::Style;
use serde_json::json;

use super::json::{
    QuotaLine, {self},
};
use super::table::{Pen, cell, quota_table, readable};
use crate::k8s::quantity::{Amounts, spell_all};
use crate::scheduler::draft::requests;
use crate::scheduler::overview::{FlavorState, Overview, QueueStatus};
use crate::scheduler::presence::Installation;
use crate::text::some_of;
use crate::verdict::marks::run_time;
use crate::verdict::placement::Placement;
use crate::verdict::problem::Code;
use crate::verdict::row::{Outcome, Row};
use crate::verdict::target::Target;
use crate::verdict::totals::Quota;

pub struct Status {
    pub target: Target,
    pub kueue: Option<Installation>,
    pub namespaces: Vec<String>,
    pub overview: Overview,
    /// From `verify`, which knows what no queue counts.
    pub rows: Vec<Row>,
    pub not_checked: BTreeSet<String>,
}

struct Table {
    header: Vec<String>,
    rows: Vec<Vec<String>>,
}

impl Table {
    fn new(header: &[&str]) -> Self {
        Self { header: header.iter().map(|&title| title.into()).collect(), rows: Vec::new() }
    }
}

fn state(pen: Pen, text: &str, is_good: bool) -> String {
    pen.paint(if is_good { Style::new().green() } else { Style::new().yellow() }, text)
}

fn is_outside(row: &&Row) -> bool {
    let uncharged = row.placement.as_ref().is_some_and(|placement| placement.cluster_queue.is_none());
    row.verdict.has(Code::Unmanaged) || (row.outcome() == Outcome::Failed && uncharged)
}

impl Status {
    fn unqueued(&self) -> Vec<(&str, usize, Amounts)> {
        let mut by_namespace = BTreeMap::<&str, Vec<&Placement>>::new();
        for row in self.rows.iter().filter(is_outside) {
            by_namespace.entry(&row.pod.namespace).or_default().extend(row.placement.as_deref());
        }
        by_namespace.into_iter().map(|(namespace, pods)| (namespace, pods.len(), requests(pods))).collect()
    }

    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let queue = |queue: &QueueStatus| {
            let counts: BTreeMap<_, _> = queue.counts.iter().copied().collect();
            let quota: Vec<QuotaLine> = queue.quota.iter().map(QuotaLine::from).collect();
            json!({"name": queue.name, "state": queue.state, "parent": queue.parent, "counts": counts, "quota": quota})
        };
        let unqueued =
            |(namespace, pods, asked)| json!({"namespace": namespace, "pods": pods, "requests": spell_all(&asked)});
        let run = |(id, pods): (&String, _)| json!({"id": id, "time": run_time(id).map(|time| time.to_string()), "pods": pods});
        let document = json!({
            "version": 1, "command": "status", "target": self.target, "kueue": self.kueue, "namespaces": self.namespaces,
            "queues": self.overview.queues.iter().map(queue).collect::<Vec<_>>(),
            "flavors": self.overview.flavors,
            "unqueued": self.unqueued().into_iter().map(unqueued).collect::<Vec<_>>(),
            "runs": self.overview.runs.iter().map(run).collect::<Vec<_>>(),
            "notChecked": self.not_checked,
        });
        json::write(&document, out)
    }

    /// The queues in the order of a tree, each with the lines that lead to it. Kueue's parents are cohorts, so its list is flat.
    fn tree(&self) -> Vec<(String, &QueueStatus)> {
        let queues = &self.overview.queues;
        let names: BTreeSet<&String> = queues.iter().map(|queue| &queue.name).collect();
        let (mut tops, mut children) = (Vec::new(), BTreeMap::<_, Vec<&QueueStatus>>::new());
        for queue in queues {
            match queue.parent.as_ref().filter(|parent| self.target == Target::Volcano && names.contains(parent)) {
                Some(parent) => children.entry(parent).or_default().push(queue),
                None => tops.push(queue),
            }
        }
        let (mut lines, mut seen) = (Vec::new(), BTreeSet::new());
        // The second pass finds queues that are each other's parents.
        for top in tops.into_iter().chain(queues) {
            let mut stack = vec![(String::new(), String::new(), top)];
            while let Some((lead, indent, queue)) = stack.pop() {
                if !seen.insert(&queue.name) {
                    continue;
                }
                for (index, child) in children.get(&queue.name).into_iter().flatten().rev().enumerate() {
                    let (branch, rest) = if index == 0 { ("└─ ", "   ") } else { ("├─ ", "│  ") };
                    stack.push((format!("{indent}{branch}"), format!("{indent}{rest}"), child));
                }
                lines.push((lead, queue));
            }
        }
        lines
    }

    fn queue_table(&self, tree: &[(String, &QueueStatus)], pen: Pen) -> Table {
        let queues = &self.overview.queues;
        let has_cohorts = self.target == Target::Kueue && queues.iter().any(|queue| queue.parent.is_some());
        let mut table = Table::new(&["QUEUE", "STATE"]);
        table.header.extend(has_cohorts.then(|| "COHORT".into()));
        table
            .header
            .extend(queues.iter().take(1).flat_map(|queue| &queue.counts).map(|(phase, _)| phase.to_uppercase()));
        for (lead, queue) in tree {
            let mut cells =
                vec![format!("{lead}{}", cell(&queue.name)), state(pen, &queue.state, queue.state == "Open")];
            cells.extend(has_cohorts.then(|| cell(queue.parent.as_deref().unwrap_or_default())));
            cells.extend(queue.counts.iter().map(|(_, n)| n.to_string()));
            table.rows.push(cells);
        }
        table
    }

    fn flavor_table(&self, pen: Pen) -> Table {
        let mut table = Table::new(&["FLAVOR", "STATE", "USED BY", "HELD BY"]);
        for flavor in &self.overview.flavors {
            let shown = state(pen, &format!("{:?}", flavor.state), flavor.state == FlavorState::Active);
            table.rows.push(vec![
                cell(&flavor.name),
                shown,
                cell(&flavor.cluster_queues.join(", ")),
                cell(&flavor.held_by.join(", ")),
            ]);
        }
        table
    }

    fn unqueued_table(&self) -> Table {
        let mut table = Table::new(&["NAMESPACE", "PODS", "REQUESTS"]);
        for (namespace, pods, asked) in self.unqueued() {
            let asked: Vec<String> =
                asked.iter().map(|(name, &amount)| format!("{name}={}", readable(name, amount))).collect();
            table.rows.push(vec![cell(namespace), pods.to_string(), cell(&asked.join(", "))]);
        }
        table
    }

    fn run_table(&self) -> Table {
        let mut table = Table::new(&["RUN", "TIME", "PODS RUNNING"]);
        for (id, pods) in &self.overview.runs {
            table.rows.push(vec![cell(id), run_time(id).map_or("-".into(), |time| time.to_string()), pods.to_string()]);
        }
        table
    }

    pub fn write_text(&self, colour: bool, out: &mut dyn Write) -> io::Result<()> {
        let (pen, tree) = (Pen { colour }, self.tree());
        let is_telling = |quota: &&Quota| quota.used > 0 || quota.nominal.or(quota.deserved) > Some(0);
        let (header, rows) = quota_table(tree.iter().flat_map(|(_, queue)| &queue.quota).filter(is_telling), pen);
        let scope =
            if self.namespaces.is_empty() { String::new() } else { format!(", in {}", some_of(&self.namespaces, 3)) };

        let mut sections = vec![
            ("Queues".into(), self.queue_table(&tree, pen)),
            ("Quota".into(), Table { rows, ..Table::new(&header) }),
        ];
        if self.target == Target::Kueue {
            sections.push(("Flavors".into(), self.flavor_table(pen)));
        }
        sections.push((format!("Outside all queues{scope}"), self.unqueued_table()));
        sections.push((format!("Past runs{scope}"), self.run_table()));
        for (at, (title, Table { header, rows })) in sections.iter().enumerate() {
            writeln!(out, "{}{}", if at == 0 { "" } else { "\n" }, pen.bold(title))?;
            let header: Vec<&str> = header.iter().map(String::as_str).collect();
            if rows.is_empty() { writeln!(out, "  none")? } else { pen.table(&header, rows, out)? }
        }
        pen.installation(self.kueue.as_ref(), out)?;
        pen.not_checked(self.not_checked.iter().map(String::as_str), out)
    }
}
