//! A small cluster as one JSON object, whose keys are `Kind/name`. A case is a merge patch of it.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, from_str, json};

use crate::k8s::object::Bare;
use crate::k8s::owner::{Owner, Owners};
use crate::k8s::resource::{Key, Resource};
use crate::k8s::write::Verb;
use crate::kueue::install::config::Config;
use crate::kueue::install::settings::Settings;
use crate::kueue::{Kueue, Version, keys};
use crate::mapping::Mapping;
use crate::policy::{Policy, Settled};
use crate::scheduler::options::Options;
use crate::scheduler::protocol::{Holder, Observed, Protocol, Step};
use crate::scheduler::writer::{Found, Run, Writer};
use crate::scheduler::{Auditor, Cache};
use crate::verdict::problem::{Code, Codes};
use crate::verdict::row::{Outcome, Row};
use crate::verdict::sighting::Sighting;

const NAMESPACE: &str = "team";

/// A running pod that asks for one CPU, changed by `patch`.
pub fn pod(patch: Value) -> Value {
    let spec = json!({"nodeName": "plain", "containers": [container(json!({"cpu": "1"}))]});
    merged(
        json!({"spec": spec, "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}),
        patch,
    )
}

pub fn container(requests: Value) -> Value {
    json!({"name": "main", "image": "work", "resources": {"requests": requests}})
}

/// The metadata of an object that this one controls.
pub fn owned_by(api_version: &str, kind: &str, name: &str) -> Value {
    let uid = format!("{kind}-{name}");
    json!({"ownerReferences": [{"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": true}]})
}

pub fn merged(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

fn quotas(flavor: &str, gpus: u32) -> Value {
    let resources = json!([{"name": "cpu", "nominalQuota": 8}, {"name": "memory", "nominalQuota": "8Gi"}, {"name": "gpu", "nominalQuota": gpus}]);
    json!({"name": flavor, "resources": resources})
}

/// One importable pod, `p`, and the queue `q` that every pod is mapped to.
fn base() -> Value {
    let group = json!({"coveredResources": ["cpu", "memory", "gpu"], "flavors": [quotas("any", 0), quotas("a100", 4)]});
    json!({
        "Configuration/kueue": {"apiVersion": "config.kueue.x-k8s.io/v1beta2", "integrations": {"frameworks": ["pod", "batch/job", "jobset.x-k8s.io/jobset"]}},
        "Node/plain": {},
        "Node/big": {"metadata": {"labels": {"model": "a100"}}},
        "ResourceFlavor/any": {},
        "ResourceFlavor/a100": {"spec": {"nodeLabels": {"model": "a100"}}},
        "ClusterQueue/main": {"spec": {"namespaceSelector": {}, "resourceGroups": [group]}},
        "LocalQueue/q": {"spec": {"clusterQueue": "main"}},
        "Pod/p": pod(json!({})),
    })
}

fn read_owner(kueue: &Kueue, kind: &Resource, raw: &str) -> Owner {
    Owner::parse(&kind.api_version, raw, kueue.blueprint(kind, raw).unwrap()).unwrap()
}

pub struct Scene(Value);

/// What a command reads before it decides.
struct Loaded {
    kueue: Kueue,
    owners: Owners,
    pods: Vec<String>,
}

impl Loaded {
    fn sightings(&self) -> Vec<Sighting> {
        let sight = |raw: &String| {
            let mut seen = self.kueue.sight(from_str(raw).unwrap(), raw).unwrap();
            seen.selected = true;
            seen
        };
        self.pods.iter().map(sight).collect()
    }
}

impl Scene {
    pub fn with(patch: Value) -> Self {
        Self(base()).then(patch)
    }

    pub fn then(self, patch: Value) -> Self {
        let mut objects = merged(self.0, patch);
        for (key, object) in objects.as_object_mut().unwrap() {
            let (kind, name) = key.split_once('/').unwrap();
            let metadata = json!({"name": name, "namespace": NAMESPACE, "uid": format!("{kind}-{name}")});
            *object = merged(json!({"kind": kind, "metadata": metadata}), object.take());
        }
        Self(objects)
    }

    pub fn get(&self, key: &str) -> &Value {
        &self.0[key]
    }

    /// The one object of this kind, with its key.
    pub fn only(&self, kind: &str) -> (&str, &Value) {
        let found: Vec<_> = self.0.as_object().unwrap().iter().filter(|(_, object)| object["kind"] == kind).collect();
        assert_eq!(found.len(), 1, "{kind}");
        (found[0].0, found[0].1)
    }

    fn load(&self, jobs: bool) -> Loaded {
        let whole = (jobs && !self.all("JobSet").is_empty()).then(|| "jobset".into()).into_iter().collect();
        let options = Options { jobs, whole, kueue_version: "0.19.2".parse().ok(), ..Options::default() };
        let config = Config::parse(&self.get("Configuration/kueue").to_string()).unwrap();
        let mut kueue = Kueue::new(Settings::new(Version::V1beta2, Some(config), options), Timestamp::UNIX_EPOCH);
        let (mut owners, mut pods) = (Owners::default(), Vec::new());
        for object in self.0.as_object().unwrap().values() {
            let (kind, raw) = (object["kind"].as_str().unwrap(), object.to_string());
            if let Some(reference) = from_str::<Bare>(&raw).unwrap().metadata.controller() {
                let kind = Resource::new(&reference.api_version, &reference.kind, "");
                let owner =
                    self.0.get(reference.to_string()).map(|owner| read_owner(&kueue, &kind, &owner.to_string()));
                owners.known.entry(NAMESPACE.into()).or_default().insert(reference.clone(), owner);
            }
            match kind {
                "Pod" => pods.push(raw),
                "Configuration" => {}
                _ => drop(kueue.absorb(kind, &raw).unwrap()),
            }
        }
        Loaded { kueue, owners, pods }
    }

    fn settle(loaded: &Loaded) -> (Policy, Settled) {
        let policy =
            Policy { mapping: Some(Mapping::parse("- toQueue: q", "test", None).unwrap()), ..Policy::default() };
        let resolve = |raw: &String| policy.resolve(&loaded.kueue, &from_str(raw).unwrap(), raw).unwrap();
        let pods = loaded.pods.iter().filter_map(resolve).collect();
        let settled = policy.settle(&loaded.kueue, pods, &loaded.sightings(), &loaded.owners, &[NAMESPACE.into()]);
        (policy, settled.unwrap())
    }

    /// `jobs` stands for `--jobs`, and for `--whole jobset` where the scene has one.
    pub fn check(&self, jobs: bool) -> Settled {
        Self::settle(&self.load(jobs)).1
    }

    pub fn verify(&self) -> Vec<Row> {
        let loaded = self.load(false);
        loaded.kueue.verify(&loaded.sightings(), &loaded.owners, &[NAMESPACE.into()], Codes::default()).0
    }

    /// The scene after an import with those flags.
    pub fn imported(mut self) -> Self {
        let loaded = self.load(true);
        let (policy, Settled { rows, units, .. }) = Self::settle(&loaded);
        assert!(rows.iter().all(Row::importable), "{:?}", told(&rows));
        let recheck = |pod: &_, raw: &_, fingerprint| policy.recheck(&loaded.kueue, pod, raw, fingerprint);
        for unit in &units {
            let (protocol, _) = loaded.kueue.import(Run { id: "run", recheck: &recheck }, unit, &rows);
            self = self.perform(&*protocol, Outcome::Imported);
        }
        self
    }

    /// The scene after `undo`.
    pub fn undone(mut self) -> Self {
        let loaded = self.load(false);
        let mut marked = Vec::new();
        for kind in loaded.kueue.whole_kinds() {
            for raw in self.all(&kind.kind) {
                marked.push((kind.clone(), read_owner(&loaded.kueue, &kind, &raw)));
            }
        }
        let (namespaces, pods) = (&[NAMESPACE.into()], &loaded.sightings());
        for imported in loaded.kueue.imported(&Found { namespaces, pods, owners: &loaded.owners, marked: &marked }) {
            self = self.perform(&*imported.protocol.unwrap(), Outcome::Undone);
        }
        self
    }

    pub fn all(&self, kind: &str) -> Vec<String> {
        self.0.as_object().unwrap().values().filter(|object| object["kind"] == kind).map(Value::to_string).collect()
    }

    /// Makes a protocol's writes where nothing else happens and nothing fails. The simulation covers the rest.
    fn perform(mut self, protocol: &dyn Protocol, expected: Outcome) -> Self {
        let key_of = |key: &Key| format!("{}/{}", key.resource.kind, key.name);
        let mut observed = Observed::default();
        for _ in 0..100 {
            let candidates = self.all(&protocol.subjects().place().resource.kind);
            observed.subjects = candidates.iter().filter_map(|raw| protocol.subject(raw).unwrap()).collect();
            observed.holder =
                self.0.get(key_of(protocol.holder())).map(|found| Holder::parse(found.to_string()).unwrap());
            match protocol.next(&observed, Timestamp::UNIX_EPOCH).unwrap() {
                Step::Write(write) | Step::Try(write) => {
                    observed.touched |= write.key != *protocol.holder();
                    let body = if write.verb == Verb::Delete { Value::Null } else { write.body };
                    self = self.then(json!({key_of(&write.key): body}));
                }
                Step::Barrier(barrier) => observed.passed = Some(barrier),
                Step::GiveUp(problem) => panic!("{problem:?}"),
                Step::End(ending) => {
                    assert_eq!((ending.outcome, ending.problem), (expected, None));
                    return self;
                }
            }
        }
        panic!("the protocol did not end");
    }
}

/// Each distinct verdict among the rows: its outcome and its codes, as in "Failed QueueClosed".
pub fn told(rows: &[Row]) -> String {
    let mut verdicts = BTreeSet::new();
    for row in rows {
        let codes: BTreeSet<Code> = row.verdict.reported().map(|problem| problem.code).collect();
        verdicts.insert(codes.iter().fold(format!("{:?}", row.outcome()), |text, code| format!("{text} {code}")));
    }
    Vec::from_iter(verdicts).join(", ")
}

/// A group of two pods, `p` and `p2`.
pub fn group() -> Value {
    let member = pod(json!({"metadata": {"labels": {keys::GROUP_NAME: "g"}, "annotations": {keys::GROUP_TOTAL: "2"}}}));
    json!({"Pod/p": member, "Pod/p2": member})
}

/// A Job, `j`, with two pods, `p` and `p2`.
pub fn job() -> Value {
    let spec = json!({"parallelism": 2, "completions": 4, "template": {"spec": {"containers": [container(json!({"cpu": "1"}))]}}});
    let member = pod(json!({"metadata": owned_by("batch/v1", "Job", "j")}));
    json!({"Job/j": {"spec": spec}, "Pod/p": member, "Pod/p2": member})
}
