//! Kueue beside Kubernetes' ResourceQuotas. Neither knows of the other, and a pod has to get past both.

pub mod conflicts;
pub mod refused;

use super::Kueue;
use super::install::behaviour::Behaviour;
use super::install::config::{Strategy, Transformation};
use crate::k8s::quantity::Quantity;
use crate::k8s::resource_quota::Subject;
use crate::scheduler::grant::Equivalent;

fn of_class(kueue: &Kueue, class: &str) -> Option<Equivalent> {
    let mapping = kueue.settings.config.device_mapping(class)?;
    // One with sources charges by a counter, and a ResourceQuota counts devices.
    (mapping.sources.is_empty() && kueue.settings.has(Behaviour::ChargesDevices).maybe()).then(|| Equivalent {
        resource: mapping.name.clone(),
        class: Some(class.into()),
        classes: mapping.device_class_names.clone(),
    })
}

fn is_charged_as_asked(kueue: &Kueue, resource: &str) -> bool {
    let changes = |rule: &Transformation| {
        let is_lost = rule.strategy == Some(Strategy::Replace) || rule.multiply_by.is_some();
        rule.outputs.contains_key(resource) || (rule.input == resource && is_lost)
    };
    let is_excluded = kueue.tariff().without_excluded([(resource.into(), Quantity::ZERO)].into()).is_empty();
    !is_excluded && !kueue.settings.config.resources.transformations.iter().any(changes)
}

/// What Kueue charges, one for one, where a ResourceQuota counts this. It has nothing for limits but the requests.
pub fn equivalent(kueue: &Kueue, subject: Subject) -> Option<Equivalent> {
    let plain = |resource: &str| Equivalent { resource: resource.into(), class: None, classes: Vec::new() };
    match subject {
        Subject::Pods | Subject::PodObjects => Some(plain("pods")),
        Subject::Devices(class) => of_class(kueue, class),
        Subject::Requests(resource) | Subject::Limits(resource) => {
            let backing = kueue.devices.backing.get(resource).filter(|_| kueue.tariff().maps_devices());
            let mapped = backing.into_iter().flatten().find_map(|class| of_class(kueue, class));
            mapped.or_else(|| is_charged_as_asked(kueue, resource).then(|| plain(resource)))
        }
        Subject::Other | Subject::Nothing(_) => None,
    }
}
