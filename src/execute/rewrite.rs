//! Guards our patches against other people's mutating webhooks and policies.
//!
//! One that runs on updates gets to change the whole object, so a patch of a label can come back with a new image,
//! which restarts the container.

use serde_json::Value;

use crate::k8s::names::steers_queueing;
use crate::k8s::resource::Key;
use crate::verdict::marks::QUEUE;
use crate::verdict::problem::{Code, Problem};

fn is_blank(value: &Value) -> bool {
    value.is_null()
        || value.as_array().is_some_and(Vec::is_empty)
        || value.as_object().is_some_and(|map| map.values().all(is_blank))
}

/// The path of the first difference. Values are never quoted, as they may be secret.
fn difference(path: &str, wanted: &Value, got: &Value) -> Option<String> {
    match (wanted, got) {
        _ if wanted == got || (is_blank(wanted) && is_blank(got)) => None,
        // Kubernetes' own admission adds these, none can be taken away, and Kueue does not compare them once it has admitted a pod.
        _ if path == "spec.tolerations" => None,
        (Value::Object(a), Value::Object(b)) => {
            a.keys().chain(b.keys()).find_map(|key| difference(&format!("{path}.{key}"), &wanted[key], &got[key]))
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            (0..a.len()).find_map(|index| difference(&format!("{path}[{index}]"), &a[index], &b[index]))
        }
        _ => Some(path.into()),
    }
}

/// What else that matters has changed. A new label, a new finalizer, or an annotation of someone's own does not.
fn unasked(wanted: &Value, got: &Value) -> Option<String> {
    let (meta, got_meta) = (&wanted["metadata"], &got["metadata"]);
    for field in ["labels", "annotations"] {
        let keys = [&meta[field], &got_meta[field]].into_iter().filter_map(Value::as_object).flat_map(|map| map.keys());
        for key in keys {
            // Someone's selector may rest on a label that is there.
            let matters = steers_queueing(key) || (field == "labels" && !meta[field][key].is_null());
            if matters && meta[field][key] != got_meta[field][key] {
                return Some(format!("metadata.{field}[{key}]"));
            }
        }
    }
    let ours = |meta: &Value| -> Vec<Value> {
        let all = meta["finalizers"].as_array().into_iter().flatten();
        all.filter(|name| name.as_str().is_some_and(steers_queueing)).cloned().collect()
    };
    let finalizers = (ours(meta) != ours(got_meta)).then(|| "metadata.finalizers".into());
    difference("spec", &wanted["spec"], &got["spec"])
        .or_else(|| difference("metadata.ownerReferences", &meta["ownerReferences"], &got_meta["ownerReferences"]))
        .or(finalizers)
}

/// The field that `reply`, the server's answer to merging `patch` into `before`, has changed without our asking.
pub fn rewritten(before: &str, patch: &Value, reply: &str) -> serde_json::Result<Option<String>> {
    let mut wanted: Value = serde_json::from_str(before)?;
    json_patch::merge(&mut wanted, patch);
    let got: Value = serde_json::from_str(reply)?;
    // The API server itself gives the labels of its template to a Job that is left with none.
    let inherited = &got["spec"]["template"]["metadata"]["labels"];
    if is_blank(&wanted["metadata"]["labels"]) && got["metadata"]["labels"] == *inherited && inherited[QUEUE].is_null()
    {
        wanted["metadata"]["labels"] = inherited.clone();
    }
    Ok(unasked(&wanted, &got))
}

/// A dry run has shown it, so nothing was harmed.
pub fn would_rewrite(key: &Key, field: &str) -> Problem {
    Code::WebhookRewrites.problem(
        format!("a mutating webhook or policy would change {field} along with our patch of the {}", key.resource.kind),
        "have whoever runs it exempt your user; `kubectl get mutatingwebhookconfigurations` lists the webhooks",
    )
}

/// No dry run gave warning of it.
pub fn has_rewritten(key: &Key, field: &str) -> Problem {
    Code::WebhookRewrites.problem(
        format!("a mutating webhook or policy has changed {field} along with our patch of the {}", key.resource.kind),
        "look at these pods now, and have your user exempted from it; `importer verify` tells whether they would be stopped",
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_changes_that_matter_count() {
        let before = json!({"metadata": {"labels": {"app": "a"}, "annotations": {"note": "n"}},
            "spec": {"containers": [{"image": "i"}], "schedulingGates": [{"name": "g"}]}});
        let patch =
            json!({"metadata": {"labels": {"kueue.x-k8s.io/managed": "true"}}, "spec": {"schedulingGates": []}});
        for (also, expected) in [
            (json!({"spec": {"schedulingGates": null, "tolerations": [{"key": "k"}]}}), None),
            (json!({"metadata": {"labels": {"new": "x"}, "annotations": {"note": "m"}, "finalizers": ["a/b"]}}), None),
            (json!({"spec": {"containers": [{"image": "mirror/i"}]}}), Some("spec.containers[0].image")),
            (json!({"spec": {"activeDeadlineSeconds": 5}}), Some("spec.activeDeadlineSeconds")),
            (json!({"metadata": {"labels": {"app": null}}}), Some("metadata.labels[app]")),
            (
                json!({"metadata": {"labels": {"kueue.x-k8s.io/managed": null}}}),
                Some("metadata.labels[kueue.x-k8s.io/managed]"),
            ),
            (json!({"metadata": {"annotations": {"volcano.sh/x": "y"}}}), Some("metadata.annotations[volcano.sh/x]")),
            (json!({"metadata": {"ownerReferences": [{"name": "o"}]}}), Some("metadata.ownerReferences")),
        ] {
            let mut reply = before.clone();
            json_patch::merge(&mut reply, &patch);
            json_patch::merge(&mut reply, &also);
            assert_eq!(rewritten(&before.to_string(), &patch, &reply.to_string()).unwrap().as_deref(), expected);
        }
    }
}
