//! The JSON of a new Workload.

use serde_json::{Value, json};

use crate::k8s::object::{Labels, Meta};
use crate::k8s::resource::{Key, Resource};
use crate::k8s::write::{Verb, Write};
use crate::kueue::api::Version;
use crate::kueue::install::behaviour::Behaviour;
use crate::kueue::keys;
use crate::kueue::owners::adapter::{Adapter, Frame, Intent};
use crate::scheduler::protocol::Subject;
use crate::verdict::placement::{Priority, PriorityClass};

fn copy(from: &Labels, is_copied: impl Fn(&str) -> bool) -> Labels {
    from.iter().filter(|(key, _)| is_copied(key)).map(|(key, value)| (key.clone(), value.clone())).collect()
}

/// What Kueue would put on a Workload of its own. `first` is its first owner.
fn labels_and_annotations(intent: &Intent, first: &Meta, is_shared: bool) -> (Labels, Labels) {
    let settings = &intent.kueue.settings;
    let named = settings.config.copied(settings.has(Behaviour::CopiesMetricLabels).maybe());
    let mut labels = copy(&first.labels, |key| named.labels.contains(&key));
    let mut annotations =
        copy(&first.annotations, |key| key.starts_with("provreq.kueue.x-k8s.io/") || named.annotations.contains(&key));
    labels.extend(settings.options.add_labels.clone());
    if is_shared {
        annotations.insert(keys::IS_GROUP.into(), "true".into());
        labels.extend(intent.unit.formed().map(|formed| (keys::JOB_UID.into(), formed.owner_uid.clone())));
    } else {
        labels.insert(keys::JOB_UID.into(), first.uid.clone());
    }
    (labels, annotations)
}

fn reference(kind: &Resource, owner: &Meta, is_shared: bool) -> Value {
    let mut reference =
        json!({"apiVersion": kind.api_version, "kind": kind.kind, "name": owner.name, "uid": owner.uid});
    if !is_shared {
        reference["controller"] = true.into();
    }
    reference
}

fn set_priority(spec: &mut Value, priority: &Priority, version: Version) {
    spec["priority"] = priority.value.into();
    let (group, kind, name) = match &priority.class {
        PriorityClass::None => return,
        PriorityClass::Pod(name) => ("scheduling.k8s.io", "PriorityClass", name),
        PriorityClass::Workload(name) => (keys::GROUP, "WorkloadPriorityClass", name),
    };
    match version {
        Version::V1beta2 => spec["priorityClassRef"] = json!({"group": group, "kind": kind, "name": name}),
        Version::V1beta1 => {
            spec["priorityClassName"] = name.as_str().into();
            spec["priorityClassSource"] = format!("{group}/{}", kind.to_lowercase()).into();
        }
    }
}

/// The Workload has no finalizer: with the pod integration off, nothing would ever remove it.
pub fn create(
    key: &Key,
    adapter: &dyn Adapter,
    intent: &Intent,
    subjects: &[Subject],
    active: bool,
) -> serde_json::Result<Write> {
    let owners: Vec<&Subject> = subjects.iter().filter(|subject| intent.counts(&subject.meta)).collect();
    let blank = Meta::default();
    let first = owners.first().map_or(&blank, |subject| &subject.meta);
    let Frame { pod_sets, is_shared } = adapter.frame(intent, &owners)?;

    let admission = &intent.unit.admission;
    let mut spec = json!({"queueName": admission.queue, "active": active, "podSets": pod_sets});
    if let Some(priority) = &admission.priority {
        set_priority(&mut spec, priority, intent.kueue.settings.version);
    }
    if let Some(seconds) = keys::max_seconds(first) {
        spec["maximumExecutionTimeSeconds"] = seconds.into();
    }
    let kind = adapter.arming().resource();
    let references: Vec<Value> = owners.iter().map(|owner| reference(&kind, &owner.meta, is_shared)).collect();
    let (mut labels, annotations) = labels_and_annotations(intent, first, is_shared);
    labels.insert(adapter.run_label().into(), intent.run.id.into());
    let metadata = json!({
        "name": key.name, "namespace": key.namespace, "labels": labels, "annotations": annotations,
        "ownerReferences": references,
    });
    let body = json!({"apiVersion": key.resource.api_version, "kind": "Workload", "metadata": metadata, "spec": spec});
    Ok(Write::new(key, Verb::Create, body))
}
