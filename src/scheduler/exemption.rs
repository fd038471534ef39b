//! What exempts one user from a scheduler's webhooks, and what ends that. It is only ever printed, for an administrator.

use serde_json::Value;

use crate::handover::proposal::Proposal;
use crate::text::{json_line, shell};
use crate::verdict::row::Row;
use crate::verdict::unit::Unit;

/// What a check has found, and an exemption has to let through.
#[derive(Clone, Copy, Default)]
pub struct Work<'a> {
    pub rows: &'a [Row],
    pub units: &'a [Unit],
    pub hand_overs: &'a [Proposal],
}

/// A strategic merge patch of one ValidatingWebhookConfiguration.
#[derive(Debug)]
pub struct Patch {
    pub configuration: String,
    pub webhooks: Vec<String>,
    pub body: Value,
}

impl Patch {
    pub fn command(&self) -> String {
        let (name, body) = (shell(&self.configuration), json_line(&self.body));
        format!("kubectl patch validatingwebhookconfiguration {name} -p {}", shell(&body))
    }
}

#[derive(Debug, Default)]
pub struct Exemption {
    /// Empty if the work needs none.
    pub add: Vec<Patch>,
    /// Takes away that, and any exemption that the user has from before.
    pub remove: Vec<Patch>,
}
