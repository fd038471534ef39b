//! What a draft needs to know of devices: the mappings that Kueue lacks, and how many devices stand behind a quota.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::pools::unused;
use crate::k8s::cel;
use crate::k8s::device::Sieve;
use crate::kueue::Kueue;
use crate::kueue::install::behaviour::Behaviour;
use crate::kueue::install::config::DeviceMapping;

/// A mapping for the classes that are claimed in these namespaces and have none.
pub fn lacking(kueue: &Kueue, namespaces: &[String]) -> Vec<DeviceMapping> {
    let (config, devices) = (&kueue.settings.config, &kueue.devices);
    if !kueue.settings.has(Behaviour::ChargesDevices).maybe() {
        return Vec::new();
    }
    let in_scope = devices.claims.iter().chain(&devices.templates).filter(|(name, _)| namespaces.contains(name));
    let requests = in_scope.flat_map(|(_, wishes)| wishes.values()).flat_map(|wish| &wish.requests);
    let classes: BTreeSet<&String> =
        requests.filter_map(|request| Some(&request.exactly.as_ref()?.device_class_name)).collect();
    let mut drafted = BTreeMap::<String, Vec<String>>::new();
    for class in classes.into_iter().filter(|class| config.device_mapping(class).is_none()) {
        // Under any other name, what pods ask for as an extended resource would leave its present quota.
        let extended = devices.classes.get(class).map(|class| class.spec.extended_resource_name.clone());
        let stem = format!("{class}/devices");
        let is_taken =
            |name: &String| config.resources.device_class_mappings.iter().any(|mapping| mapping.name == *name);
        let name =
            extended.filter(|name| !name.is_empty() && !is_taken(name)).unwrap_or_else(|| unused(&stem, is_taken));
        drafted.entry(name).or_default().push(class.clone());
    }
    drafted
        .into_iter()
        .map(|(name, device_class_names)| DeviceMapping { name, device_class_names, sources: Vec::new() })
        .collect()
}

/// How to put them into Kueue's configuration, which no manifest of a draft can do.
pub fn instructions(mappings: &[DeviceMapping]) -> Vec<String> {
    let opening =
        "First add these to resources.deviceClassMappings in Kueue's configuration, and restart its controller:";
    let entry = |mapping: &DeviceMapping| {
        format!("- {{name: {}, deviceClassNames: {}}}", json!(mapping.name), json!(mapping.device_class_names))
    };
    mappings.first().map(|_| opening.into()).into_iter().chain(mappings.iter().map(entry)).collect()
}

/// The devices behind a resource.
#[derive(Default)]
pub struct Stock {
    pub held: i64,
    /// Those that no claim has.
    pub free: i64,
    /// Whether there may be more to give than that: some are shared, split or measured, or could not be told.
    pub is_partial: bool,
}

/// On the nodes that `is_on` picks by name. `None` if the resource does not stand for devices.
pub fn stock(kueue: &Kueue, resource: &str, is_on: impl Fn(&str) -> bool) -> Option<Stock> {
    let (config, devices) = (&kueue.settings.config, &kueue.devices);
    let mapping = config.resources.device_class_mappings.iter().find(|mapping| mapping.name == resource);
    let names = mapping.map(|mapping| &mapping.device_class_names).or(devices.backing.get(resource))?;
    let offers = devices.offers();
    let classes = names.iter().filter_map(|name| devices.classes.get(name));
    let sieves = Vec::from_iter(classes.map(|class| Sieve::of(&class.spec.selectors)));
    // The nodes may hold it as well, and then they are all that is known of.
    if offers.is_empty() && kueue.nodes.values().any(|node| node.allocatable.contains_key(resource)) {
        return None;
    }
    if offers.is_empty() || sieves.is_empty() || mapping.is_some_and(|mapping| !mapping.sources.is_empty()) {
        return Some(Stock { is_partial: true, ..Stock::default() });
    }
    let mut stock = Stock::default();
    for offer in offers.iter().filter(|offer| offer.node().is_empty() || is_on(offer.node())) {
        let is_whole = offer.device.consumes_counters.is_empty() && !offer.device.allow_multiple_allocations;
        match cel::any(sieves.iter().map(|sieve| sieve.passes(offer))) {
            Some(false) => {}
            Some(true) if is_whole => {
                stock.held += 1;
                stock.free += i64::from(!devices.is_taken(offer));
            }
            _ => stock.is_partial = true,
        }
    }
    Some(stock)
}
