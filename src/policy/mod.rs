//! The one decision that `check` and `import` share: from a pod to its verdict, and from all verdicts to units and totals.

pub mod adoption;
pub mod focus;
pub mod harm;
pub mod left_out;
pub mod limit;
pub mod named;
pub mod opt_outs;
pub mod plan;
pub mod release_plan;

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;

use self::adoption::{Adopters, disowning};
use self::focus::Focus;
use self::opt_outs::OptOuts;
use self::plan::Plan;
use crate::handover::proposal::Proposal;
use crate::k8s::names;
use crate::k8s::object::Meta;
use crate::k8s::owner::Owners;
use crate::k8s::pod::Pod;
use crate::k8s::selector::Selector;
use crate::mapping::Mapping;
use crate::scheduler::protocol::changed_since_check;
use crate::scheduler::ties::GroupQueue;
use crate::scheduler::{Judge, Scheduler};
use crate::text::some_of;
use crate::verdict::judged::{Judged, spread};
use crate::verdict::listed::Listed;
use crate::verdict::placement::Placement;
use crate::verdict::pool::Pool;
use crate::verdict::problem::{Code, Codes, Finding, Problem};
use crate::verdict::route::{Destination, Route, Routes};
use crate::verdict::row::Row;
use crate::verdict::sighting::Sighting;
use crate::verdict::totals::Quota;
use crate::verdict::unit::Unit;
use crate::verdict::{Verdict, opt_out, trust};

/// What the user asked for.
#[derive(Debug, Default)]
pub struct Policy {
    /// Absent when the plan alone says where pods go.
    pub mapping: Option<Mapping>,
    pub plan: Option<Plan>,
    /// `-l`, and that the pod has the queue label.
    pub selector: Selector,
    /// `--for`.
    pub focus: Option<Arc<Focus>>,
    /// The most pods to import.
    pub limit: Option<usize>,
    /// The namespaces that have opted out.
    pub opted_out: BTreeSet<String>,
    pub allow: Codes,
    pub adopters: Adopters,
    /// For a move: the only pods in scope, each with its queue.
    pub routes: Option<Routes>,
}

pub struct Settled {
    pub rows: Vec<Row>,
    /// Those that can be imported.
    pub units: Vec<Unit>,
    pub hand_overs: Vec<Proposal>,
    pub quota: Vec<Quota>,
    pub findings: Vec<Finding>,
}

impl Policy {
    /// Whether the pod is in scope, given that its namespace is.
    pub fn selects(&self, pod: &Meta) -> bool {
        self.selector.matches(&pod.labels) && self.focus.as_ref().is_none_or(|focus| focus.has_pod(pod))
    }

    /// Whether some pods of a namespace in scope may be out of it.
    pub fn is_partial(&self) -> bool {
        !self.selector.is_empty() || self.focus.is_some()
    }

    /// A move takes work that is in a queue already, and so past opting out.
    fn heeds_opt_outs(&self) -> bool {
        self.routes.is_none()
    }

    /// The queue that the pod should go to, with the reason on its verdict if there is none.
    fn queue<'a>(&'a self, pod: &'a Pod, group: GroupQueue<'a>, judged: &mut Judged) -> Option<&'a str> {
        let verdict = &mut judged.verdict;
        let planned = self.plan.as_ref().map(|plan| plan.entry(&judged.pod));
        match planned {
            Some(Some(entry)) => {
                verdict.allowed = verdict.allowed.union(entry.allowed());
                judged.is_planned_alone = entry.is_alone();
            }
            Some(None) => verdict.flag(
                Code::NotInPlan
                    .problem("the plan does not have the pod as importable", "make a new plan to take it in"),
            ),
            None => {}
        }
        if let Some(route) = self.route(&judged.pod.uid) {
            (judged.rule, verdict.allowed) = (route.rule, verdict.allowed.union(route.allowed));
            judged.is_planned_alone = true;
            verdict.flag_each(route.warning.clone());
            return Some(&route.queue);
        }
        let Some(mapping) = &self.mapping else { return planned??.queue() };
        let Some(matched) = mapping.first_match(pod, group) else {
            verdict.flag(unmapped(mapping, &pod.metadata));
            return None;
        };
        judged.rule = Some(matched.rule);
        verdict.allowed = verdict.allowed.union(matched.allow);
        if matched.is_undecided {
            verdict.flag(Code::NoMapping.problem(
                format!("rule {} ({}) goes by the pod's Volcano PodGroup, which was not seen", matched.rule, mapping.origin(matched.rule)),
                "grant the right to list podgroups, or with -f add them to the files; if it has gone, map the pod by an earlier rule",
            ));
            return None;
        }
        let Some(queue) = matched.queue else {
            let message = format!("rule {} ({}) skips the pod", matched.rule, mapping.origin(matched.rule));
            verdict.flag(Code::SkippedByRule.problem(message, "nothing to do, if that is meant"));
            return None;
        };
        if let Err(cause) = names::queue(queue) {
            verdict.flag(Code::NoMapping.problem(
                cause,
                "map that label value, or that queue of Volcano's, to a queue with a rule or --queuemapping",
            ));
            return None;
        }
        Some(queue)
    }

    pub fn route(&self, uid: &str) -> Option<&Route> {
        self.routes.as_ref()?.get(uid)
    }

    /// Where a move is to take the pod: into the queue `to`, or else where the mapping or the plan says.
    pub fn destination(&self, scheduler: &dyn Judge, pod: &Pod, to: Option<&str>) -> Destination {
        let mut judged = Judged { pod: Listed::of(pod), verdict: Verdict::allowing(self.allow), ..Judged::default() };
        let own = self.queue(pod, scheduler.group_queue(&pod.metadata), &mut judged);
        let queue = judged.verdict.pass().map(|()| to.or(own).unwrap_or_default().into());
        Destination { queue, rule: judged.rule, allowed: judged.verdict.allowed }
    }

    /// The verdict on one pod alone; `None` if it is out of scope.
    pub fn resolve(&self, scheduler: &dyn Judge, pod: &Pod, raw: &str) -> serde_json::Result<Option<Judged>> {
        match &self.routes {
            None => self.judge(scheduler, pod, raw),
            Some(routes) if routes.contains_key(&*pod.metadata.uid) => {
                let mut pod: Pod = serde_json::from_str(raw)?;
                scheduler.unqueue(&mut pod.metadata);
                self.judge(scheduler, &pod, raw)
            }
            Some(_) => Ok(None),
        }
    }

    fn judge(&self, scheduler: &dyn Judge, pod: &Pod, raw: &str) -> serde_json::Result<Option<Judged>> {
        if pod.finished() || !self.selects(&pod.metadata) {
            return Ok(None);
        }
        let mut judged =
            Judged { pod: scheduler.list(pod, raw)?, verdict: Verdict::allowing(self.allow), ..Judged::default() };
        let queue = self.queue(pod, scheduler.group_queue(&pod.metadata), &mut judged);
        judged.verdict.flag_each(skips(pod));
        if judged.pod.is_opted_out && !judged.pod.armed && self.heeds_opt_outs() {
            judged.verdict.insist(opt_out::skip_pod());
        }
        if queue.is_some() {
            judged.verdict.flag_each(self.adopters.refusal(&pod.metadata, &scheduler.options().add_labels));
            judged.verdict.flag_each(trust::refusal(&pod.metadata, scheduler.target()));
        }
        scheduler.judge(pod, queue, &mut judged);
        if judged.placement.is_none() {
            // So that a pod which is in another queue already is seen to be so.
            judged.placement = queue.map(|queue| Placement { queue: queue.into(), ..Placement::default() }.into());
        }
        judged.take_fingerprint();
        Ok(Some(judged))
    }

    /// Why the pod no longer gets the verdict that has this fingerprint.
    pub fn recheck(
        &self,
        scheduler: &dyn Judge,
        pod: &Pod,
        raw: &str,
        fingerprint: u64,
    ) -> serde_json::Result<Option<Problem>> {
        if pod.finished() || pod.metadata.terminating() {
            return Ok(Some(Problem::pod_gone()));
        }
        Ok(match self.resolve(scheduler, pod, raw)? {
            Some(now) if now.fingerprint == fingerprint => None,
            Some(now) => Some(now.verdict.pass().err().unwrap_or_else(changed_since_check)),
            None => Some(changed_since_check()),
        })
    }

    /// Adds all that depends on more than one pod. `others` are the gangs' pods, in scope or not.
    pub fn settle(
        &self,
        scheduler: &dyn Scheduler,
        mut pods: Vec<Judged>,
        others: &[Sighting],
        owners: &Owners,
        namespaces: &[String],
    ) -> Result<Settled> {
        pods.sort_unstable_by(|a, b| a.pod.id().cmp(&b.pod.id()));
        let mut findings = self.findings(&pods, namespaces);
        findings.extend(scheduler.beyond_nodes().into_iter().filter(|finding| !self.allow.has(finding.problem.code)));
        let opt_outs = OptOuts::new(&self.opted_out, owners);
        if self.heeds_opt_outs() {
            opt_outs.skip(&mut pods);
        }
        let mut units = scheduler.fold(&mut pods, others, owners);
        let has_begun = |pod: &Listed| scheduler.has_begun(pod, owners);
        opt_outs.expose(&mut pods, has_begun);
        let mut pool = Pool::default();
        for judged in &mut pods {
            if judged.importable() {
                judged.verdict.flag_each(disowning(&judged.pod, owners, &scheduler.options().add_labels));
            }
            if let Some(plan) = self.plan.as_ref().filter(|_| judged.importable()) {
                judged.verdict.flag_each(plan.departure(judged));
            }
            judged.share(&mut pool);
        }
        keep_importable(&mut units, &mut pods);
        if let Some(limit) = self.limit {
            limit::apply(limit, &units, &mut pods, has_begun)?;
            keep_importable(&mut units, &mut pods);
        }
        let quota = scheduler.weigh(&mut pods, &units);
        keep_importable(&mut units, &mut pods);
        let conflicts = scheduler.quota_conflicts(namespaces, &pods, &units);
        findings.extend(conflicts.into_iter().filter(|finding| !self.allow.has(finding.problem.code)));

        let into_row = |judged| {
            let mut row = Row::of_judged(judged, owners);
            pool.owners.share(&mut row.owner);
            row
        };
        let mut rows: Vec<Row> = pods.into_iter().map(into_row).collect();
        let mut hand_overs = scheduler.hand_overs(&rows, &units, owners);
        opt_outs.hold(&mut hand_overs, &rows);
        self.limit.iter().for_each(|&limit| limit::hold(limit, &mut hand_overs, &rows));
        self.focus.iter().for_each(|focus| focus.hold(&mut hand_overs));
        if let Some(plan) = &self.plan {
            plan.hold(&mut hand_overs);
            rows.extend(plan.gone(&rows, namespaces));
        }
        Ok(Settled { rows, units, hand_overs, quota, findings })
    }

    fn findings(&self, pods: &[Judged], namespaces: &[String]) -> Vec<Finding> {
        let mut problems = Vec::new();
        if pods.is_empty() {
            let matching = if self.selector.is_empty() {
                String::new()
            } else {
                format!(" matches the selector {}", self.selector)
            };
            let place = if namespaces.is_empty() { "any namespace".into() } else { some_of(namespaces, 5) };
            let message = match &self.focus {
                Some(focus) if self.selector.is_empty() => format!("nothing of {} runs", focus.title),
                Some(focus) => format!("nothing that runs of {}{matching}", focus.title),
                None => format!("no running pod in {place}{matching}"),
            };
            problems.push(Code::NothingInScope.waivable(message, "check the spelling of the label and the namespaces"));
        } else if let Some(mapping) = self.mapping.as_ref().filter(|_| self.focus.is_none()) {
            let used: BTreeSet<u32> = pods.iter().filter_map(|judged| judged.rule).collect();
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

fn unmapped(mapping: &Mapping, pod: &Meta) -> Problem {
    let message = match mapping.label.as_ref().and_then(|key| pod.labels.get_key_value(key)) {
        Some((key, value)) => format!("no queue is mapped for {key}={value}"),
        None => format!("no rule matches these pods of namespace {}", pod.namespace),
    };
    Code::NoMapping.problem(message, "map them to a queue, or end a mapping file with \"- skip: true\"")
}

/// Why no scheduler would have the pod.
fn skips(pod: &Pod) -> impl Iterator<Item = Problem> {
    let unscheduled = || Code::NotScheduled.waivable("the pod is not on a node yet", "import it once it runs");
    let skips = [
        pod.metadata.terminating().then(Problem::terminating),
        pod.is_mirror().then(Problem::mirror_pod),
        pod.is_daemon().then(Problem::daemon_set_pod),
        pod.spec.node_name.is_empty().then(unscheduled),
    ];
    skips.into_iter().flatten()
}

/// Drops each unit of which a pod is kept out, and keeps its other pods out for the same reason.
fn keep_importable(units: &mut Vec<Unit>, pods: &mut [Judged]) {
    units.retain(|unit| {
        let is_importable = unit.importable(pods);
        if !is_importable {
            spread(&unit.rows(), pods);
        }
        is_importable
    });
}
