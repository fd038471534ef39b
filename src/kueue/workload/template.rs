//! A pod's spec as a Workload's template, and Kueue's test of whether the two are still the same.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde::Deserialize;
use serde_json::Value;

use crate::k8s::loose::Loose;
use crate::k8s::quantity::Quantity;

/// Keeps one entry for each value of `key`: the last, in the place of the first, as Kueue does.
fn deduplicate(list: Option<&mut Value>, key: &str) {
    let Some(Value::Array(entries)) = list else { return };
    for entry in std::mem::take(entries) {
        match entries.iter_mut().find(|earlier| earlier[key] == entry[key]) {
            Some(earlier) => *earlier = entry,
            None => entries.push(entry),
        }
    }
}

fn deduplicate_env(containers: Option<&mut Value>) {
    for container in containers.and_then(Value::as_array_mut).into_iter().flatten() {
        deduplicate(container.get_mut("env"), "name");
    }
}

/// The whole spec, fields unknown to us included, less the duplicates that the Workload's schema forbids.
pub fn for_workload(mut spec: Value) -> Value {
    deduplicate_env(spec.get_mut("containers"));
    deduplicate_env(spec.get_mut("initContainers"));
    deduplicate(spec.get_mut("imagePullSecrets"), "name");
    deduplicate(spec.get_mut("hostAliases"), "ip");
    spec
}

/// All that Kueue compares of an admitted Workload's template.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Containers {
    containers: Value,
    init_containers: Value,
}

const OPTIONAL_NUMBERS: [&str; 6] =
    ["hostPort", "initialDelaySeconds", "timeoutSeconds", "periodSeconds", "successThreshold", "failureThreshold"];

/// Whether Go would decode this field just as it decodes an absent one.
fn is_blank(key: &str, value: &Value) -> bool {
    match value {
        Value::Null => true,
        // A gRPC probe's service is a pointer.
        Value::String(text) => (text.is_empty() && key != "service") || (key == "divisor" && text == "0"),
        // The API server drops these zeros from its own kinds, but a custom resource keeps them.
        Value::Bool(false) => matches!(key, "readOnly" | "stdin" | "stdinOnce" | "tty"),
        Value::Number(number) => number.as_u64() == Some(0) && OPTIONAL_NUMBERS.contains(&key),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => {
            matches!(key, "resources" | "requests" | "limits") && fields.iter().all(|(key, value)| is_blank(key, value))
        }
        _ => false,
    }
}

fn feed(value: &Value, quantities: bool, hasher: &mut DefaultHasher) {
    match value {
        Value::Object(fields) => {
            for (key, field) in fields.iter().filter(|(key, field)| !is_blank(key, field)) {
                key.hash(hasher);
                feed(field, quantities || matches!(key.as_str(), "requests" | "limits" | "divisor"), hasher);
            }
        }
        Value::Array(items) => {
            for item in items {
                feed(item, false, hasher);
            }
        }
        Value::Null => {}
        _ => match quantities.then(|| Quantity::deserialize(value).ok()).flatten() {
            Some(quantity) => quantity.nanos().hash(hasher),
            None => value.hash(hasher),
        },
    }
    hasher.write_u8(0xfe);
}

impl Containers {
    /// Equal exactly when Kueue would find the containers equal. Valid within one process only.
    pub fn digest(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        feed(&self.containers, false, &mut hasher);
        feed(&self.init_containers, false, &mut hasher);
        hasher.finish()
    }

    /// A field that is absent here and that the Workload's CRD fills in, so that the two could never be equal.
    pub fn lacks_default(&self) -> Option<&'static str> {
        for container in self.containers.items().iter().chain(self.init_containers.items()) {
            let probes = ["livenessProbe", "readinessProbe", "startupProbe"].map(|probe| &container[probe]["grpc"]);
            if container["ports"].items().iter().any(|port| port["protocol"].is_null()) {
                return Some("a port with no protocol");
            } else if probes.iter().any(|grpc| grpc.is_object() && grpc["service"].is_null()) {
                return Some("a gRPC probe with no service");
            }
        }
        None
    }

    /// The digest of the side that Kueue de-duplicates before comparing: the pod's or the owner's.
    pub fn running_digest(mut self) -> u64 {
        deduplicate_env(Some(&mut self.containers));
        deduplicate_env(Some(&mut self.init_containers));
        self.digest()
    }
}

pub fn pod_digest(raw: &str) -> serde_json::Result<u64> {
    #[derive(Deserialize)]
    struct Pod {
        #[serde(default)]
        spec: Containers,
    }
    Ok(serde_json::from_str::<Pod>(raw)?.spec.running_digest())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn digest(container: Value) -> u64 {
        Containers::deserialize(json!({"containers": [container]})).unwrap().digest()
    }

    #[test]
    fn spelling_is_ignored_but_every_field_counts() {
        let base = digest(json!({"name": "a", "resources": {"requests": {"cpu": "1", "memory": "1Ki"}}}));
        let respelt =
            json!({"name": "a", "args": [], "resources": {"limits": {}, "requests": {"cpu": "1000m", "memory": 1024}}});
        assert_eq!(base, digest(respelt));
        assert_eq!(digest(json!({"name": "a"})), digest(json!({"name": "a", "resources": {}})));
        for extra in
            [json!({"unheardOf": 1}), json!({"securityContext": {}}), json!({"args": [""]}), json!({"image": "b"})]
        {
            assert_ne!(digest(json!({})), digest(extra));
        }
        assert_ne!(digest(json!({"args": ["1"]})), digest(json!({"args": ["1000m"]})));
    }

    #[test]
    fn the_last_of_two_variables_takes_the_first_ones_place() {
        let env = json!([{"name": "A", "value": "1"}, {"name": "B", "value": "2"}, {"name": "A", "value": "3"}]);
        let spec = json!({"containers": [{"env": env}], "initContainers": [{"env": env}]});
        let template = for_workload(spec.clone());
        assert_eq!(
            template["initContainers"][0]["env"],
            json!([{"name": "A", "value": "3"}, {"name": "B", "value": "2"}])
        );
        assert_eq!(
            Containers::deserialize(template).unwrap().digest(),
            pod_digest(&json!({"spec": spec}).to_string()).unwrap()
        );
    }
}
