//! The tables of `status`, which a terminal and Markdown both show.

use std::collections::{BTreeMap, BTreeSet};

use console::Style;

use super::Status;
use crate::report::table::{Pen, cell, quota_table, readable};
use crate::report::usage::{Capacity, is_shown};
use crate::scheduler::overview::{FlavorState, QueueStatus};
use crate::text::some_of;
use crate::verdict::marks::run_time;
use crate::verdict::problem::Code;
use crate::verdict::target::Target;
use crate::verdict::totals::Quota;

pub struct Table {
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
    pub left_out: usize,
}

impl Table {
    fn new(header: &[&str]) -> Self {
        Self { header: header.iter().map(|&title| title.into()).collect(), rows: Vec::new(), left_out: 0 }
    }

    fn at_most(mut self, most: usize) -> Self {
        self.left_out = self.rows.len().saturating_sub(most);
        self.rows.truncate(most);
        self
    }
}

fn state(pen: Pen, text: &str, is_good: bool) -> String {
    pen.paint(if is_good { Style::new().green() } else { Style::new().yellow() }, text)
}

fn name(name: &Option<String>) -> String {
    cell(name.as_deref().unwrap_or_default())
}

impl Status {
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

    fn run_table(&self) -> Table {
        let mut table = Table::new(&["RUN", "TIME", "PODS RUNNING"]);
        for (id, pods) in &self.overview.runs {
            table.rows.push(vec![cell(id), run_time(id).map_or("-".into(), |time| time.to_string()), pods.to_string()]);
        }
        table
    }

    fn totals_table(&self) -> Table {
        let Capacity { queued, outside, .. } = &self.usage.total;
        let stuck = self.stalls.iter().filter(|stall| stall.problem.code == Code::Stuck).count();
        let counts =
            [queued.count + outside.count, queued.count, outside.count, self.stalls.len(), stuck, self.evictions.len()];
        let header = ["PODS RUNNING", "IN QUEUES", "OUTSIDE", "NOT STARTED", "STUCK", "EVICTED"];
        Table { rows: vec![counts.map(|n| n.to_string()).into()], ..Table::new(&header) }
    }

    fn capacity_table(&self) -> Table {
        let mut table = Table::new(&["GPU TYPE", "NODES", "RESOURCE", "ALLOCATABLE", "IN QUEUES", "OUTSIDE"]);
        let types = self.usage.by_gpu_type.iter().map(|(gpu_type, capacity)| (name(gpu_type), capacity));
        let total = (self.usage.by_gpu_type.len() > 1).then(|| ("(all)".to_owned(), &self.usage.total));
        for (gpu_type, capacity) in types.chain(total) {
            let Capacity { nodes, queued, outside } = capacity;
            for resource in capacity.resources().into_iter().filter(|resource| is_shown(resource)) {
                let held = nodes.amounts.get(resource).map_or("-".into(), |&amount| readable(resource, amount));
                let mut cells = vec![gpu_type.clone(), nodes.count.to_string(), cell(resource), held];
                cells.extend([queued, outside].map(|pods| readable(resource, pods.of(resource))));
                table.rows.push(cells);
            }
        }
        table
    }

    fn use_table(&self) -> Table {
        let Capacity { queued, outside, .. } = &self.usage.total;
        let total = |resource: &str| queued.of(resource).saturating_add(outside.of(resource));
        let mut resources = self.usage.total.resources();
        resources.retain(|resource| is_shown(resource) && total(resource) > 0);
        let mut table = Table::new(&[&["NAMESPACE", "QUEUE", "FLAVOR", "GPU TYPE", "PODS"], &resources[..]].concat());
        for (user, sum) in &self.usage.by_user {
            let queue = user.queue.as_deref().map_or("(outside)".into(), cell);
            let mut cells =
                vec![cell(&user.namespace), queue, name(&user.flavor), name(&user.gpu_type), sum.count.to_string()];
            cells.extend(resources.iter().map(|resource| readable(resource, sum.of(resource))));
            table.rows.push(cells);
        }
        if table.rows.len() > 1 {
            let mut cells = Vec::from(["(all)", "", "", ""].map(String::from));
            cells.push((queued.count + outside.count).to_string());
            cells.extend(resources.iter().map(|resource| readable(resource, total(resource))));
            table.rows.push(cells);
        }
        table
    }

    fn stall_table(&self, pen: Pen) -> Table {
        let mut table = Table::new(&["WORK", "STATE", "WHY"]);
        for stall in &self.stalls {
            let shown = state(pen, stall.problem.code.name(), stall.problem.code == Code::Waiting);
            table.rows.push(vec![name(&stall.object), shown, cell(&stall.problem.message)]);
        }
        table
    }

    fn eviction_table(&self) -> Table {
        let mut table = Table::new(&["WORK", "LAST", "TIMES", "BY", "WHY"]);
        for eviction in &self.evictions {
            let time = name(&eviction.time.map(|time| time.to_string()));
            let times = eviction.times.to_string();
            table.rows.push(vec![cell(&eviction.object), time, times, eviction.by().into(), cell(&eviction.why())]);
        }
        table
    }

    /// Each table with its title. Those that list single pieces of work have at `most` so many rows.
    pub(super) fn sections(&self, pen: Pen, most: usize) -> Vec<(String, Table)> {
        let tree = self.tree();
        let is_telling = |quota: &&Quota| quota.used > 0 || quota.nominal.or(quota.deserved) > Some(0);
        let (header, rows) = quota_table(tree.iter().flat_map(|(_, queue)| &queue.quota).filter(is_telling), pen);
        let scope = match self.is_everywhere || self.namespaces.is_empty() {
            true => String::new(),
            false => format!(", in {}", some_of(&self.namespaces, 3)),
        };
        let mut sections = vec![
            (format!("Totals{scope}"), self.totals_table()),
            ("Queues".into(), self.queue_table(&tree, pen)),
            ("Quota".into(), Table { rows, ..Table::new(&header) }),
        ];
        if self.target == Target::Kueue {
            sections.push(("Flavors".into(), self.flavor_table(pen)));
        }
        sections.extend([
            (format!("Capacity and its use{scope}"), self.capacity_table()),
            (format!("Use by team{scope}"), self.use_table()),
        ]);
        if !self.stalls.is_empty() {
            sections.push((format!("Not started{scope}"), self.stall_table(pen).at_most(most)));
        }
        if !self.evictions.is_empty() {
            sections.push((format!("Evicted{scope}"), self.eviction_table().at_most(most)));
        }
        sections.push((format!("Past runs{scope}"), self.run_table()));
        sections
    }
}
