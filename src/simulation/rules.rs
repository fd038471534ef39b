//! What Kueue makes of a pod or a Job. This follows Kueue's source, and on purpose shares nothing with the importer.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::store::{JOBS, Objects, PODS, WORKLOADS, annotation, is_terminating, items, label, uid};

pub const MANAGED: &str = "kueue.x-k8s.io/managed";
pub const QUEUE: &str = "kueue.x-k8s.io/queue-name";
pub const GROUP_NAME: &str = "kueue.x-k8s.io/pod-group-name";
const ROLE_HASH: &str = "kueue.x-k8s.io/role-hash";

pub fn condition(kind: &str, holds: bool, reason: &str) -> Value {
    json!({"type": kind, "status": if holds { "True" } else { "False" }, "reason": reason})
}

/// The reason of a condition that is true.
pub fn holds<'a>(workload: &'a Value, kind: &str) -> Option<&'a str> {
    let found = items(&workload["status"]["conditions"]).iter().find(|condition| condition["type"] == kind)?;
    found["reason"].as_str().filter(|_| found["status"] == "True")
}

/// How Kueue works out the role of a group's member that does not name one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hashing {
    AsWeDo,
    /// Releases differ in which fields they hash, so the importer can guess wrong.
    Otherwise,
}

/// What the reconciler finds for armed work, in the order in which it asks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    NoWorkload,
    NotEquivalent,
    /// The work is left running, and is no longer counted.
    Finished,
    Preempted,
    Evicted,
    NotAdmitted,
    Admitted,
}

impl Standing {
    pub fn stops_work(self) -> bool {
        !matches!(self, Self::Finished | Self::Admitted)
    }
}

/// What Kueue reconciles, and stops, as one: a lone pod, all members of a group, or a Job.
pub struct Unit<'a> {
    pub kind: &'static str,
    pub members: Vec<&'a Value>,
    group: Option<&'a str>,
}

/// A Job's pods are in none: Kueue leaves them to the Job. Nor is a suspended Job, which has nothing left to lose.
pub fn units(objects: &Objects) -> Vec<Unit<'_>> {
    let mut units: Vec<Unit> = Vec::new();
    for job in objects.all(JOBS).filter(|job| job["spec"]["suspend"] != true) {
        units.push(Unit { kind: JOBS, members: vec![job], group: None });
    }
    for pod in objects.all(PODS).filter(|pod| pod["metadata"]["ownerReferences"].is_null()) {
        let group = label(pod, GROUP_NAME);
        match units.iter_mut().find(|unit| group.is_some() && unit.group == group) {
            Some(unit) => unit.members.push(pod),
            None => units.push(Unit { kind: PODS, members: vec![pod], group }),
        }
    }
    units
}

/// Whether an object, or a patch of one, has the label without which Kueue's reconciler skips it.
pub fn arms(kind: &str, object: &Value) -> bool {
    match kind {
        JOBS => label(object, QUEUE).is_some(),
        _ => label(object, MANAGED) == Some("true"),
    }
}

/// An annotation wins. Otherwise it is a hash of the pod's shape, as Go would write that.
fn role(pod: &Value, hashing: Hashing) -> String {
    if let Some(role) = annotation(pod, ROLE_HASH) {
        return role.into();
    }
    let requests = &pod["spec"]["containers"][0]["resources"]["requests"];
    let more = if hashing == Hashing::Otherwise { r#""resources":null,"# } else { "" };
    let shape = [
        &format!(
            r#"{{"spec":{{"affinity":null,"containers":[{{"ports":null,"resources":{{"requests":{requests}}}}}],"#
        ),
        r#""initContainers":null,"nodeSelector":null,"overhead":null,"priority":null,"resourceClaims":null,"#,
        more,
        r#""runtimeClassName":null,"tolerations":null,"topologySpreadConstraints":null}}"#,
    ];
    Sha256::digest(shape.concat())[..4].iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Unit<'_> {
    /// A group is judged by whichever member happens to be listed first, so one is enough.
    pub fn is_armed(&self) -> bool {
        self.members.iter().any(|member| arms(self.kind, member))
    }

    pub fn running(&self) -> impl Iterator<Item = &Value> {
        self.members.iter().copied().filter(|member| !is_terminating(member))
    }

    /// A group's is looked up by name. Any other has to name the work as its controller, whatever it is called.
    pub fn workload<'a>(&self, objects: &'a Objects) -> Option<&'a Value> {
        let is_work = |owner: &Value| owner["controller"] == true && owner["uid"] == *uid(self.members[0]);
        match self.group {
            Some(group) => objects.get(WORKLOADS, group),
            None => {
                objects.all(WORKLOADS).find(|found| items(&found["metadata"]["ownerReferences"]).iter().any(is_work))
            }
        }
    }

    /// A group is compared by its roles alone, and may lack members. Other work is by every field of its containers.
    fn is_equivalent(&self, workload: &Value, hashing: Hashing) -> bool {
        let sets = items(&workload["spec"]["podSets"]);
        if self.group.is_some() {
            let roles: Vec<String> = self.running().map(|member| role(member, hashing)).collect();
            let room = |role: &str| sets.iter().find(|set| set["name"] == role).and_then(|set| set["count"].as_u64());
            let taken = |role: &str| roles.iter().filter(|other| *other == role).count() as u64;
            return roles.iter().all(|role| room(role) >= Some(taken(role)));
        }
        let spec = &self.members[0]["spec"];
        let containers = if self.kind == JOBS { &spec["template"]["spec"]["containers"] } else { &spec["containers"] };
        matches!(sets, [set] if set["count"] == 1 && set["template"]["spec"]["containers"] == *containers)
    }

    pub fn standing(&self, objects: &Objects, hashing: Hashing) -> Standing {
        let Some(workload) = self.workload(objects) else { return Standing::NoWorkload };
        match holds(workload, "Evicted") {
            _ if !self.is_equivalent(workload, hashing) => Standing::NotEquivalent,
            _ if holds(workload, "Finished").is_some() => Standing::Finished,
            Some("Preempted") => Standing::Preempted,
            Some(_) => Standing::Evicted,
            None if holds(workload, "Admitted").is_none() => Standing::NotAdmitted,
            None => Standing::Admitted,
        }
    }
}
