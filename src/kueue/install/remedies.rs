//! What an administrator can do when one of Kueue's own webhooks stands in the way. The importer never edits one itself.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::parts::{Install, guards};
use crate::k8s::object::OwnerRef;
use crate::k8s::resource::group_of;
use crate::kueue::owners::kinds;
use crate::text::{shell, some_of};
use crate::verdict::problem::{Code, Finding, Problem};

const EXEMPTION: &str = "pod-importer";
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

fn patch_command(configuration: &str, hooks: &[String], condition: &Value) -> String {
    let hooks: Vec<_> = hooks.iter().map(|name| json!({"name": name, "matchConditions": [condition]})).collect();
    let patch = json!({"webhooks": hooks}).to_string();
    format!("kubectl patch validatingwebhookconfiguration {} -p {}", shell(configuration), shell(&patch))
}

/// The webhooks of the kinds that the first release imported, and whose integrations an import can do without.
fn is_basic(guard: &str) -> bool {
    guard == "vpod.kb.io" || kinds::ALL.iter().any(|kind| kind.is_of_first_release() && kind.webhook() == guard)
}

/// An operator puts back an edited webhook or ConfigMap, so the change has to be made in its own object.
fn through_operator(operator: &OwnerRef, refusing: &str, message: String) -> Problem {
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
    let comments = [comment].into_iter().chain((!is_basic(refusing)).then_some(for_owners)).map(String::from);
    let object = format!("{}.{group}/{}", operator.kind.to_lowercase(), operator.name);
    let hint = format!(
        "an operator manages Kueue and would revert an exemption, so turn the integration off in {operator} until the import is done"
    );
    Code::WebhookRefuses
        .problem(message, hint)
        .with_remedies(comments.chain([format!("kubectl edit {}", shell(&object))]))
}

impl Install {
    /// Exemptions that an import needed, and that nothing needs afterwards.
    pub fn exemptions(&self) -> Vec<Finding> {
        let mut exempting = BTreeMap::<(&str, &str), Vec<String>>::new();
        for (configuration, hook) in self.webhooks().filter(|(_, hook)| guards().any(|guard| guard == hook.name)) {
            for condition in &hook.match_conditions {
                if condition.name == EXEMPTION || condition.expression.contains("importer") {
                    exempting.entry((configuration, &condition.name)).or_default().push(hook.name.clone());
                }
            }
        }
        let mut findings = Vec::new();
        for ((configuration, condition), hooks) in exempting {
            let removal = json!({"name": condition, "$patch": "delete"});
            let problem = Code::ExemptionLeft.problem(
                format!("the importer's user is still exempt from Kueue's {}", some_of(&hooks, 4)),
                "remove the exemption once you no longer need to import or undo",
            );
            findings.push(Finding {
                problem: problem.with_remedies([patch_command(configuration, &hooks, &removal)]),
                object: Some(format!("ValidatingWebhookConfiguration/{configuration}")),
            });
        }
        findings
    }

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
            return Some(through_operator(operator, &refusing, message));
        }
        let is_present = |guard: &String| *guard == refusing || self.webhooks().any(|(_, hook)| hook.name == *guard);
        let guards =
            Vec::from_iter(guards().filter(is_present).filter(|guard| is_basic(guard) || !is_basic(&refusing)));
        let condition =
            json!({"name": EXEMPTION, "expression": format!("request.userInfo.username != {}", json!(user))});
        let usual = self.name_of("validating-webhook-configuration");
        let exemption = patch_command(self.configuration('v').unwrap_or(&usual), &guards, &condition);
        if !is_basic(&refusing) {
            let hint = "have an administrator exempt your user from Kueue's webhooks until the import is done";
            let comment = "# `importer verify` prints the commands that remove this again:".into();
            return Some(Code::WebhookRefuses.problem(message, hint).with_remedies([comment, exemption]));
        }
        let hint = "have an administrator exempt your user from that webhook, or turn its integration off, until the import is done";
        Some(Code::WebhookRefuses.problem(message, hint).with_remedies([
            "# Either exempt your user; `importer verify` prints the command that removes this again:".into(),
            exemption,
            "# or take pod, deployment, statefulset, leaderworkerset and, for --jobs, batch/job out of integrations.frameworks:".into(),
            self.kubectl("edit", "configmap", "manager-config"),
            format!("importer verify -A && {}", self.kubectl("rollout restart", "deployment", "controller-manager")),
        ]))
    }
}
