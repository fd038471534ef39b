//! How Kueue is installed: its webhooks, its Deployment and its leader's Lease, and what they tell of where it runs.

use k8s_openapi::api::admissionregistration::v1::ServiceReference;
use k8s_openapi::api::coordination::v1::LeaseSpec;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::behaviour::Gates;
use crate::k8s::object::{Meta, Object, OwnerRef};
use crate::k8s::webhook::{Webhook, Webhooks};
use crate::kueue::keys::GROUP;
use crate::kueue::owners::kinds;
use crate::kueue::owners::serving::kinds as serving_kinds;
use crate::scheduler::release::Release;

/// The name of the leader's Lease, unless the configuration gives another.
pub const LEASE: &str = "c1f6bfd2.kueue.x-k8s.io";
pub const POD_GUARD: &str = "vpod.kb.io";
const GATES_FLAG: &str = "--feature-gates";

/// The webhooks that forbid adding a queue's name to running work.
pub fn guards() -> impl Iterator<Item = String> {
    let of_owners = kinds::ALL.iter().map(|kind| kind.webhook());
    [POD_GUARD.into()]
        .into_iter()
        .chain(of_owners)
        .chain(serving_kinds::ALL.iter().map(|kind| kind.webhook()))
        .chain(["vdeployment.kb.io".into()])
}

fn guards_workloads(hook: &Webhook) -> bool {
    hook.names(GROUP, "workloads")
}

/// Only the fields that are read, so that no error can quote an env value.
pub type Deployment = Object<DeploymentSpec, DeploymentStatus>;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct DeploymentSpec {
    replicas: Option<u32>,
    template: ManagerTemplate,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct ManagerTemplate {
    spec: ManagerPod,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct ManagerPod {
    containers: Vec<Container>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    image: String,
    command: Vec<String>,
    args: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeploymentStatus {
    replicas: u32,
    ready_replicas: u32,
    terminating_replicas: u32,
}

/// What the Deployment of Kueue's controller says.
#[derive(Debug)]
pub struct Manager {
    pub meta: Meta,
    pub release: Option<Release>,
    pub gates: Gates,
    /// Whether it asks for a pod, or still has one.
    pub has_pods: bool,
    pub ready: bool,
}

/// The gates on a command line, in any spelling that Go's flag parser takes.
fn gates_in<'a>(words: impl IntoIterator<Item = &'a str>) -> Gates {
    let (mut gates, mut words) = (Gates::new(), words.into_iter());
    while let Some(word) = words.next() {
        let list = match word.trim_start_matches('-').strip_prefix(GATES_FLAG.trim_start_matches('-')) {
            Some("") => words.next(),
            rest => rest.and_then(|rest| rest.strip_prefix('=')),
        };
        for (name, value) in list.unwrap_or_default().split(',').filter_map(|gate| gate.split_once('=')) {
            gates.insert(name.trim().into(), value.trim().starts_with(['t', 'T', '1']));
        }
    }
    gates
}

/// The same gates as one flag, if there are any.
pub fn gates_flag<'a>(words: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let gates: Vec<String> = gates_in(words).iter().map(|(name, on)| format!("{name}={on}")).collect();
    (!gates.is_empty()).then(|| format!("{GATES_FLAG}={}", gates.join(",")))
}

impl Manager {
    pub fn of(Deployment { metadata, spec, status }: Deployment) -> Option<Self> {
        let container = spec.template.spec.containers.iter().find(|container| container.name == "manager")?;
        Some(Self {
            meta: metadata,
            release: Release::of_image(&container.image),
            gates: gates_in(container.command.iter().chain(&container.args).map(String::as_str)),
            has_pods: spec.replicas.unwrap_or(1) > 0 || status.replicas > 0 || status.terminating_replicas > 0,
            ready: status.ready_replicas > 0,
        })
    }
}

pub type Lease = Object<LeaseSpec>;

impl Lease {
    pub fn holder(&self) -> &str {
        self.spec.holder_identity.as_deref().unwrap_or_default()
    }

    pub fn renewed(&self) -> Option<Timestamp> {
        self.spec.renew_time.as_ref().map(|time| time.0)
    }

    /// `None` in a snapshot, which keeps no times.
    pub fn is_held(&self, now: Timestamp) -> Option<bool> {
        if self.holder().is_empty() {
            return Some(false);
        }
        let lasts = SignedDuration::from_secs(self.spec.lease_duration_seconds.unwrap_or(0).into());
        Some(now.duration_since(self.renewed()?) <= lasts)
    }
}

#[derive(Debug, Default)]
pub struct Install {
    configurations: Vec<Webhooks>,
    pub manager: Option<Manager>,
    pub lease: Option<Lease>,
}

impl Install {
    /// Keeps a webhook configuration if it is Kueue's, and says whether it was.
    pub fn add_webhooks(&mut self, configuration: Webhooks) -> bool {
        // Any operator may call a webhook vpod.kb.io, so the name alone is not enough.
        let named = configuration.metadata.name.contains("kueue");
        let is_kueues = |hook: &Webhook| guards_workloads(hook) || (named && guards().any(|guard| guard == hook.name));
        let ours = configuration.webhooks.iter().any(is_kueues);
        self.configurations.extend(ours.then_some(configuration));
        ours
    }

    /// The same for a Deployment.
    pub fn add_manager(&mut self, deployment: Deployment) -> bool {
        let Meta { name, labels, .. } = &deployment.metadata;
        let labelled = labels.get("app.kubernetes.io/name").is_some_and(|app| app == "kueue");
        let ours = *name == self.name_of("controller-manager") || (labelled && name.ends_with("-controller-manager"));
        let manager = Manager::of(deployment).filter(|_| ours);
        manager.map(|manager| self.manager = Some(manager)).is_some()
    }

    /// Of several Leases, as after a move to another namespace, the one renewed last counts.
    pub fn add_lease(&mut self, lease: Lease) {
        if self.lease.as_ref().is_none_or(|known| known.renewed() <= lease.renewed()) {
            self.lease = Some(lease);
        }
    }

    /// Each of Kueue's webhooks, with the name of its configuration.
    pub fn webhooks(&self) -> impl Iterator<Item = (&str, &Webhook)> {
        self.configurations.iter().flat_map(|c| c.webhooks.iter().map(|hook| (c.metadata.name.as_str(), hook)))
    }

    pub fn registered(&self) -> bool {
        self.webhooks().any(|(_, hook)| guards_workloads(hook))
    }

    fn service(&self) -> Option<&ServiceReference> {
        let hooks = self.webhooks().filter(|(_, hook)| hook.name.ends_with(".kb.io"));
        hooks.filter_map(|(_, hook)| hook.client_config.service.as_ref()).next()
    }

    pub fn namespace(&self) -> &str {
        match (self.service(), &self.lease) {
            (Some(service), _) => &service.namespace,
            (None, Some(lease)) if lease.metadata.name == LEASE => &lease.metadata.namespace,
            _ => "kueue-system",
        }
    }

    /// The name of one of the install's objects. Helm starts them all with the release's name.
    pub fn name_of(&self, part: &str) -> String {
        let of_manager =
            self.manager.as_ref().and_then(|manager| manager.meta.name.strip_suffix("-controller-manager"));
        let of_service = self.service().and_then(|service| service.name.strip_suffix("-webhook-service"));
        format!("{}-{part}", of_manager.or(of_service).unwrap_or("kueue"))
    }

    /// The object through which an operator installed Kueue. It puts back whatever is edited by hand.
    pub fn operator(&self) -> Option<&OwnerRef> {
        let configurations = self.configurations.iter().map(|configuration| &configuration.metadata);
        let installed = configurations.chain(self.manager.iter().map(|manager| &manager.meta));
        installed.flat_map(|meta| &meta.owner_references).next()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gates_are_read_in_every_spelling() {
        let line = [
            "/manager",
            "--feature-gates=A=true, B=False",
            "-v",
            "-feature-gates",
            "C=1,A=f",
            "--feature-gatesque=D=1",
        ];
        assert_eq!(gates_in(line), [("A".into(), false), ("B".into(), false), ("C".into(), true)].into());
    }
}
