//! How Kueue is installed: its webhooks, where it runs and which release it is.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;

use super::keys::GROUP;
use crate::model::object::{Meta, Object};
use crate::model::problem::{Code, Finding, Problem};
use crate::model::text::shell;

/// The webhooks that forbid adding a queue's name to running work.
const GUARDS: [&str; 2] = ["vpod.kb.io", "vjob.kb.io"];
const EXEMPTION: &str = "pod-importer";

#[derive(Debug, Deserialize)]
pub struct Webhooks {
    metadata: Meta,
    #[serde(default)]
    webhooks: Vec<Webhook>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Webhook {
    name: String,
    rules: Vec<Rule>,
    client_config: ClientConfig,
    match_conditions: Vec<MatchCondition>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    api_groups: Vec<String>,
    resources: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct ClientConfig {
    service: Option<Service>,
}

#[derive(Debug, Deserialize)]
struct Service {
    namespace: String,
    name: String,
}

#[derive(Debug, Deserialize)]
struct MatchCondition {
    name: String,
    expression: String,
}

impl Webhook {
    fn guards_workloads(&self) -> bool {
        self.rules
            .iter()
            .any(|rule| rule.api_groups.iter().any(|g| g == GROUP) && rule.resources.iter().any(|r| r == "workloads"))
    }
}

pub type Deployment = Object<DeploymentSpec>;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct DeploymentSpec {
    template: DeploymentTemplate,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct DeploymentTemplate {
    spec: ManagerPod,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct ManagerPod {
    containers: Vec<Manager>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Manager {
    name: String,
    image: String,
    args: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Install {
    configurations: Vec<Webhooks>,
    /// The minor and patch number of a 0.x release, where the manager's image tells them.
    pub release: Option<(u32, u32)>,
    /// Feature gates given on the manager's command line.
    pub gates: BTreeMap<String, bool>,
}

impl Install {
    /// Keeps a webhook configuration if it is Kueue's, and says whether it was.
    pub fn add_webhooks(&mut self, configuration: Webhooks) -> bool {
        let ours =
            configuration.webhooks.iter().any(|hook| hook.guards_workloads() || GUARDS.contains(&hook.name.as_str()));
        self.configurations.extend(ours.then_some(configuration));
        ours
    }

    pub fn add_manager(&mut self, deployment: &Deployment) {
        let containers = &deployment.spec.template.spec.containers;
        let Some(manager) = containers.iter().find(|container| container.name == "manager") else { return };
        let tag = manager.image.split('@').next().and_then(|image| image.rsplit_once(":v0.")?.1.split_once('.'));
        self.release =
            tag.and_then(|(minor, patch)| Some((minor.parse().ok()?, patch.split('-').next()?.parse().ok()?)));
        let gates =
            manager.args.iter().filter_map(|arg| arg.strip_prefix("--feature-gates=")).flat_map(|list| list.split(','));
        self.gates =
            gates.filter_map(|gate| gate.split_once('=')).map(|(name, on)| (name.into(), on == "true")).collect();
    }

    fn webhooks(&self) -> impl Iterator<Item = (&str, &Webhook)> {
        self.configurations.iter().flat_map(|c| c.webhooks.iter().map(|hook| (c.metadata.name.as_str(), hook)))
    }

    pub fn registered(&self) -> bool {
        self.webhooks().any(|(_, hook)| hook.guards_workloads())
    }

    fn service(&self) -> Option<&Service> {
        let hooks = self.webhooks().filter(|(_, hook)| hook.name.ends_with(".kb.io"));
        hooks.filter_map(|(_, hook)| hook.client_config.service.as_ref()).next()
    }

    pub fn namespace(&self) -> &str {
        self.service().map_or("kueue-system", |service| &service.namespace)
    }

    /// The name of one of the install's objects. Helm starts them all with the release's name.
    pub fn name_of(&self, part: &str) -> String {
        let prefix = self.service().and_then(|service| service.name.strip_suffix("-webhook-service"));
        format!("{}-{part}", prefix.unwrap_or("kueue"))
    }

    fn patch_command(configuration: &str, hooks: &[&str], condition: &serde_json::Value) -> String {
        let hooks: Vec<_> = hooks.iter().map(|name| json!({"name": name, "matchConditions": [condition]})).collect();
        let patch = json!({"webhooks": hooks}).to_string();
        format!("kubectl patch validatingwebhookconfiguration {} -p {}", shell(configuration), shell(&patch))
    }

    /// Exemptions that an import needed, and that nothing needs afterwards.
    pub fn exemptions(&self) -> Vec<Finding> {
        let guards = self.webhooks().filter(|(_, hook)| GUARDS.contains(&hook.name.as_str()));
        let conditions = guards.flat_map(|(owner, hook)| hook.match_conditions.iter().map(move |c| (owner, hook, c)));
        conditions
            .filter(|(_, _, condition)| condition.name == EXEMPTION || condition.expression.contains("importer"))
            .map(|(configuration, hook, condition)| Finding {
                problem: Code::ExemptionLeft
                    .problem(
                        format!("Kueue's webhook {} still exempts the importer's user", hook.name),
                        "remove the exemption once you no longer need to import or undo",
                    )
                    .with_remedies([Self::patch_command(
                        configuration,
                        &[&hook.name],
                        &json!({"name": condition.name, "$patch": "delete"}),
                    )]),
                object: Some(format!("ValidatingWebhookConfiguration/{configuration}")),
            })
            .collect()
    }

    /// Puts a refusal by one of Kueue's webhooks in its own terms, with what an administrator can do about it.
    pub fn explain(&self, refusal: &Problem, user: &str) -> Option<Problem> {
        let registered = |prefix: &str| {
            let found =
                self.webhooks().find(|(_, hook)| hook.name.starts_with(prefix) && hook.name.ends_with(".kb.io"));
            found.map(|(configuration, _)| configuration.to_owned())
        };
        let validating = registered("v").unwrap_or_else(|| self.name_of("validating-webhook-configuration"));
        let mutating = registered("m").unwrap_or_else(|| self.name_of("mutating-webhook-configuration"));
        let namespace = shell(self.namespace());
        let edit_config = format!("kubectl -n {namespace} edit configmap {}", shell(&self.name_of("manager-config")));
        let manager = shell(&self.name_of("controller-manager")).into_owned();
        if refusal.message.contains("failed calling webhook") && refusal.message.contains(".kb.io") {
            let problem = Code::WebhookRefuses.problem(
                "Kueue's webhooks are registered, but no controller is running behind them, so the API server refuses every write",
                "start Kueue's controller, or remove its webhooks until the import is done",
            );
            return Some(problem.with_remedies([
                "# Either start the controller, after `importer verify` has shown that it will delete nothing:".into(),
                format!("kubectl -n {namespace} scale deployment {manager} --replicas=1"),
                "# or remove the webhooks, and install Kueue's manifests again after the import:".into(),
                format!("kubectl delete validatingwebhookconfiguration {}", shell(&validating)),
                format!("kubectl delete mutatingwebhookconfiguration {}", shell(&mutating)),
            ]));
        }
        let refusing = GUARDS.iter().find(|guard| refusal.message.contains(**guard))?;
        let present = |guard: &&str| guard == refusing || self.webhooks().any(|(_, hook)| hook.name == *guard);
        let guards: Vec<&str> = GUARDS.into_iter().filter(present).collect();
        let condition =
            json!({"name": EXEMPTION, "expression": format!("request.userInfo.username != {}", json!(user))});
        let problem = Code::WebhookRefuses.problem(
            format!("Kueue's webhook {refusing} does not let a running pod or Job change its queue: {}", refusal.message),
            "have an administrator exempt your user from that webhook, or turn its integration off, until the import is done",
        );
        Some(problem.with_remedies([
            "# Either exempt your user; `importer verify` prints the command that removes this again:".into(),
            Self::patch_command(&validating, &guards, &condition),
            "# or take pod, deployment, statefulset, leaderworkerset and, for --jobs, batch/job out of integrations.frameworks:".into(),
            edit_config,
            format!("kubectl -n {namespace} rollout restart deployment {manager}"),
        ]))
    }
}
