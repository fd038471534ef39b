//! The one decision that `check` and `import` share: from a pod to its row, and from all rows to units and totals.

pub mod adoption;
pub mod plan;

use std::collections::BTreeSet;

use self::adoption::{Adopters, disowning};
use self::plan::Plan;
use crate::k8s::names;
use crate::k8s::owner::Owners;
use crate::k8s::pod::Pod;
use crate::k8s::selector::Selector;
use crate::mapping::Mapping;
use crate::scheduler::Judge;
use crate::scheduler::protocol::changed_since_check;
use crate::text::some_of;
use crate::verdict::problem::{Code, Codes, Finding, Problem};
use crate::verdict::row::{Placement, Pool, Quota, Row, Unit, spread};
use crate::verdict::sighting::Sighting;
use crate::verdict::trust;

/// What the user asked for.
#[derive(Debug, Default)]
pub struct Policy {
    /// Absent when the plan alone says where pods go.
    pub mapping: Option<Mapping>,
    pub plan: Option<Plan>,
    /// `-l`, and that the pod has the queue label.
    pub selector: Selector,
    pub allow: Codes,
    pub adopters: Adopters,
}

pub struct Settled {
    pub rows: Vec<Row>,
    pub units: Vec<Unit>,
    pub quota: Vec<Quota>,
    pub findings: Vec<Finding>,
}

impl Policy {
    /// The queue that the pod should go to, with the reason on `row` if there is none.
    fn queue<'a>(&'a self, pod: &'a Pod, row: &mut Row) -> Option<&'a str> {
        let planned = self.plan.as_ref().map(|plan| plan.entry(row));
        match planned {
            Some(Some(entry)) => row.allowed = row.allowed.union(entry.allowed()),
            Some(None) => row.flag(
                Code::NotInPlan
                    .problem("the plan does not have the pod as importable", "make a new plan to take it in"),
            ),
            None => {}
        }
        let Some(mapping) = &self.mapping else { return planned??.queue() };
        let Some(matched) = mapping.first_match(pod) else {
            let message = match mapping.label.as_ref().and_then(|key| pod.metadata.labels.get_key_value(key)) {
                Some((key, value)) => format!("no queue is mapped for {key}={value}"),
                None => format!("no rule matches these pods of namespace {}", row.namespace),
            };
            row.flag(
                Code::NoMapping.problem(message, "map them to a queue, or end a mapping file with \"- skip: true\""),
            );
            return None;
        };
        row.rule = Some(matched.rule);
        row.allowed = row.allowed.union(matched.allow);
        match matched.queue.map(|queue| names::queue(queue).map(|_| queue)) {
            Some(Ok(queue)) => return Some(queue),
            Some(Err(cause)) => row
                .flag(Code::NoMapping.problem(cause, "map that label value to a queue with a rule or --queuemapping")),
            None => row.flag(Code::SkippedByRule.problem(
                format!("rule {} ({}) skips the pod", matched.rule, mapping.origin(matched.rule)),
                "nothing to do, if that is meant",
            )),
        }
        None
    }

    /// The pod's row; `None` if it is out of scope.
    pub fn resolve(&self, scheduler: &dyn Judge, pod: &Pod, raw: &str) -> serde_json::Result<Option<Row>> {
        if pod.finished() || !self.selector.matches(&pod.metadata.labels) {
            return Ok(None);
        }
        let mut row = Row { allowed: self.allow, ..Row::of(pod) };
        let queue = self.queue(pod, &mut row);
        let unscheduled = || Code::NotScheduled.waivable("the pod is not on a node yet", "import it once it runs");
        let skips = [
            pod.metadata.terminating().then(Problem::terminating),
            pod.is_mirror().then(Problem::mirror_pod),
            pod.is_daemon().then(Problem::daemon_set_pod),
            pod.spec.node_name.is_empty().then(unscheduled),
        ];
        skips.into_iter().flatten().for_each(|problem| row.flag(problem));
        if let Some(problem) = queue.and_then(|_| self.adopters.refusal(&pod.metadata, &scheduler.options().add_labels))
        {
            row.flag(problem);
        }
        if let Some(problem) = queue.and_then(|_| trust::refusal(&pod.metadata, scheduler.target())) {
            row.flag(problem);
        }
        scheduler.judge(pod, raw, queue, &mut row)?;
        if row.placement.is_none() {
            // So that a pod which is in another queue already is seen to be so.
            row.placement = queue.map(|queue| Placement { queue: queue.into(), ..Placement::default() }.into());
        }
        row.seal();
        Ok(Some(row))
    }

    /// Why the pod no longer gets the verdict that `checked` got.
    pub fn recheck(
        &self,
        scheduler: &dyn Judge,
        pod: &Pod,
        raw: &str,
        checked: &Row,
    ) -> serde_json::Result<Option<Problem>> {
        if pod.finished() || pod.metadata.terminating() {
            return Ok(Some(Problem::pod_gone()));
        }
        Ok(match self.resolve(scheduler, pod, raw)? {
            Some(now) if now.fingerprint == checked.fingerprint => None,
            now => Some(
                now.and_then(|now| now.blocker().map(|problem| (**problem).clone()))
                    .unwrap_or_else(changed_since_check),
            ),
        })
    }

    /// Adds all that depends on more than one pod. `others` are the gangs' pods, in scope or not.
    pub fn settle(
        &self,
        scheduler: &dyn Judge,
        mut rows: Vec<Row>,
        others: &[Sighting],
        owners: &Owners,
        namespaces: &[String],
    ) -> Settled {
        rows.sort_unstable_by(|a, b| a.id().cmp(&b.id()));
        let findings = self.findings(&rows, namespaces);
        let units = scheduler.fold(&mut rows, others, owners);
        let mut pool = Pool::default();
        for row in &mut rows {
            if let Some(problem) = disowning(row, owners, &scheduler.options().add_labels).filter(|_| row.importable())
            {
                row.flag(problem);
            }
            self.plan.iter().for_each(|plan| plan.hold_to(row));
            name_top_owner(row, owners);
            pool.share(row);
        }
        units.iter().for_each(|unit| spread(&unit.rows, &mut rows));
        let quota = scheduler.weigh(&mut rows, &units);
        units.iter().for_each(|unit| spread(&unit.rows, &mut rows));
        let gone = self.plan.as_ref().map(|plan| plan.gone(&rows, namespaces));
        rows.extend(gone.into_iter().flatten());
        Settled { rows, units, quota, findings }
    }

    fn findings(&self, rows: &[Row], namespaces: &[String]) -> Vec<Finding> {
        let mut problems = Vec::new();
        if rows.is_empty() {
            let matching = if self.selector.is_empty() {
                String::new()
            } else {
                format!(" matches the selector {}", self.selector)
            };
            let place = if namespaces.is_empty() { "any namespace".into() } else { some_of(namespaces, 5) };
            let message = format!("no running pod in {place}{matching}");
            problems.push(Code::NothingInScope.waivable(message, "check the spelling of the label and the namespaces"));
        } else if let Some(mapping) = &self.mapping {
            let used: BTreeSet<u32> = rows.iter().filter_map(|row| row.rule).collect();
            problems.extend(mapping.expected(namespaces).filter(|rule| !used.contains(rule)).map(|rule| {
                Code::UnusedRule.problem(
                    format!("rule {rule} ({}) was the first match of no pod", mapping.origin(rule)),
                    "check its spelling, and whether an earlier rule takes its pods",
                )
            }));
        }
        problems.into_iter().filter(|problem| !self.allow.has(problem.code)).map(Finding::from).collect()
    }
}

/// Reports speak of the top owner, which is the one that a user knows.
pub fn name_top_owner(row: &mut Row, owners: &Owners) {
    let top = row.owner.as_ref().and_then(|owner| Some(owners.chain(&row.namespace, owner).pop()?.reference.clone()));
    row.owner = top.map(Into::into);
}

/// Whether a row's owners can still change its verdict.
pub fn needs_owners(row: &Row) -> bool {
    row.blocker().is_none_or(|problem| problem.code > Code::DaemonSetPod)
}
