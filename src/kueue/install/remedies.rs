//! What an administrator can do when one of Kueue's own webhooks stands in the way. The importer never edits one itself.

use std::collections::BTreeSet;

use super::parts::{Install, POD_GUARD, guards};
use crate::k8s::object::OwnerRef;
use crate::k8s::resource::group_of;
use crate::kueue::owners::kinds;
use crate::scheduler::exemption::Patch;
use crate::text::shell;
use crate::verdict::problem::{Code, Problem};

const NARROWER: &str = "`importer exempt` narrows this to what an import needs, and with --remove prints how to end it";
/// The webhooks that an import or an undo can meet.
const OTHERS: [&str; 2] = ["vworkload.kb.io", "mworkload.kb.io"];

/// Why the API server could not call a webhook.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    /// Something answers, so the controller runs.
    Certificate,
    NoAnswer,
    NoEndpoint,
}

/// The outage of one of Kueue's webhooks that a refusal reports, if it reports one.
pub fn outage(refusal: &str) -> Option<Outage> {
    let says = |words: &[&str]| words.iter().any(|word| refusal.contains(word));
    if !says(&["failed calling webhook"])
        || !guards().chain(OTHERS.map(String::from)).any(|name| refusal.contains(&name))
    {
        None
    } else if says(&["x509", "certificate"]) {
        Some(Outage::Certificate)
    } else if says(&["no endpoints available", "connection refused", "not found"]) {
        Some(Outage::NoEndpoint)
    } else {
        Some(Outage::NoAnswer)
    }
}

/// The webhook of Kueue's that has answered a write with this refusal, and that an exemption would keep from being asked.
pub fn refusing_guard(refusal: &Problem) -> Option<String> {
    let is_answer = refusal.code == Code::WebhookRefuses && outage(&refusal.message).is_none();
    is_answer.then(|| guards().find(|guard| refusal.message.contains(guard))).flatten()
}

/// The webhooks of the kinds that the first release imported, and whose integrations an import can do without.
fn is_basic(guard: &str) -> bool {
    guard == POD_GUARD || kinds::ALL.iter().any(|kind| kind.is_of_first_release() && kind.webhook() == guard)
}

/// An operator puts back an edited webhook or ConfigMap, so the change has to be made in its own object.
pub fn through_operator(operator: &OwnerRef, refusing: &BTreeSet<String>, message: String) -> Problem {
    let group = group_of(&operator.api_version);
    let comment = match group.ends_with("openshift.io") {
        true => {
            "# Take Pod, Deployment, StatefulSet, LeaderWorkerSet and, for --jobs, BatchJob out of spec.config.integrations.frameworks:"
        }
        false => {
            "# Take the pod, deployment, statefulset, leaderworkerset and, for --jobs, batch/job integrations out here:"
        }
    };
    let for_owners = "# Take out that of each kind in --whole too, and pass --allow IntegrationOff:";
    let has_owners = refusing.iter().any(|guard| !is_basic(guard));
    let comments = [comment].into_iter().chain(has_owners.then_some(for_owners)).map(String::from);
    let object = format!("{}.{group}/{}", operator.kind.to_lowercase(), operator.name);
    let hint = format!(
        "an operator manages Kueue and would revert an exemption, so turn the integration off in {operator} until the import is done"
    );
    Code::WebhookRefuses
        .problem(message, hint)
        .with_remedies(comments.chain([format!("kubectl edit {}", shell(&object))]))
}

impl Install {
    /// The configuration of the validating (`v`) or mutating (`m`) webhooks, if it is registered.
    fn configuration(&self, initial: char) -> Option<&str> {
        let mut hooks = self.webhooks();
        hooks.find(|(_, hook)| hook.name.starts_with(initial) && hook.name.ends_with(".kb.io")).map(|(name, _)| name)
    }

    /// `kubectl VERB` for one of the install's objects, such as `deployment` and `controller-manager`.
    fn kubectl(&self, verb: &str, kind: &str, part: &str) -> String {
        format!("kubectl -n {} {verb} {kind} {}", shell(self.namespace()), shell(&self.name_of(part)))
    }

    fn explain_outage(&self, outage: Outage, is_scaled_to_zero: bool) -> Problem {
        let manager = |verb| self.kubectl(verb, "deployment", "controller-manager");
        match outage {
            Outage::Certificate => Code::WebhookRefuses
                .problem(
                    "Kueue's controller is running, but the API server does not trust the certificate of its webhooks",
                    "restore the webhooks' caBundle: Kueue writes it when it starts, unless cert-manager does that for it",
                )
                .with_remedies([format!("importer verify -A && {}", manager("rollout restart"))]),
            _ if is_scaled_to_zero && self.operator().is_none() => {
                let problem = Code::WebhookRefuses.problem(
                    "Kueue's controller is scaled to 0 but its webhooks are registered, so the API server refuses every write",
                    "start the controller, or remove its webhooks until the import is done",
                );
                let mut remedies = vec![
                    "# Either start the controller, once it is seen that it will delete nothing:".into(),
                    format!("importer verify -A && {} --replicas=1", manager("scale")),
                    "# or remove the webhooks, and install Kueue's manifests again after the import:".into(),
                ];
                for (initial, kind) in [('v', "validating"), ('m', "mutating")] {
                    let name = self.configuration(initial).map(shell);
                    remedies.extend(name.map(|name| format!("kubectl delete {kind}webhookconfiguration {name}")));
                }
                problem.with_remedies(remedies)
            }
            Outage::NoEndpoint => Code::WebhookRefuses.problem(
                "Kueue's webhooks have no endpoint, so the API server refuses every write; the controller may be running all the same",
                format!("get the controller ready, and leave its webhooks in place; `{}` shows its state", manager("describe")),
            ),
            Outage::NoAnswer => Code::WebhookRefuses.problem(
                "Kueue's webhooks do not answer the API server, so it refuses every write; the controller may be running all the same",
                format!("check the controller and the network to it, and leave its webhooks in place; `{}` shows its state", manager("describe")),
            ),
        }
    }

    /// Puts a refusal by one of Kueue's webhooks in its own terms.
    pub fn explain(&self, refusal: &Problem, user: &str, is_scaled_to_zero: bool) -> Option<Problem> {
        if let Some(outage) = outage(&refusal.message) {
            return Some(self.explain_outage(outage, is_scaled_to_zero));
        }
        let refusing = guards().find(|guard| refusal.message.contains(guard))?;
        let message =
            format!("Kueue's webhook {refusing} does not let running work change its queue: {}", refusal.message);
        if let Some(operator) = self.operator() {
            return Some(through_operator(operator, &[refusing].into(), message));
        }
        // The run may have other kinds of work, which it has not come to try.
        let likely = guards().filter(|guard| is_basic(guard) || !is_basic(&refusing)).collect();
        let mut patches = self.exempting(user, &likely);
        if !patches.iter().any(|patch| patch.webhooks.contains(&refusing)) {
            patches.push(self.exempting_unseen(user, &refusing));
        }
        let exemption = patches.iter().map(Patch::command);
        if !is_basic(&refusing) {
            let hint = "have an administrator exempt your user from Kueue's webhooks until the import is done";
            let comment = format!("# {NARROWER}:");
            return Some(
                Code::WebhookRefuses.problem(message, hint).with_remedies([comment].into_iter().chain(exemption)),
            );
        }
        let hint = "have an administrator exempt your user from that webhook, or turn its integration off, until the import is done";
        let mut remedies = vec![format!("# Either exempt your user. {NARROWER}:")];
        remedies.extend(exemption);
        remedies.extend([
            "# or take pod, deployment, statefulset, leaderworkerset and, for --jobs, batch/job out of integrations.frameworks:".into(),
            self.kubectl("edit", "configmap", "manager-config"),
            format!("importer verify -A && {}", self.kubectl("rollout restart", "deployment", "controller-manager")),
        ]);
        Some(Code::WebhookRefuses.problem(message, hint).with_remedies(remedies))
    }
}
