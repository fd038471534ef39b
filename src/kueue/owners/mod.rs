//! The kinds of work that get a Workload, each behind the one `Adapter` interface.
//!
//! | Adapter | Makes a unit of | What is armed |
//! |---|---|---|
//! | `pod` | a lone pod | the pod |
//! | `group` | the pods that name one pod group | each member |
//! | `whole` | all pods of an owner that Kueue can suspend | the owner |
//! | `serving` | the pods of a StatefulSet, or of one replica of a LeaderWorkerSet | each pod; then the owner is handed over |
//! | `tied` | the pods of a Volcano PodGroup that is a gang | each pod |
//!
//! Owners that Kueue can suspend differ only in how they are read, so a new kind is a short file in `kinds`.

pub mod adapter;
pub mod arming;
pub mod gang;
pub mod group;
pub mod kinds;
pub mod pod;
pub mod serving;
pub mod tied;
pub mod whole;

use std::sync::LazyLock;

use self::adapter::Adapter;
use crate::verdict::unit::Unit;

/// A `Unit` names its adapter by its position here.
pub static ADAPTERS: LazyLock<Vec<Box<dyn Adapter>>> = LazyLock::new(|| {
    let mut adapters: Vec<Box<dyn Adapter>> = vec![Box::new(pod::LonePod)];
    for &kind in kinds::ALL {
        adapters.push(Box::new(whole::WholeOwner(kind)));
    }
    adapters.push(Box::new(group::GroupOfPods));
    adapters.push(Box::new(serving::FormedGroup));
    adapters.push(Box::new(tied::TiedGang));
    adapters
});

pub fn adapter_of(unit: &Unit) -> &'static dyn Adapter {
    &*ADAPTERS[usize::from(unit.adapter)]
}

/// What `--whole` calls each kind of owner.
pub fn words() -> Vec<String> {
    kinds::ALL.iter().flat_map(|kind| kind.words()).chain(serving::kinds::ALL.iter().map(|kind| kind.word())).collect()
}
