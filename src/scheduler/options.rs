//! The flags that change what is written. A plan records them, so this is a stored format.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::release::Release;
use crate::k8s::object::Labels;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Options {
    pub add_labels: Labels,
    pub exclude_resource_prefixes: Vec<String>,
    pub jobs: bool,
    /// The kinds of owner to import whole, as `--whole` spells them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub whole: BTreeSet<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub hand_over: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kueue_version: Option<Release>,
}

impl Options {
    /// Some kinds are imported whole by way of a hand-over.
    pub fn may_hand_over(&self) -> bool {
        self.hand_over || !self.whole.is_empty()
    }

    /// The oldest version of a plan that can hold these. A release that ignored one of them would import something else.
    pub fn plan_version(&self) -> u32 {
        if self.whole.is_empty() && !self.hand_over { 1 } else { 2 }
    }
}
