//! Works out what each queue inherits from the ResourceQuotas of its namespaces, and says what a queue cannot take over.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::queue_name;
use super::sample::{Sample, Schedule};
use crate::k8s::names;
use crate::k8s::pod::Pod;
use crate::k8s::quantity::{add_to, spell};
use crate::k8s::resource_quota::{Cover, Limit, ResourceQuota, Subject};
use crate::mapping::Mapping;
use crate::scheduler::Scheduler;
use crate::scheduler::allot::{apportion, with_headroom};
use crate::scheduler::grant::{Grant, Inheritance};
use crate::scheduler::ties::GroupQueue;
use crate::text::some_of;

const AFTERWARDS: [&str; 2] = [
    "Leave the ResourceQuotas in place until all work is imported and handed over, since Kueue limits only what is queued.",
    "Then `importer verify` prints the command that takes out each limit which is in Kueue's way.",
];

/// What is drafted from.
pub struct Estate<'a> {
    pub scheduler: &'a dyn Scheduler,
    /// The user's. One that is drafted knows only of namespaces that have pods.
    pub mapping: Option<&'a Mapping>,
    pub namespaces: &'a [String],
    pub samples: &'a [Sample],
    pub schedules: &'a [Schedule],
    /// In percent, for the pods that no limit holds.
    pub headroom: u32,
}

/// All that limits one of a queue's resources in one namespace.
struct Ceiling<'a> {
    parts: Vec<Limit<'a>>,
    /// Whether every pod is held to one of them.
    is_whole: bool,
}

/// One namespace.
#[derive(Default)]
struct Team<'a> {
    pods: Vec<&'a Sample>,
    queues: BTreeSet<String>,
    /// By resource.
    ceilings: BTreeMap<String, Ceiling<'a>>,
}

/// What a pod that is on a node takes.
fn taken(pod: &Sample, resource: &str) -> i64 {
    match resource {
        _ if pod.seen.pod.node.is_empty() => 0,
        "pods" => 1,
        _ => pod.work().asks().find(|line| line.resource == resource).map_or(0, |line| line.amount),
    }
}

/// What those of the pods take that go to this queue, or to none.
fn taken_in(pods: &[&Sample], queue: Option<&str>, resource: &str) -> i64 {
    let its_own = pods.iter().filter(|pod| pod.queue.as_deref().filter(|_| pod.is_work()) == queue);
    its_own.fold(0, |sum, pod| sum.saturating_add(taken(pod, resource)))
}

impl Team<'_> {
    /// What each of its queues gets of a resource.
    fn divide(&self, resource: &str, headroom: u32) -> BTreeMap<&str, i64> {
        let (mut given, mut unheld) = (BTreeMap::new(), self.pods.clone());
        let running =
            |pods: &[&Sample]| Vec::from_iter(self.queues.iter().map(|queue| taken_in(pods, Some(queue), resource)));
        let ceiling = self.ceilings.get(resource);
        for limit in ceiling.iter().flat_map(|ceiling| &ceiling.parts) {
            let held: Vec<&Sample>;
            (held, unheld) = unheld.into_iter().partition(|pod| limit.quota.may_count(&pod.priority_class));
            // Pods that stay outside the queues go on taking their part.
            let left = limit.hard.saturating_sub(taken_in(&held, None, resource)).max(0);
            let weights = Some(running(&held)).filter(|weights| weights.iter().any(|&weight| weight > 0));
            let parts = apportion(resource, left, &weights.unwrap_or_else(|| running(&self.pods)));
            for (queue, part) in self.queues.iter().zip(parts) {
                add_to(&mut given, queue.as_str(), part);
            }
        }
        if !ceiling.is_some_and(|ceiling| ceiling.is_whole) {
            for ((queue, unheld), all) in self.queues.iter().zip(running(&unheld)).zip(running(&self.pods)) {
                let part = given.entry(queue.as_str()).or_default();
                *part = part.saturating_add(with_headroom(resource, unheld, headroom));
                *part = with_headroom(resource, all, headroom).max(*part);
            }
        }
        given
    }

    /// What a queue's comment says of this namespace.
    fn account(&self, namespace: &str, parts: Vec<String>, headroom: u32) -> String {
        if self.ceilings.is_empty() {
            return format!("Namespace {namespace} has no limits, so it adds what its pods request, plus {headroom}%.");
        }
        let limits = self.ceilings.values().flat_map(|ceiling| &ceiling.parts);
        let names: BTreeSet<&str> = limits.map(|limit| limit.quota.metadata.name.as_str()).collect();
        let mut line =
            format!("From ResourceQuota {} of namespace {namespace}: {}.", some_of(names, 4), parts.join(", "));
        if self.ceilings.keys().any(|resource| taken_in(&self.pods, None, resource) > 0) {
            line += " That leaves out what its pods outside the queues take.";
        }
        if self.queues.len() > 1 {
            line += &format!(" Queues {} divide the limits by what runs in each.", some_of(&self.queues, 4));
        }
        line
    }
}

fn ceilings<'a>(scheduler: &dyn Scheduler, quotas: &[&'a ResourceQuota]) -> BTreeMap<String, Ceiling<'a>> {
    let mut found = BTreeMap::<String, (Vec<String>, BTreeMap<Option<String>, Vec<Limit>>)>::new();
    for limit in quotas.iter().flat_map(|quota| quota.limits()) {
        if let Some(equivalent) = scheduler.equivalent(limit.subject) {
            let (_, by_class) = found.entry(equivalent.resource).or_insert((equivalent.classes, BTreeMap::new()));
            by_class.entry(equivalent.class).or_default().push(limit);
        }
    }
    let mut ceilings = BTreeMap::new();
    for (resource, (classes, by_class)) in found {
        // Classes of devices that are charged as one resource add up.
        let is_whole = classes.into_iter().all(|class| by_class.contains_key(&Some(class)));
        let mut ceiling = Ceiling { parts: Vec::new(), is_whole };
        for cover in by_class.into_values().map(Cover::of) {
            ceiling.is_whole &= cover.is_whole;
            ceiling.parts.extend(cover.parts);
        }
        ceilings.insert(resource, ceiling);
    }
    ceilings
}

/// What of a quota no queue can take over.
fn remarks(scheduler: &dyn Scheduler, quota: &ResourceQuota) -> Vec<String> {
    let (mut notes, title) = (Vec::new(), quota.title());
    let (mut loose, mut others, mut is_drafted) = (Vec::new(), Vec::new(), false);
    for limit in quota.limits() {
        let has_equivalent = scheduler.equivalent(limit.subject).is_some();
        is_drafted |= has_equivalent;
        match limit.subject {
            Subject::Nothing(resource) => notes.push(format!(
                "Not decided: {} in {title} limits nothing, since Kubernetes counts only requests.{resource}. It is not drafted.",
                limit.key
            )),
            _ if !has_equivalent => others.push(limit.key),
            Subject::Limits(_) | Subject::PodObjects => loose.push(limit.key),
            _ => {}
        }
    }
    if !loose.is_empty() {
        notes.push(format!(
            "No equivalent: {} in {title}. Kueue counts only the requests of pods that run, so those are held to it instead.",
            loose.join(", ")
        ));
    }
    if !others.is_empty() {
        notes.push(format!("No equivalent: {} in {title}. Keep it for that.", others.join(", ")));
    }
    if quota.is_scoped() && is_drafted {
        notes.push(format!(
            "No equivalent: the scope {} of {title}. All work in a queue shares its quota.",
            quota.scope()
        ));
    }
    notes
}

impl<'a> Estate<'a> {
    /// Where work would go in a namespace that has none now. `None` if the mapping skips it.
    fn idle_queue(&self, namespace: &str) -> Result<Option<String>> {
        let pod: Pod = serde_json::from_str(&json!({"metadata": {"namespace": namespace}}).to_string())?;
        Ok(match self.mapping.and_then(|mapping| mapping.first_match(&pod, GroupQueue::None)) {
            Some(matched) => matched.queue.and_then(|queue| names::queue(queue).ok()),
            None => Some(queue_name(self.scheduler, namespace, namespace)),
        })
    }

    fn teams(&self, notes: &mut Vec<String>) -> Result<BTreeMap<&'a str, Team<'a>>> {
        let (mut teams, mut busy) = (BTreeMap::<&str, Team>::new(), BTreeSet::new());
        for pod in self.samples.iter().chain(self.schedules.iter().map(|schedule| &schedule.sample)) {
            let team = teams.entry(&pod.seen.pod.namespace).or_default();
            team.pods.push(pod);
            if pod.is_work() {
                team.queues.extend(pod.queue.clone());
                busy.insert(&*pod.seen.pod.namespace);
            }
        }
        let mut found = 0;
        for namespace in self.namespaces {
            let quotas = self.scheduler.resource_quotas(namespace);
            let quotas = quotas.context(
                "--from resourcequota needs the right to list resourcequotas in every namespace in scope; ask for it",
            )?;
            found += quotas.len();
            notes.extend(quotas.iter().flat_map(|quota| remarks(self.scheduler, quota)));
            let team = teams.entry(namespace).or_default();
            team.ceilings = ceilings(self.scheduler, &quotas);
            if team.ceilings.is_empty() {
                continue;
            }
            if !busy.contains(namespace.as_str()) {
                team.queues.extend(self.idle_queue(namespace)?);
            }
            if team.queues.is_empty() {
                notes.push(format!(
                    "The mapping sends nothing in namespace {namespace} to a queue, so keep its limits."
                ));
            }
            let partial = Vec::from_iter(team.ceilings.iter().filter(|(_, ceiling)| !ceiling.is_whole));
            if !partial.is_empty() && !team.queues.is_empty() {
                notes.push(format!(
                    "Not decided: in namespace {namespace}, only some pods have a limit on {}. The others get what they request, plus {}%.",
                    some_of(partial.into_iter().map(|(resource, _)| resource), 6),
                    self.headroom
                ));
            }
        }
        ensure!(
            found > 0,
            "there is no ResourceQuota in {}; name other namespaces with -n or -A, add the quotas to the files, or leave --from out",
            if self.namespaces.is_empty() {
                "the files".into()
            } else {
                format!("namespace {}", some_of(self.namespaces, 5))
            }
        );
        Ok(teams)
    }

    pub fn inheritance(&self) -> Result<Inheritance> {
        let mut notes = Vec::from(AFTERWARDS.map(String::from));
        let teams = self.teams(&mut notes)?;
        let mut by_queue = BTreeMap::<&String, Vec<(&str, &Team)>>::new();
        for (namespace, team) in &teams {
            for queue in &team.queues {
                if !self.scheduler.has_queue(namespace, queue) {
                    by_queue.entry(queue).or_default().push((namespace, team));
                } else if !team.ceilings.is_empty() {
                    notes.push(format!(
                        "LocalQueue {namespace}/{queue} exists already, and its quota is left as it is."
                    ));
                }
            }
        }
        let mut grants = BTreeMap::new();
        for (queue, teams) in by_queue {
            let limited: BTreeSet<&String> = teams.iter().flat_map(|(_, team)| team.ceilings.keys()).collect();
            let mut grant = Grant::default();
            for (namespace, team) in teams {
                let mut parts = Vec::new();
                for &resource in &limited {
                    let part = team.divide(resource, self.headroom).get(queue.as_str()).copied().unwrap_or(0);
                    add_to(&mut grant.amounts, resource.clone(), part);
                    parts.extend(team.ceilings.get(resource).map(|_| format!("{} {resource}", spell(resource, part))));
                }
                grant.namespaces.insert(namespace.into());
                grant.comment.push(team.account(namespace, parts, self.headroom));
            }
            grants.extend((!limited.is_empty()).then(|| (queue.clone(), grant)));
        }
        Ok(Inheritance { grants, notes })
    }
}
