//! A group member's role hash. It has to be exactly Kueue's (`GenerateRoleHash`), or a replacement never joins.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::k8s::object::Meta;
use crate::kueue::install::behaviour::Behaviour;
use crate::kueue::install::settings::Settings;
use crate::kueue::keys::ROLE_HASH;

/// Go writes a struct's fields in the order of their declaration. This one order fits every struct in the shape.
#[rustfmt::skip]
const FIELDS: &[&str] = &[
    "name", "hostPort", "containerPort", "protocol", "hostIP", "resourceClaimName", "resourceClaimTemplateName",
    "key", "operator", "value", "values", "effect", "tolerationSeconds",
    "nodeAffinity", "podAffinity", "podAntiAffinity",
    "requiredDuringSchedulingIgnoredDuringExecution", "preferredDuringSchedulingIgnoredDuringExecution",
    "weight", "preference", "podAffinityTerm", "matchLabels", "matchExpressions", "matchFields",
    "labelSelector", "namespaces", "topologyKey", "namespaceSelector",
    "minDomains", "nodeAffinityPolicy", "nodeTaintsPolicy", "matchLabelKeys", "mismatchLabelKeys",
];
/// A spread constraint is the exception: it starts with these.
const SPREAD: &[&str] = &["maxSkew", "topologyKey", "whenUnsatisfiable"];
/// Go maps, whose keys are sorted.
const MAPS: &[&str] = &["matchLabels", "nodeSelector", "overhead", "requests"];

fn go_json(value: &Value, is_map: bool) -> String {
    match value {
        Value::Array(items) => {
            format!("[{}]", items.iter().map(|item| go_json(item, is_map)).collect::<Vec<_>>().join(","))
        }
        Value::Object(fields) => {
            let first = if fields.contains_key("maxSkew") { SPREAD } else { &[] };
            let rank = |key: &str| first.iter().chain(FIELDS).position(|field| *field == key).filter(|_| !is_map);
            let mut fields: Vec<_> = fields.iter().collect();
            fields.sort_by_key(|&(key, _)| (rank(key).unwrap_or(usize::MAX), key));
            let field = |(key, value): (&String, &Value)| {
                format!("{}:{}", json!(key), go_json(value, MAPS.contains(&key.as_str())))
            };
            format!("{{{}}}", fields.into_iter().map(field).collect::<Vec<_>>().join(","))
        }
        scalar => scalar.to_string().replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026"),
    }
}

/// The API server folds `matchLabelKeys` into the selector after Kueue's webhook has hashed the pod.
fn unfold_label_keys(value: &mut Value) {
    let lists = ["matchLabelKeys", "mismatchLabelKeys"];
    let keys: Vec<Value> = lists.iter().filter_map(|list| value.get(list)?.as_array()).flatten().cloned().collect();
    if let Some(Value::Object(selector)) = value.get_mut("labelSelector")
        && let Some(Value::Array(expressions)) = selector.get_mut("matchExpressions")
    {
        expressions.retain(|expression| !keys.contains(&expression["key"]));
        if expressions.is_empty() {
            selector.remove("matchExpressions");
        }
    }
    match value {
        Value::Array(items) => {
            for item in items {
                unfold_label_keys(item);
            }
        }
        Value::Object(fields) => {
            for field in fields.values_mut() {
                unfold_label_keys(field);
            }
        }
        _ => {}
    }
}

fn hash(spec: &Value, with_pod_resources: bool) -> String {
    let shape = |container: &Value| json!({"ports": container["ports"], "resources": {"requests": container["resources"]["requests"]}});
    let shapes = |list: &str| spec[list].as_array().map(|containers| containers.iter().map(shape).collect::<Vec<_>>());
    let mut shape = json!({"containers": shapes("containers"), "initContainers": shapes("initContainers")});
    for field in [
        "affinity",
        "nodeSelector",
        "overhead",
        "priority",
        "resourceClaims",
        "runtimeClassName",
        "tolerations",
        "topologySpreadConstraints",
    ] {
        shape[field] = spec[field].clone();
    }
    if let Some(resources) = spec.get("resources").filter(|_| with_pod_resources) {
        shape["resources"] = resources["requests"].clone();
    }
    unfold_label_keys(&mut shape);
    Sha256::digest(go_json(&json!({"spec": shape}), false))[..4].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The role that the pod has been given, or else the one that Kueue's webhook would give it.
pub fn role_hash(settings: &Settings, meta: &Meta, raw: &str) -> serde_json::Result<String> {
    let with_pod_resources = settings.has(Behaviour::HashesPodResources).maybe();
    match meta.annotation(ROLE_HASH) {
        Some(role) => Ok(role.into()),
        None => Ok(hash(&serde_json::from_str::<Value>(raw)?["spec"], with_pod_resources)),
    }
}
