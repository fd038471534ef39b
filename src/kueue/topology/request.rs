//! What a pod set asks of a topology: read from annotations, and written as Kueue would (`NewPodSetTopologyRequest`).

use serde::{Deserialize, Serialize};

use crate::k8s::blueprint::Ranks;
use crate::k8s::names;
use crate::k8s::object::{Labels, Meta};
use crate::kueue::install::behaviour::{Answer, Behaviour};
use crate::kueue::install::settings::Settings;
use crate::kueue::keys;
use crate::verdict::layout::Wish;

const REQUIRED: &str = "kueue.x-k8s.io/podset-required-topology";
const PREFERRED: &str = "kueue.x-k8s.io/podset-preferred-topology";
const UNCONSTRAINED: &str = "kueue.x-k8s.io/podset-unconstrained-topology";
const SLICE_LEVEL: &str = "kueue.x-k8s.io/podset-slice-required-topology";
const SLICE_SIZE: &str = "kueue.x-k8s.io/podset-slice-size";
const LAYERS: &str = "kueue.x-k8s.io/podset-slice-required-topology-constraints";
pub const ANNOTATIONS: [&str; 7] =
    [REQUIRED, PREFERRED, UNCONSTRAINED, SLICE_LEVEL, SLICE_SIZE, LAYERS, keys::POD_SET_GROUP];

/// Each slice of `size` pods has to be within one domain of the level `topology`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layer {
    pub topology: String,
    pub size: u32,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub required: Option<String>,
    preferred: Option<String>,
    unconstrained: Option<bool>,
    /// Sets of one name are placed together.
    pub pod_set_group_name: Option<String>,
    pod_set_slice_required_topology: Option<String>,
    pod_set_slice_size: Option<u32>,
    podset_slice_required_topology_constraints: Option<Vec<Layer>>,
    pod_index_label: Option<String>,
    sub_group_index_label: Option<String>,
    sub_group_count: Option<u32>,
}

pub fn is_asked_for(pod: &Meta) -> bool {
    [REQUIRED, PREFERRED, UNCONSTRAINED, SLICE_LEVEL, LAYERS].iter().any(|key| pod.annotations.contains_key(*key))
}

/// `None` for a pod that asks for no topology, as nearly all do.
pub fn wish(pod: &Meta) -> Option<Wish> {
    let asking = pod.annotations.iter().filter(|(key, _)| ANNOTATIONS.contains(&key.as_str()));
    let index = |key: &str| pod.label(key)?.parse().ok();
    is_asked_for(pod).then(|| Wish {
        annotations: asking.map(|(key, value)| (key.clone(), value.clone())).collect(),
        rank: pod.annotation(keys::INDEX_LABEL).and_then(index).or(index(keys::GROUP_INDEX)),
        ordinal: keys::ORDINALS.into_iter().find_map(index),
    })
}

/// Whether Kueue counts a pod with these annotations only where an assignment says (`IsTAS`).
pub fn needs_assignment(settings: &Settings, annotations: &Labels) -> Answer {
    let has = |key| annotations.contains_key(key);
    if !settings.has(Behaviour::Topologies).maybe() {
        Answer::No
    } else if has(REQUIRED) || has(PREFERRED) || has(UNCONSTRAINED) {
        Answer::Yes
    } else if has(SLICE_LEVEL) {
        settings.has(Behaviour::SlicesNeedAssignments)
    } else if has(LAYERS) {
        settings.has(Behaviour::LayersNeedAssignments)
    } else {
        Answer::No
    }
}

/// As Go's `ParseBool`.
fn truth(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

fn layers(text: &str) -> Option<Vec<Layer>> {
    let layers: Vec<Layer> = serde_json::from_str(text).ok()?;
    ((1..=3).contains(&layers.len()) && layers.iter().all(|layer| layer.size > 0)).then_some(layers)
}

/// The annotation's value, if it has one. The error is the key of one that cannot be read.
fn read<T>(from: &Labels, key: &'static str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>, &'static str> {
    from.get(key).map(|text| parse(text).ok_or(key)).transpose()
}

impl Request {
    /// The error is the key of an annotation that Kueue would refuse.
    pub fn of(annotations: &Labels, settings: &Settings) -> Result<Self, &'static str> {
        let level = |key| read(annotations, key, |text| names::label_key(text).ok());
        let mut request = Self { required: level(REQUIRED)?, ..Self::default() };
        if request.required.is_none() {
            request.preferred = level(PREFERRED)?;
        }
        if request.required.is_some() || request.preferred.is_some() {
            request.pod_set_group_name = annotations.get(keys::POD_SET_GROUP).cloned();
        } else {
            request.unconstrained = read(annotations, UNCONSTRAINED, truth)?;
        }
        if settings.has(Behaviour::LayeredSlices).maybe() && annotations.contains_key(LAYERS) {
            request.podset_slice_required_topology_constraints = read(annotations, LAYERS, layers)?;
        } else if let Some(level) = level(SLICE_LEVEL)? {
            let size = read(annotations, SLICE_SIZE, |text| text.parse().ok().filter(|&size| size > 0))?;
            (request.pod_set_slice_required_topology, request.pod_set_slice_size) =
                (Some(level), Some(size.ok_or(SLICE_SIZE)?));
        }
        Ok(request)
    }

    pub fn layers(&self) -> Vec<Layer> {
        let single = self.pod_set_slice_required_topology.clone().zip(self.pod_set_slice_size);
        let layered = self.podset_slice_required_topology_constraints.iter().flatten().cloned();
        layered.chain(single.map(|(topology, size)| Layer { topology, size })).collect()
    }

    /// Every level that it names.
    pub fn levels(&self) -> impl Iterator<Item = String> {
        self.required
            .iter()
            .chain(&self.preferred)
            .cloned()
            .chain(self.layers().into_iter().map(|layer| layer.topology))
    }

    /// As a pod set's `topologyRequest`, for pods that are numbered by these `ranks`. `None` if that would say nothing.
    pub fn written(self, ranks: &Ranks) -> Option<serde_json::Value> {
        let (sub_group_index_label, sub_group_count) = ranks.sub_groups.clone().unzip();
        let request = Self { pod_index_label: ranks.label.clone(), sub_group_index_label, sub_group_count, ..self };
        let mut fields = serde_json::to_value(request).ok()?.as_object()?.clone();
        fields.retain(|_, value| !value.is_null());
        (!fields.is_empty()).then(|| fields.into())
    }
}
