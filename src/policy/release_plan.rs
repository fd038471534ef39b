//! A reviewed report from `release -o json`, which `release --plan` is held to. This is a stored format.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow, ensure};
use serde::Deserialize;

use crate::handover::proposal::{Proposal, State};
use crate::k8s::cluster_name::ClusterName;
use crate::k8s::names;
use crate::verdict::problem::{Allowed, Code, Codes, Problem};
use crate::verdict::row::Outcome;
use crate::verdict::sighting::Sighting;

const NEW_PLAN: &str = "make a new plan with `importer release --dry-run -o json`, and have it reviewed";

/// What says whether the rest can be read.
#[derive(Deserialize)]
struct Head {
    version: u32,
    command: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Document {
    cluster: ClusterName,
    hand_overs: Vec<Entry>,
    #[serde(default)]
    leftovers: Vec<String>,
    pods: Vec<Entry>,
}

/// A pod, which has an outcome, or an owner, which has a state.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    namespace: String,
    uid: String,
    outcome: Option<Outcome>,
    state: Option<State>,
    local_queue: Option<String>,
    allowed: Vec<String>,
}

impl Entry {
    /// The report of a run that was cut short serves as a plan too.
    fn is_planned(&self) -> bool {
        matches!(self.outcome, Some(Outcome::Undoable | Outcome::Undone))
            || matches!(self.state, Some(State::Planned | State::Done))
    }

    /// What the reviewer saw allowed stays allowed.
    fn allowed(&self) -> Codes {
        self.allowed.iter().filter_map(|name| name.parse::<Allowed>().ok()).map(|allowed| allowed.0).collect()
    }

    /// Work that is half-way out names no queue any more.
    fn is_in(&self, queue: Option<&str>) -> bool {
        queue.is_none_or(|queue| queue.is_empty() || self.local_queue.as_deref().is_none_or(|own| own == queue))
    }
}

pub struct ReleasePlan {
    pub cluster: ClusterName,
    /// The pods and the owners that it would release, by UID.
    entries: BTreeMap<String, Entry>,
    /// What it would remove that has no running pod, as "Kind namespace/name".
    leftovers: BTreeSet<String>,
}

fn namespace_in(title: &str) -> &str {
    title.split([' ', '/']).nth(1).unwrap_or_default()
}

impl ReleasePlan {
    pub fn read(json: &str) -> Result<Self> {
        let Head { version, command } = serde_json::from_str(json)?;
        ensure!(command == "release", "it is the report of another command");
        ensure!(matches!(version, 1 | 2), "it has version {version}, which only a later release reads");
        let Document { cluster, hand_overs, leftovers, pods } = serde_json::from_str(json)?;
        let planned = pods.into_iter().chain(hand_overs).filter(Entry::is_planned);
        let entries = planned.map(|entry| (entry.uid.clone(), entry)).collect();
        let plan = Self { cluster, entries, leftovers: leftovers.into_iter().collect() };
        for namespace in plan.namespaces() {
            names::namespace(&namespace).map_err(|cause| anyhow!("in one of its entries, {cause}"))?;
        }
        Ok(plan)
    }

    pub fn namespaces(&self) -> Vec<String> {
        let of_entries = self.entries.values().map(|entry| &*entry.namespace);
        let all: BTreeSet<&str> = of_entries.chain(self.leftovers.iter().map(|title| namespace_in(title))).collect();
        all.into_iter().map(String::from).collect()
    }

    /// The codes that are allowed for a unit with these pods, or why it may not be released. A unit leaves whole, so each of its
    /// running pods has to have been reviewed.
    pub fn permit(&self, title: &str, pods: &[&Sighting], queue: Option<&str>) -> Result<Codes, Problem> {
        let entries = Vec::from_iter(pods.iter().filter_map(|seen| self.entries.get(&*seen.pod.uid)));
        let is_new = |seen: &&Sighting| !seen.finished() && !self.entries.contains_key(&*seen.pod.uid);
        let has_new = pods.iter().any(is_new);
        if entries.is_empty() && (has_new || !self.leftovers.contains(title)) {
            Err(Code::NotInPlan.problem("the plan does not release it", NEW_PLAN))
        } else if has_new {
            Err(Code::PlanChanged.problem(format!("{title} has pods that the plan does not release"), NEW_PLAN))
        } else if !entries.iter().all(|entry| entry.is_in(queue)) {
            Err(Code::PlanChanged.problem("the pod is in another queue than the plan shows", NEW_PLAN))
        } else {
            Ok(entries.iter().fold(Codes::default(), |all, entry| all.union(entry.allowed())))
        }
    }

    /// Lets an owner be changed only if that was reviewed.
    pub fn hold(&self, proposal: &mut Proposal) {
        match self.entries.get(&proposal.hand_over.uid) {
            Some(entry) if entry.is_in(Some(&proposal.hand_over.queue)) => proposal.allow(entry.allowed()),
            Some(_) => proposal
                .verdict
                .insist(Code::PlanChanged.problem("the owner names another queue than the plan shows", NEW_PLAN)),
            None => proposal.verdict.insist(Code::NotInPlan.problem("the plan does not release it", NEW_PLAN)),
        }
    }
}
