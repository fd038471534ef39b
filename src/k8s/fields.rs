//! Picks named fields out of an object, and drops all others.

use serde_json::{Map, Value};

use self::Keep::{Part, Whole};

/// Which fields to keep of an object, or of each object in a list.
pub type Fields = &'static [(&'static str, Keep)];

pub enum Keep {
    /// These fields, whole. The names are separated by spaces.
    Whole,
    Part(Fields),
}

pub const CONDITIONS: Keep = Part(&[("type status", Whole)]);

const CONTAINERS: Keep =
    Part(&[("name image resources ports restartPolicy", Whole), ("env", Part(&[("name", Whole)]))]);
/// All of a pod's spec that a verdict reads. Of its env that is only the names.
pub const POD_SPEC: Keep = Part(&[
    ("containers initContainers", CONTAINERS),
    ("nodeName schedulerName priorityClassName priority resources overhead runtimeClassName schedulingGates", Whole),
    ("nodeSelector affinity tolerations topologySpreadConstraints resourceClaims", Whole),
]);

pub const POD_TEMPLATE: Keep = Part(&[("metadata", Part(&[("labels", Whole)])), ("spec", POD_SPEC)]);

pub fn pick(value: &Value, fields: Fields) -> Value {
    if let Value::Array(items) = value {
        return items.iter().map(|item| pick(item, fields)).collect();
    }
    let mut kept = Map::new();
    for (names, keep) in fields {
        for name in names.split(' ').filter(|name| !value[name].is_null()) {
            let field = &value[name];
            kept.insert(name.into(), if let Part(inner) = keep { pick(field, inner) } else { field.clone() });
        }
    }
    kept.into()
}
