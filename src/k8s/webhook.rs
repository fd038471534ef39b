//! Admission webhooks and policies, as far as they tell who is installed and who may rewrite a patch.

use std::collections::HashMap;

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

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Webhook {
    pub name: String,
    #[serde(alias = "resourceRules")]
    pub rules: Vec<Rule>,
    pub namespace_selector: Selector,
    pub client_config: ClientConfig,
    pub match_conditions: Vec<MatchCondition>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rule {
    pub api_groups: Vec<String>,
    pub resources: Vec<String>,
    operations: Vec<String>,
}

impl Rule {
    /// Whether a patch of this kind of object falls under it, in whatever version.
    pub fn covers_update_of(&self, resource: &Resource) -> bool {
        let names = |list: &[String], name: &str| list.iter().any(|item| item == name || item == "*");
        let with_parts =
            |item: &String| item.strip_suffix("/*").is_some_and(|kind| kind == "*" || kind == resource.plural);
        names(&self.operations, "UPDATE")
            && names(&self.api_groups, group_of(&resource.api_version))
            && (names(&self.resources, &resource.plural) || self.resources.iter().any(with_parts))
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ClientConfig {
    pub service: Option<Service>,
}

#[derive(Debug, Deserialize)]
pub struct Service {
    pub namespace: String,
    pub name: String,
}

#[derive(Debug, Deserialize)]
pub struct MatchCondition {
    pub name: String,
    pub expression: String,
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
            hook.rules.iter().any(|rule| rule.covers_update_of(&key.resource))
                && labels.is_none_or(|labels| hook.namespace_selector.matches(labels))
        };
        self.unknown || self.hooks.iter().any(sees)
    }
}
