//! The name of a Workload, and each write that changes one.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use sha1::{Digest, Sha1};

use crate::k8s::object::Meta;
use crate::k8s::resource::Key;
use crate::k8s::write::{Verb, Write};
use crate::kueue::Version;
use crate::kueue::keys::{
    IMPORTED, WITHDRAWN, {self},
};
use crate::kueue::topology::assignment;
use crate::scheduler::protocol::Holder;
use crate::verdict::marks::{JOINED, LEAVING};
use crate::verdict::placement::{flavors, usage};
use crate::verdict::record;
use crate::verdict::unit::{Admission, PodSet};

/// Kueue clears an admission by applying a status without it, which works only on fields of this manager.
pub const APPLY: Verb = Verb::ApplyStatus("kueue-admission");

/// Before 0.16, and so wherever Workloads are stored as v1beta1, Kueue applies `PodsReady` as this manager, without force. If any
/// other owns the condition, work that stops being ready is never evicted, and its replacements never start.
const APPLY_READY: Verb = Verb::ApplyStatus("kueue-job-controller-PodsReady");

/// The name that Kueue would choose, so that every run, and every retry, arrives at the same one.
pub fn workload_name(kind: &str, group: &str, name: &str, uid: &str) -> String {
    let hash = Sha1::digest(format!("{kind}\n{group}\n{name}\n{uid}"));
    let prefix: String = format!("{}-{name}", kind.to_lowercase()).chars().take(247).collect();
    format!("{}-{:02x}{:02x}{:x}", prefix.trim_end_matches('.'), hash[0], hash[1], hash[2] >> 4)
}

fn stamp(time: Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

/// A Workload's status, edited by condition type so that other writers' conditions stay.
struct Status(Value);

impl Status {
    fn of(holder: &Holder) -> serde_json::Result<Self> {
        let mut status = serde_json::from_str::<Value>(&holder.raw)?["status"].take();
        if !status["conditions"].is_array() {
            status["conditions"] = json!([]);
        }
        Ok(Self(status))
    }

    fn has(&self, kind: &str) -> bool {
        self.0["conditions"]
            .as_array()
            .is_some_and(|conditions| conditions.iter().any(|condition| condition["type"] == kind))
    }

    fn take(&mut self, kind: &str) -> Option<Value> {
        let conditions = self.0["conditions"].as_array_mut()?;
        Some(conditions.remove(conditions.iter().position(|condition| condition["type"] == kind)?))
    }

    /// The time moves only when the condition flips.
    fn set(&mut self, kind: &str, holds: bool, reason: &str, message: &str, since: &str) {
        let status = if holds { "True" } else { "False" };
        let new =
            json!({"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": since});
        let Some(conditions) = self.0["conditions"].as_array_mut() else { return };
        match conditions.iter_mut().find(|condition| condition["type"] == kind) {
            Some(same) if same["status"] == status => {}
            Some(flipped) => *flipped = new,
            None => conditions.push(new),
        }
    }

    /// Makes a check Ready. It gets no `podSetUpdates`, which would steer the next pods to nodes that nobody booked.
    fn pass(&mut self, check: &str, now: &str) {
        let message = "Imported while running";
        let new = json!({"name": check, "state": "Ready", "message": message, "lastTransitionTime": now});
        let mut checks = self.0["admissionChecks"].as_array().cloned().unwrap_or_default();
        match checks.iter_mut().find(|old| old["name"] == check) {
            Some(same) if same["state"] == "Ready" => {}
            Some(other) => *other = new,
            None => checks.push(new),
        }
        self.0["admissionChecks"] = checks.into();
    }
}

fn apply(key: &Key, holder: &Holder, verb: Verb, status: Status) -> Write {
    let mut metadata = holder.meta.preconditions();
    metadata["name"] = key.name.as_str().into();
    let body = json!({"apiVersion": key.resource.api_version, "kind": key.resource.kind, "metadata": metadata, "status": status.0});
    Write::new(key, verb, body)
}

/// The write that admits the Workload as planned, or one that has to come first. `started` is when its first pod began to run.
pub fn admit(
    key: &Key,
    holder: &Holder,
    admission: &Admission,
    checks: &[&str],
    held: bool,
    started: Option<&str>,
    now: Timestamp,
) -> serde_json::Result<Write> {
    let now = stamp(now);
    let mut status = Status::of(holder)?;
    let (message, is_ready_apart) = ("Imported while running", Version::of(&key.resource) == Version::V1beta1);
    if is_ready_apart && status.take("PodsReady").is_none_or(|condition| condition["status"] != "True") {
        let mut ready = Status(json!({"conditions": []}));
        ready.set("PodsReady", true, "Started", message, &now);
        return Ok(apply(key, holder, APPLY_READY, ready));
    }
    let assignment = |set: &PodSet| {
        let lines = &set.lines;
        let mut written = json!({"name": set.name, "count": set.count, "flavors": flavors(lines), "resourceUsage": usage(lines, set.count)});
        if let Some(layout) = &set.layout {
            written["topologyAssignment"] = assignment::write(&layout.assignment(), Version::of(&key.resource));
        }
        written
    };
    // An admission is immutable once made, down to fields that are not ours.
    if !status.0["admission"].is_object() {
        let assignments: Vec<Value> = admission.sets.iter().map(assignment).collect();
        status.0["admission"] = json!({"clusterQueue": admission.cluster_queue, "podSetAssignments": assignments});
    }
    // Preemption takes the newest reservation first, so old work gets its age. Admitted starts timeouts, so it is now.
    status.set("QuotaReserved", true, IMPORTED, message, started.unwrap_or(&now));
    status.set("Admitted", true, IMPORTED, message, &now);
    if !is_ready_apart {
        status.set("PodsReady", true, "Started", message, &now);
    }
    // Kueue provisions for any Workload that holds quota, is not evicted, and has a check that is not Ready. So the checks
    // go into the same write as the admission, and again into the one that clears the eviction, which may have reset them.
    for check in checks {
        status.pass(check, &now);
    }
    if held {
        status.set("Evicted", true, "Deactivated", "The workload is deactivated", &now);
    } else if status.has("Evicted") {
        status.set("Evicted", false, IMPORTED, message, &now);
    }
    // Owning this field would make Kueue's own later applies try to remove it, which its webhook refuses.
    status.0.as_object_mut().and_then(|status| status.remove("reclaimablePods"));
    Ok(apply(key, holder, APPLY, status))
}

pub fn activate(key: &Key, holder: &Holder) -> Write {
    Write::new(key, Verb::Patch, json!({"metadata": holder.meta.preconditions(), "spec": {"active": true}}))
}

pub fn join(key: &Key, holder: &Holder, run: &str) -> Write {
    let annotations = [(JOINED.into(), Some(run.into())), (LEAVING.into(), None)].into();
    Write::new(key, Verb::Patch, record::patch(&holder.meta, [].into(), annotations, None))
}

/// The version that the mark replaces serves as its value, since no other mark can replace that one.
pub fn mark(key: &Key, holder: &Holder) -> Write {
    Write::new(key, Verb::Patch, record::annotate(&holder.meta, LEAVING, Some(&holder.meta.resource_version)))
}

/// The patch that copies the Workload's mark to a pod or an owner; with no Workload, the one that takes it away.
pub fn seal(key: &Key, subject: &Meta, holder: Option<&Holder>) -> Write {
    let mark = holder.and_then(|holder| holder.meta.annotation(LEAVING));
    Write::new(key, Verb::Patch, record::annotate(subject, LEAVING, mark))
}

pub fn finish(key: &Key, holder: &Holder, now: Timestamp) -> serde_json::Result<Write> {
    let mut status = Status::of(holder)?;
    status.set("Finished", true, WITHDRAWN, "Taken out of its queue while running", &stamp(now));
    let body = json!({"metadata": holder.meta.preconditions(), "status": {"conditions": status.0["conditions"]}});
    Ok(Write::new(key, Verb::PatchStatus, body))
}

/// Kueue's finalizer goes first, since nobody else would remove it from a Workload with no managed pod.
pub fn delete(key: &Key, holder: &Holder) -> Write {
    match record::without(&holder.meta.finalizers, &[keys::IN_USE]) {
        Some(rest) => Write::new(key, Verb::Patch, record::patch(&holder.meta, [].into(), [].into(), Some(rest))),
        None => Write::delete(key, &holder.meta),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::k8s::names::is_subdomain;

    #[test]
    fn names_are_kueues_own() {
        assert_eq!(workload_name("Pod", "", "pod", "pod"), "pod-pod-b17ab");
        assert_eq!(workload_name("Pod", "", "web-0", "11111111-2222-3333-4444-555555555555"), "pod-web-0-fa1b6");
    }

    #[test]
    fn a_conditions_time_moves_only_when_it_flips() {
        let mut status = Status(json!({"conditions": [{"type": "Other", "status": "True"}]}));
        status.set("Evicted", true, "A", "", "t1");
        status.set("Evicted", true, "A", "", "t2");
        assert_eq!(status.0["conditions"][1]["lastTransitionTime"], "t1");
        status.set("Evicted", false, "B", "", "t3");
        assert_eq!(status.0["conditions"][1]["lastTransitionTime"], "t3");
        assert_eq!(status.0["conditions"].as_array().unwrap().len(), 2);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_pods_name_gives_a_valid_one(name in "[a-z]{200,235}([a-z0-9][.-]){0,8}[a-z]{1,2}", uid in "[a-f0-9]{8}") {
            prop_assert!(is_subdomain(&name));
            prop_assert!(is_subdomain(&workload_name("Pod", "", &name, &uid)));
        }
    }
}
