//! Admission webhooks and policies, as far as they tell who is installed and who may rewrite a patch.

use std::collections::HashMap;

use k8s_openapi::api::admissionregistration::v1::{MatchCondition, RuleWithOperations, WebhookClientConfig};
use serde::Deserialize;

use super::object::{Labels, Meta};
use super::resource::{Key, Resource, group_of};
use super::selector::Selector;

pub const GROUP: &str = "admissionregistration.k8s.io";
pub const VALIDATING: &str = "ValidatingWebhookConfiguration";
pub const MUTATING: &str = "MutatingWebhookConfiguration";

pub fn configurations(kind: &str) -> Resource {
    Resource::new(&format!("{GROUP}/v1"), kind, &format!("{}s", kind.to_lowercase()))
}

/// Either kind of webhook configuration.
#[derive(Debug, Deserialize)]
pub struct Webhooks {
    pub metadata: Meta,
    #[serde(default)]
    pub webhooks: Vec<Webhook>,
}

/// A webhook of either kind, or the constraints of a policy.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Webhook {
    pub name: String,
    #[serde(alias = "resourceRules")]
    pub rules: Vec<RuleWithOperations>,
    pub namespace_selector: Selector,
    pub client_config: WebhookClientConfig,
    pub match_conditions: Vec<MatchCondition>,
}

/// Whether the operation on this kind of object falls under the rule, in whatever version.
fn rule_covers(rule: &RuleWithOperations, operation: &str, resource: &Resource) -> bool {
    let covers = |list, name| lists(list, name) || lists(list, "*");
    let with_subresources = format!("{}/*", resource.plural);
    covers(&rule.operations, operation)
        && covers(&rule.api_groups, group_of(&resource.api_version))
        && (covers(&rule.resources, &resource.plural)
            || lists(&rule.resources, &with_subresources)
            || lists(&rule.resources, "*/*"))
}

fn lists(list: &Option<Vec<String>>, name: &str) -> bool {
    list.iter().flatten().any(|item| item == name)
}

impl Webhook {
    pub fn covers(&self, operation: &str, resource: &Resource) -> bool {
        self.rules.iter().any(|rule| rule_covers(rule, operation, resource))
    }

    /// Whether one of its rules names this resource outright.
    pub fn names(&self, group: &str, plural: &str) -> bool {
        self.rules.iter().any(|rule| lists(&rule.api_groups, group) && lists(&rule.resources, plural))
    }
}

/// Who may rewrite a patch.
#[derive(Debug, Default)]
pub struct Mutators {
    pub hooks: Vec<Webhook>,
    /// Some could not be read, so any patch may be seen.
    pub unknown: bool,
    pub namespaces: HashMap<String, Labels>,
}

impl Mutators {
    pub fn are_none(&self) -> bool {
        !self.unknown && self.hooks.is_empty()
    }

    /// Object selectors and match conditions are taken to match.
    pub fn may_see(&self, key: &Key) -> bool {
        let labels = self.namespaces.get(&key.namespace);
        let sees = |hook: &Webhook| {
            hook.covers("UPDATE", &key.resource) && labels.is_none_or(|labels| hook.namespace_selector.matches(labels))
        };
        self.unknown || self.hooks.iter().any(sees)
    }
}
