//! Picks named fields out of an object, and drops all others.

use serde_json::{Map, Value};

use self::Keep::{Blank, Part, Templates, Whole};

/// Which fields to keep of an object, or of each object in a list.
pub type Fields = &'static [(&'static str, Keep)];

pub enum Keep {
    /// These fields, whole. The names are separated by spaces.
    Whole,
    Part(Fields),
    /// An empty text in its place, where only its presence matters.
    Blank,
    /// Only the pod templates, wherever they are in it, and the names of the list items that lead to them.
    Templates,
}

pub const CONDITIONS: Keep = Part(&[("type status", Whole)]);

pub const ENV: Keep = Part(&[("name", Whole)]);
pub const CONTAINERS: Keep = Part(&[
    ("name image resources ports restartPolicy imagePullPolicy terminationMessagePath terminationMessagePolicy", Whole),
    ("env", ENV),
]);
/// All of a pod's spec that a verdict reads. Of its env that is only the names.
pub const POD_SPEC: Keep = Part(&[
    ("containers initContainers", CONTAINERS),
    ("nodeName schedulerName priorityClassName priority resources overhead runtimeClassName schedulingGates", Whole),
    ("nodeSelector affinity tolerations topologySpreadConstraints resourceClaims preemptionPolicy", Whole),
]);

/// Of a template's annotations, those that a hand-over reads or writes.
const ANNOTATIONS: Keep = Part(&[
    ("kueue.x-k8s.io/pod-suspending-parent kueue.x-k8s.io/role-hash kueue.x-k8s.io/podset-group-name", Whole),
    ("kueue.x-k8s.io/pod-group-total-count kueue.x-k8s.io/pod-group-serving kueue.x-k8s.io/pod-index-offset", Whole),
    ("kueue.x-k8s.io/pod-group-fast-admission kueue.x-k8s.io/pod-group-pod-index-label", Whole),
    ("pod-importer/opt-out", Whole),
]);
const TEMPLATE: Fields = &[("metadata", Part(&[("labels", Whole), ("annotations", ANNOTATIONS)])), ("spec", POD_SPEC)];
pub const POD_TEMPLATE: Keep = Part(TEMPLATE);

/// `None` if there is no template in it. A list keeps its length, since paths count its items.
fn templates(value: &Value) -> Option<Value> {
    match value {
        _ if value["spec"]["containers"].is_array() => Some(pick(value, TEMPLATE)),
        Value::Array(items) => {
            let named = |item: &Value| {
                let mut kept = templates(item)?;
                json_patch::merge(&mut kept, &pick(item, &[("name groupName", Whole)]));
                Some(kept)
            };
            let kept = Vec::from_iter(items.iter().map(named));
            kept.iter().any(Option::is_some).then(|| kept.into_iter().map(Option::unwrap_or_default).collect())
        }
        Value::Object(fields) => {
            let kept: Map<_, _> =
                fields.iter().filter_map(|(key, field)| Some((key.clone(), templates(field)?))).collect();
            (!kept.is_empty()).then_some(kept.into())
        }
        _ => None,
    }
}

pub fn pick(value: &Value, fields: Fields) -> Value {
    if let Value::Array(items) = value {
        return items.iter().map(|item| pick(item, fields)).collect();
    }
    let mut kept = Map::new();
    for (names, keep) in fields {
        for name in names.split(' ').filter(|name| !value[name].is_null()) {
            let field = &value[name];
            let part = match keep {
                Whole => field.clone(),
                Part(inner) => pick(field, inner),
                Blank => "".into(),
                Templates => templates(field).unwrap_or_default(),
            };
            kept.insert(name.into(), part);
        }
    }
    kept.into()
}
