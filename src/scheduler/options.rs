//! The flags that change what is written. A plan records them, so this is a stored format.

use serde::{Deserialize, Serialize};

use super::release::Release;
use crate::k8s::object::Labels;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Options {
    pub add_labels: Labels,
    pub exclude_resource_prefixes: Vec<String>,
    pub jobs: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kueue_version: Option<Release>,
}
