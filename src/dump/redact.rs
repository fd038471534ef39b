//! Strips an object of everything that may hold a secret, and of bulk that no check reads.

use serde_json::{Map, Value, json};

use crate::model::object::Resource;
use crate::model::owner::is_built_in;

/// Fields that go wherever they stand, in templates too.
const DROPPED: [&str; 6] = ["command", "args", "httpHeaders", "managedFields", "caBundle", "url"];
/// Maps whose keys are the user's, and so may be called anything.
const FREE_FORM: [&str; 7] = ["labels", "matchLabels", "nodeLabels", "nodeSelector", "data", "requests", "limits"];

/// Deployment tools keep a copy of the whole manifest in an annotation, each under a key of its own.
fn is_a_manifest(key: &str, value: &Value) -> bool {
    let quotes = |text: &str| {
        ["env", "args", "command", "containers"]
            .iter()
            .any(|field| text.contains(&format!("\"{field}\"")) || text.contains(&format!(" {field}:")))
    };
    key.contains("last-applied") || value.as_str().is_some_and(quotes)
}

fn strip(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(strip),
        Value::Object(fields) => {
            fields.retain(|key, _| !DROPPED.contains(&key.as_str()));
            for (key, field) in fields {
                match (key.as_str(), field) {
                    ("annotations", Value::Object(annotations)) => {
                        annotations.retain(|key, value| !is_a_manifest(key, value))
                    }
                    ("env", Value::Array(variables)) => {
                        variables.iter_mut().filter_map(Value::as_object_mut).for_each(|v| drop(v.remove("value")))
                    }
                    (key, _) if FREE_FORM.contains(&key) => {}
                    (_, field) => strip(field),
                }
            }
        }
        _ => {}
    }
}

fn keep_only(value: Option<&mut Value>, keys: &[&str]) {
    value
        .and_then(Value::as_object_mut)
        .into_iter()
        .for_each(|fields: &mut Map<_, _>| fields.retain(|key, _| keys.contains(&key.as_str())));
}

pub fn redacted(resource: &Resource, raw: &str) -> serde_json::Result<Value> {
    let mut object = Value::Object(serde_json::from_str(raw)?);
    // The items of a list leave these out.
    (object["apiVersion"], object["kind"]) = (json!(resource.api_version), json!(resource.kind));
    match resource.kind.as_str() {
        // A container's last words, or a controller's, may quote anything.
        "Pod" => keep_only(object.get_mut("status"), &["phase", "conditions", "startTime"]),
        "Node" => keep_only(object.get_mut("status"), &["allocatable"]),
        _ => {}
    }
    if is_built_in(&resource.api_version) {
        let conditions = object.pointer_mut("/status/conditions").and_then(Value::as_array_mut);
        conditions.into_iter().flatten().for_each(|condition| keep_only(Some(condition), &["type", "status"]));
    }
    strip(&mut object);
    Ok(object)
}
