//! What an owner says about the pods that it wants, in terms that are the same for every kind.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::fields::Fields;
use super::object::Meta;
use super::resource::Resource;

#[derive(Debug)]
pub struct Blueprint {
    pub life: Life,
    /// In the order in which Kueue would list them. It compares an owner's pod sets by position.
    pub sets: Vec<Replicas>,
    /// Why it cannot be imported whole, worded to follow its name.
    pub obstacle: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Running,
    Suspended,
    /// Complete, failed, or being deleted.
    Ended,
}

/// The pods that come from one template.
#[derive(Debug)]
pub struct Replicas {
    pub name: String,
    /// How many Kueue reserves quota for.
    pub count: u32,
    /// How few would do, if the owner can run on fewer.
    pub min_count: Option<u32>,
    pub succeeded: u32,
    /// Those of `count` that the rest of the work no longer needs.
    pub reclaimable: u32,
    pub template: PodTemplate,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct PodTemplate {
    pub metadata: Meta,
    /// Raw, so that no field is lost on the way into a Workload and no error can quote an env value.
    spec: Option<Box<RawValue>>,
}

impl PodTemplate {
    /// As much of the spec as `T` reads.
    pub fn spec<T: DeserializeOwned + Default>(&self) -> T {
        self.spec.as_ref().and_then(|spec| serde_json::from_str(spec.get()).ok()).unwrap_or_default()
    }
}

/// Reads one kind of owner.
pub trait Reader: Sync {
    fn resource(&self) -> Resource;

    fn read(&self, raw: &str) -> serde_json::Result<Blueprint>;

    /// What a snapshot has to keep for `read` to give the same verdicts.
    fn fields(&self) -> Fields;
}
