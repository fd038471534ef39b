//! The patches that exempt a user from Kueue's webhooks, and take that away. Hints, `verify` and `exempt` all print these.
//!
//! An exemption is a match condition, which the API server tests before it calls the webhook. A strategic merge patch finds
//! both the webhook and the condition by name, so their order, other conditions and a second try make no difference. Each
//! user's condition has a name of its own, or the second user's would replace the first's.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::admissionregistration::v1::MatchCondition;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::parts::{Install, guards};
use crate::k8s::webhook::Webhook;
use crate::scheduler::exemption::Patch;
use crate::text::{json_line, some_of};
use crate::verdict::problem::{Code, Finding};

/// Starts the name of each condition. The first release called every user's just this.
const NAME: &str = "pod-importer";
const OTHERS_THAN: &str = "request.userInfo.username != ";

fn name_for(user: &str) -> String {
    let hash: String = Sha256::digest(user)[..6].iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{NAME}-{hash}")
}

/// A JSON string is a CEL string too.
fn condition_for(user: &str) -> Value {
    json!({"name": name_for(user), "expression": format!("{OTHERS_THAN}{}", json_line(&user.into()))})
}

fn deletion(name: &str) -> Value {
    json!({"name": name, "$patch": "delete"})
}

/// Whom the condition exempts, if it is written as ours are, or by hand in single quotes.
fn user_of(condition: &MatchCondition) -> Option<String> {
    let quoted = condition.expression.strip_prefix(OTHERS_THAN)?;
    let by_hand = || quoted.strip_prefix('\'')?.strip_suffix('\'').filter(|user| !user.contains(['\'', '\\']));
    serde_json::from_str(quoted).ok().or_else(|| by_hand().map(String::from))
}

/// A condition of the administrator's own is not ours to remove, even if it names the same user.
fn is_ours_for(condition: &MatchCondition, user: &str) -> bool {
    condition.name.starts_with(NAME) && user_of(condition).is_some_and(|exempt| exempt == user)
}

/// Merges its conditions into each of these webhooks.
fn patch(configuration: &str, hooks: Vec<(&str, Vec<Value>)>) -> Patch {
    let merged = hooks.iter().map(|(name, conditions)| json!({"name": name, "matchConditions": conditions}));
    let body = json!({"webhooks": Vec::from_iter(merged)});
    Patch {
        configuration: configuration.into(),
        webhooks: hooks.iter().map(|(name, _)| (*name).into()).collect(),
        body,
    }
}

impl Install {
    /// A patch for each configuration in which a guard gets some `conditions`. The webhooks are named in the order that they
    /// have, since the server would put them into the patch's.
    fn patches(&self, conditions: impl Fn(&Webhook) -> Vec<Value>) -> Vec<Patch> {
        let mut changed = BTreeMap::<&str, Vec<_>>::new();
        for (configuration, hook) in self.registered_guards() {
            let conditions = conditions(hook);
            if !conditions.is_empty() {
                changed.entry(configuration).or_default().push((hook.name.as_str(), conditions));
            }
        }
        changed.into_iter().map(|(configuration, hooks)| patch(configuration, hooks)).collect()
    }

    fn registered_guards(&self) -> impl Iterator<Item = (&str, &Webhook)> {
        self.webhooks().filter(|(_, hook)| guards().any(|guard| guard == hook.name))
    }

    /// Exempts the user from those of these webhooks that are registered.
    pub fn exempting(&self, user: &str, hooks: &BTreeSet<String>) -> Vec<Patch> {
        self.patches(|hook| Vec::from_iter(hooks.contains(&hook.name).then(|| condition_for(user))))
    }

    /// The same for a webhook that has refused a write, though its configuration could not be read.
    pub fn exempting_unseen(&self, user: &str, hook: &str) -> Patch {
        patch(&self.name_of("validating-webhook-configuration"), vec![(hook, vec![condition_for(user)])])
    }

    /// Takes away each exemption that the user has, and will have once exempt from `hooks` too.
    pub fn unexempting(&self, user: &str, hooks: &BTreeSet<String>) -> Vec<Patch> {
        self.patches(|hook| {
            let present = hook.match_conditions.iter().filter(|condition| is_ours_for(condition, user));
            let coming = hooks.contains(&hook.name).then(|| name_for(user));
            let names: BTreeSet<String> = present.map(|condition| condition.name.clone()).chain(coming).collect();
            names.iter().map(|name| deletion(name)).collect()
        })
    }

    /// Exemptions that an import needed, and that nothing needs afterwards.
    pub fn exemptions(&self) -> Vec<Finding> {
        let conditions = self.registered_guards().flat_map(|(_, hook)| &hook.match_conditions);
        let left = conditions.filter(|it| it.name.starts_with(NAME) || it.expression.contains("importer"));
        let mut findings = Vec::new();
        for (name, user) in BTreeSet::from_iter(left.map(|condition| (&condition.name, user_of(condition)))) {
            let is_it = |condition: &&MatchCondition| condition.name == *name && user_of(condition) == user;
            let who = user.as_ref().map_or("the importer's user".into(), |user| format!("the user {}", json!(user)));
            for removal in
                self.patches(|hook| hook.match_conditions.iter().filter(is_it).map(|_| deletion(name)).collect())
            {
                let problem = Code::ExemptionLeft.problem(
                    format!("{who} is still exempt from Kueue's {}", some_of(&removal.webhooks, 4)),
                    "remove the exemption once you no longer need to import or undo",
                );
                findings.push(Finding {
                    problem: problem.with_remedies([removal.command()]),
                    object: Some(format!("ValidatingWebhookConfiguration/{}", removal.configuration)),
                });
            }
        }
        findings
    }
}
