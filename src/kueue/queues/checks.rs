//! Admission checks: whose each is, and whether running work can pass it.
//!
//! An import writes every check as Ready, together with the admission. What follows is up to the check's controller.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::Queues;
use crate::k8s::object::{Condition, Object};
use crate::kueue::api::ClusterQueue;
use crate::kueue::keys::GROUP;
use crate::text::shell;
use crate::verdict::Verdict;
use crate::verdict::placement::Line;
use crate::verdict::problem::{Code, Problem};
use crate::verdict::unit::Admission;

const PROVISIONING: &str = "kueue.x-k8s.io/provisioning-request";
const MULTIKUEUE: &str = "kueue.x-k8s.io/multikueue";
pub const CONFIG_KIND: &str = "ProvisioningRequestConfig";

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CheckSpec {
    controller_name: String,
    parameters: Option<Parameters>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Parameters {
    api_group: String,
    kind: String,
    name: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct CheckStatus {
    conditions: Vec<Condition>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    managed_resources: Vec<String>,
}

impl Config {
    /// Whether Kueue might make a request for work with this charge. It makes none for work that uses no managed
    /// resource, but a charge shows that only of the resources that the queue covers.
    pub fn may_provision<'a>(&self, queue: &ClusterQueue, lines: impl Iterator<Item = &'a Line> + Clone) -> bool {
        let may_use = |name: &String| !queue.covers(name) || lines.clone().any(|line| line.resource == *name);
        self.managed_resources.is_empty() || self.managed_resources.iter().any(may_use)
    }
}

/// Who answers a check.
#[derive(Clone, Copy, Debug)]
pub enum Checker<'a> {
    /// Kueue asks the autoscaler for nodes, unless the check is Ready.
    Provisioning(&'a Config),
    /// The same, but with no config Kueue sets even a Ready check back to Pending, and asks once there is one.
    Unconfigured,
    MultiKueue,
    Other(&'a str),
    /// The AdmissionCheck does not exist, or was not read.
    Unseen,
}

#[derive(Debug, Default)]
pub struct Checks {
    checks: BTreeMap<String, Object<CheckSpec, CheckStatus>>,
    configs: BTreeMap<String, Config>,
}

impl Checks {
    pub fn add(&mut self, check: Object<CheckSpec, CheckStatus>) {
        self.checks.insert(check.metadata.name.clone(), check);
    }

    pub fn add_config(&mut self, config: Object<Config>) {
        self.configs.insert(config.metadata.name, config.spec);
    }

    pub fn checker(&self, name: &str) -> Checker<'_> {
        let Some(Object { spec, .. }) = self.checks.get(name) else { return Checker::Unseen };
        let named = spec.parameters.as_ref().filter(|named| named.api_group == GROUP && named.kind == CONFIG_KIND);
        match spec.controller_name.as_str() {
            PROVISIONING => {
                let config = named.and_then(|named| self.configs.get(&named.name));
                config.map_or(Checker::Unconfigured, Checker::Provisioning)
            }
            MULTIKUEUE => Checker::MultiKueue,
            other => Checker::Other(other),
        }
    }

    fn is_inactive(&self, name: &str) -> bool {
        let mut conditions = self.checks.get(name).into_iter().flat_map(|check| &check.status.conditions);
        conditions.any(|condition| condition.kind == "Active" && condition.status == "False")
    }

    /// What stands against importing running work under this check.
    fn obstacle(&self, queue: &str, name: &str) -> Option<Problem> {
        let (why, hint) = match self.checker(name) {
            Checker::Provisioning(_) if self.is_inactive(name) => {
                ("is inactive".into(), format!("`kubectl describe admissioncheck {}` says what it lacks", shell(name)))
            }
            Checker::Provisioning(_) => return None,
            // No state of the check is safe. Pending has a pod copied to a worker cluster, and a Job rejected.
            // Ready with no copy counts as a lost worker, and that evicts.
            Checker::MultiKueue => {
                return Some(Code::Unsupported.problem(
                    format!("ClusterQueue {queue} runs admission check {name}, by which MultiKueue would evict running work or start a copy in another cluster"),
                    "map these pods to a queue without that check; the two queues can share quota through a cohort",
                ));
            }
            Checker::Unconfigured => (
                format!("has no {CONFIG_KIND} that could be read, so nodes could be provisioned for a running pod"),
                "create the config that it names; or grant the right to list provisioningrequestconfigs; with -f, add them to the files".into(),
            ),
            Checker::Other(controller) => (
                format!("belongs to {controller}, and could evict a running pod or start a copy"),
                "map these pods to a queue without that check".into(),
            ),
            Checker::Unseen => (
                "does not exist or could not be read, and could evict a running pod or start a copy".into(),
                "create it; or grant the right to list admissionchecks; with -f, add them to the files".into(),
            ),
        };
        Some(
            Code::AdmissionChecks
                .waivable(format!("ClusterQueue {queue} runs admission check {name}, which {why}"), hint),
        )
    }

    pub fn flag(&self, queue: &ClusterQueue, lines: &[Line], verdict: &mut Verdict) {
        for name in queue.checks(|flavor| lines.iter().any(|line| line.flavor == flavor)) {
            verdict.flag_each(self.obstacle(&queue.metadata.name, name));
        }
    }
}

/// The checks that an import writes as Ready.
#[derive(Debug, Default)]
pub struct Due<'a> {
    pub names: Vec<&'a str>,
    /// Whether Kueue keeps them all on the Workload.
    pub are_kept: bool,
}

impl Queues {
    /// Releases differ on which checks apply to work with no flavor. It gets them all, and Kueue drops those too many.
    pub fn due_checks(&self, admission: &Admission) -> Due<'_> {
        let Some(queue) = admission.cluster_queue.as_ref().and_then(|name| self.cluster.get(name)) else {
            return Due::default();
        };
        let lines = || admission.sets.iter().flat_map(|set| &set.lines);
        let has_flavor = lines().next().is_some();
        let names = queue.checks(|flavor| !has_flavor || lines().any(|line| line.flavor == flavor));
        Due { names, are_kept: has_flavor }
    }
}
