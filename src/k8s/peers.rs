//! Which namespaces the API server's admission cannot tell apart, so that a dry run in one speaks for the others.

use std::collections::{HashMap, HashSet};

use super::object::Meta;
use super::resource::Resource;
use super::webhook::Webhook;

/// The labels that Pod Security admission reads.
const POD_SECURITY: &str = "pod-security.kubernetes.io/";
/// It has the namespace's own name in it, and no admission plugin reads it.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// A match condition can get at the namespace only through one of these.
const WAYS_TO_A_NAMESPACE: [&str; 3] = ["namespace", "object", "authorizer"];

/// All that may judge a write by its namespace, but for rights.
#[derive(Debug, Default)]
pub struct Gatekeepers {
    /// The webhooks and policies of both kinds.
    pub hooks: Vec<Webhook>,
    pub namespaces: HashMap<String, Meta>,
    /// The namespaces that have a ResourceQuota.
    pub with_quota: HashSet<String>,
}

/// One of the writes that is tried: its operation as a webhook's rule spells it, and the kind of its object.
pub type Trial = (&'static str, Resource);

/// All that admission sees of a namespace. Two with the same profile get the same answers.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Profile<'a> {
    /// Built-in plugins, and those of OpenShift, keep their settings in annotations.
    settings: Vec<(&'a String, &'a String)>,
    /// The positions of the hooks that see its writes.
    seen_by: Vec<usize>,
}

fn may_ask_where(hook: &Webhook) -> bool {
    let mut conditions = hook.match_conditions.iter().map(|condition| condition.expression.to_lowercase());
    conditions.any(|condition| WAYS_TO_A_NAMESPACE.iter().any(|word| condition.contains(word)))
}

impl Gatekeepers {
    /// `None` if the namespace may be treated unlike any other. What a webhook or policy does is taken to depend on the
    /// namespace, unless it `is_even_handed`.
    pub fn profile(
        &self,
        name: &str,
        trials: &[Trial],
        is_even_handed: impl Fn(&Webhook) -> bool,
    ) -> Option<Profile<'_>> {
        let namespace = self.namespaces.get(name)?;
        if namespace.terminating() || self.with_quota.contains(name) {
            return None;
        }
        let mut seen_by = Vec::new();
        for (position, hook) in self.hooks.iter().enumerate() {
            let sees_a_trial = trials.iter().any(|(operation, resource)| hook.covers(operation, resource));
            if sees_a_trial && hook.namespace_selector.matches(&namespace.labels) {
                if !is_even_handed(hook) || may_ask_where(hook) {
                    return None;
                }
                seen_by.push(position);
            }
        }
        let labels = namespace.labels.iter().filter(|(key, _)| key.starts_with(POD_SECURITY));
        let annotations = namespace.annotations.iter().filter(|(key, _)| *key != LAST_APPLIED);
        Some(Profile { settings: labels.chain(annotations).collect(), seen_by })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    /// Whether namespace `b`, with this metadata, is a peer of a plain one, beside this hook on pods.
    fn is_peer(metadata: Value, operation: &str, mut hook: Value) -> bool {
        hook["rules"] = json!([{"apiGroups": [""], "resources": ["pods"], "operations": [operation]}]);
        let namespaces = [("a".into(), Meta::default()), ("b".into(), from_value(metadata).unwrap())].into();
        let gatekeepers = Gatekeepers { hooks: vec![from_value(hook).unwrap()], namespaces, ..Gatekeepers::default() };
        let profile = |name| gatekeepers.profile(name, &[("UPDATE", Resource::pods())], |hook| hook.name == "own");
        profile("a").is_some() && profile("a") == profile("b")
    }

    #[test]
    fn only_what_admission_reads_sets_a_namespace_apart() {
        let team = json!({"labels": {"team": "b"}, "annotations": {LAST_APPLIED: "{}"}});
        let when =
            |expression: &str| json!({"name": "own", "matchConditions": [{"name": "c", "expression": expression}]});
        let of_team =
            |name: &str, team: &str| json!({"name": name, "namespaceSelector": {"matchLabels": {"team": team}}});
        for (operation, hook, expected) in [
            ("CREATE", json!({"name": "other"}), true),
            ("*", json!({"name": "other"}), false),
            ("UPDATE", of_team("other", "c"), true),
            ("UPDATE", of_team("other", "b"), false),
            ("UPDATE", json!({"name": "own"}), true),
            ("UPDATE", of_team("own", "b"), false),
            ("UPDATE", when("request.userInfo.username != 'ann'"), true),
            ("UPDATE", when("request.namespace != 'b'"), false),
            ("UPDATE", when("oldObject.metadata.name != 'p'"), false),
        ] {
            assert_eq!(is_peer(team.clone(), operation, hook.clone()), expected, "{operation} {hook}");
        }
        for metadata in [
            json!({"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}),
            json!({"annotations": {"scheduler.alpha.kubernetes.io/tolerationsWhitelist": "[]"}}),
            json!({"deletionTimestamp": "2026-01-01T00:00:00Z"}),
        ] {
            assert!(!is_peer(metadata.clone(), "CREATE", json!({})), "{metadata}");
        }
    }
}
