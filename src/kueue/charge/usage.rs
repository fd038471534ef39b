//! What Kueue charges for a pod's requests: exclusions, then transformations, then devices (`totalRequestsFromPodSets`).

use std::collections::BTreeMap;

use super::claims::{Claimed, Counter};
use super::measure::Measured;
use crate::k8s::device::Inventory;
use crate::k8s::pod::{Pod, PodSpec};
use crate::k8s::quantity::{Amounts, Quantities, Quantity, amounts};
use crate::kueue::install::behaviour::Behaviour;
use crate::kueue::install::config::{DeviceMapping, Resources, Strategy};
use crate::kueue::install::settings::Settings;
use crate::scheduler::need::{Gaps, is_forbidden};
use crate::verdict::problem::{Code, Problem};

/// One way in which Kueue has computed transformations. Each field is the `Behaviour` of that name.
#[derive(Clone, Copy, Debug)]
struct Arithmetic {
    multiplies_by: bool,
    exact: bool,
    retains_plain_input: bool,
    excluded_multiplier: bool,
}

impl Arithmetic {
    /// `asked` is all that the pod asks for, and `kept` what is left of that after exclusions.
    fn transform(self, resources: &Resources, asked: &Quantities, kept: &Quantities) -> Quantities {
        let operand = |quantity: Quantity| if self.exact { quantity } else { quantity.rounded_up() };
        let multipliers = if self.excluded_multiplier { asked } else { kept };
        let (mut charged, mut generated) = (kept.clone(), Quantities::new());
        for rule in &resources.transformations {
            let Some(&plain) = kept.get(&rule.input) else { continue };
            let by = rule.multiply_by.as_ref().filter(|_| self.multiplies_by).and_then(|name| multipliers.get(name));
            let input = by.map_or(plain, |&by| plain * operand(by));
            let retained = rule.strategy != Some(Strategy::Replace);
            for (name, &factor) in &rule.outputs {
                if self.retains_plain_input || !retained || *name != rule.input {
                    let total = generated.entry(name.clone()).or_default();
                    *total = *total + operand(input) * factor;
                }
            }
            if !retained {
                charged.remove(&rule.input);
            } else if !self.retains_plain_input {
                charged.insert(rule.input.clone(), input);
            }
        }
        // Where an output is also asked for, older releases added or dropped it by the order of a map. Adding is the larger.
        for (name, quantity) in generated {
            let total = charged.entry(name).or_default();
            *total = *total + quantity.max(Quantity::ZERO);
        }
        charged
    }
}

/// What a pod is charged. With the release unknown, there may be several right answers.
#[derive(Debug)]
pub struct Charge {
    /// The largest of each resource, which is the cautious one to write.
    pub amounts: Amounts,
    /// Each answer, if they differ.
    pub readings: Vec<Amounts>,
}

/// What Kueue would charge for a pod, whatever its queue.
#[derive(Clone, Copy)]
pub struct Tariff<'a> {
    pub settings: &'a Settings,
    pub devices: &'a Inventory,
    pub measured: &'a Measured,
    pub gaps: &'a Gaps,
}

impl Tariff<'_> {
    fn arithmetics(&self) -> Vec<Arithmetic> {
        let mut all = Vec::new();
        for &multiplies_by in self.settings.has(Behaviour::MultipliesBy).possible() {
            for &exact in self.settings.has(Behaviour::ExactTransforms).possible() {
                for &retains_plain_input in self.settings.has(Behaviour::RetainsPlainInput).possible() {
                    for &excluded_multiplier in self.settings.has(Behaviour::ExcludedMultiplier).possible() {
                        // The changes came in this order, so no release has a later one without the earlier.
                        if exact >= retains_plain_input && retains_plain_input >= excluded_multiplier {
                            all.push(Arithmetic { multiplies_by, exact, retains_plain_input, excluded_multiplier });
                        }
                    }
                }
            }
        }
        all
    }

    pub fn maps_devices(&self) -> bool {
        self.settings.has(Behaviour::ChargesDevices).maybe()
            && self.settings.has(Behaviour::MapsExtendedResources).maybe()
    }

    /// Each resource of the pod that a DeviceClass backs, with that class's mapping if it has one.
    fn backed<'a>(&'a self, pod: &PodSpec) -> Vec<(&'a String, Option<&'a DeviceMapping>)> {
        let mut found = Vec::new();
        for (resource, classes) in &self.devices.backing {
            if self.maps_devices() && pod.asks_for(resource) {
                let eligible =
                    if self.settings.has(Behaviour::NewestDeviceClass).maybe() { &classes[..1] } else { classes };
                found.push((resource, eligible.iter().find_map(|class| self.settings.config.device_mapping(class))));
            }
        }
        found
    }

    /// Devices come last, so neither an exclusion nor a transformation takes them away.
    fn add_devices(&self, pod: &PodSpec, claimed: &Claimed, charged: &mut Quantities) {
        let backed = self.backed(pod);
        for (resource, _) in &backed {
            charged.remove(*resource);
        }
        let mut by_name = BTreeMap::<&String, Vec<&String>>::new();
        for (resource, mapping) in backed {
            by_name.entry(mapping.map_or(resource, |mapping| &mapping.name)).or_default().push(resource);
        }
        for (name, resources) in by_name {
            // In doubt each is counted apart, which never comes to less.
            let at_once = if self.settings.has(Behaviour::CountsBackedApart).maybe() { 1 } else { resources.len() };
            let total = charged.entry(name.clone()).or_default();
            *total = resources.chunks(at_once).fold(*total, |sum, some| sum + pod.devices(some));
        }
        claimed.add_to(charged);
    }

    pub fn without_excluded(&self, mut requests: Quantities) -> Quantities {
        let Settings { config, options, .. } = self.settings;
        let excluded = config.resources.exclude_resource_prefixes.iter().chain(&options.exclude_resource_prefixes);
        requests.retain(|name, _| !excluded.clone().any(|prefix| name.starts_with(prefix)));
        requests
    }

    pub fn ignores_undeclared(&self) -> bool {
        self.settings.config.resources.quota_check_strategy == "IgnoreUndeclared"
            && self.settings.has(Behaviour::QuotaCheckStrategy).maybe()
    }

    fn counter(&self) -> Counter<'_> {
        Counter { settings: self.settings, devices: self.devices, measured: self.measured, gaps: self.gaps }
    }

    pub fn claimed(&self, pod: &Pod) -> Claimed {
        self.counter().of_pod(pod)
    }

    /// What each pod of a pod set will be charged.
    pub fn charge_template(&self, namespace: &str, spec: &PodSpec) -> Charge {
        self.charge(spec, &self.counter().of_template(namespace, spec))
    }

    pub fn charge(&self, pod: &PodSpec, claimed: &Claimed) -> Charge {
        let (resources, requests) = (&self.settings.config.resources, pod.requests());
        let transforms = self.settings.has(Behaviour::Transforms).maybe()
            && resources.transformations.iter().any(|rule| requests.contains_key(&rule.input));
        let asked = transforms.then(|| requests.clone());
        let mut kept = self.without_excluded(requests);
        let Some(asked) = asked else {
            self.add_devices(pod, claimed, &mut kept);
            return Charge { amounts: amounts(&kept), readings: Vec::new() };
        };
        let (mut largest, mut readings) = (Amounts::new(), Vec::new());
        for arithmetic in self.arithmetics() {
            let mut charged = arithmetic.transform(resources, &asked, &kept);
            self.add_devices(pod, claimed, &mut charged);
            let reading = amounts(&charged);
            for (name, &amount) in &reading {
                let most = largest.entry(name.clone()).or_default();
                *most = amount.max(*most);
            }
            readings.push(reading);
        }
        if readings.iter().all(|reading| *reading == largest) {
            readings.clear();
        }
        Charge { amounts: largest, readings }
    }

    /// Why the pod's devices cannot be charged as Kueue would charge them.
    pub fn unchargeable(&self, pod: &PodSpec) -> Option<Problem> {
        let (resource, mapping) = self
            .backed(pod)
            .into_iter()
            .find_map(|(resource, mapping)| Some((resource, mapping.filter(|mapping| !mapping.sources.is_empty())?)))?;
        Some(Code::Unsupported.problem(
            format!("{resource} is mapped to {}, which Kueue counts only in resource claims", mapping.name),
            "skip these pods with a rule",
        ))
    }

    /// Whether the configuration maps DeviceClasses that could not be read, so that any extended resource may be one of them.
    pub fn blind_to_devices(&self) -> bool {
        is_forbidden(self.gaps, "DeviceClass") && !self.settings.config.resources.device_class_mappings.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::kueue::install::config::Config;
    use crate::kueue::{Kueue, Version};
    use crate::scheduler::options::Options;

    fn charged(release: &str, resources: &str, requests: Value) -> Value {
        let text = format!("apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\nresources: {resources}");
        let options = Options { kueue_version: release.parse().ok(), ..Options::default() };
        let kueue = Kueue::new(
            Settings::new(Version::V1beta2, Some(Config::parse(&text).unwrap()), options),
            Default::default(),
        );
        let pod = json!({"containers": [{"resources": {"requests": requests}}]});
        json!(kueue.tariff().charge_template("", &serde_json::from_str(&pod.to_string()).unwrap()).amounts)
    }

    #[test]
    fn transformations_apply_once_to_what_is_not_excluded() {
        let resources = "{excludeResourcePrefixes: [rdma/], transformations: [
            {input: mig, strategy: Replace, outputs: {gpu: 0.25, cpu: -9}}, {input: gpu, outputs: {credits: 10}},
            {input: mem, multiplyBy: gpu, outputs: {total: 1}}, {input: rdma/x, outputs: {credits: 1}}]}";
        assert_eq!(
            charged("0.19.2", resources, json!({"mig": 2, "gpu": 3, "cpu": 1, "mem": 5, "rdma/x": 1})),
            json!({"gpu": 4, "cpu": 1000, "credits": 30, "mem": 5, "total": 15})
        );
    }

    #[test]
    fn each_release_has_its_own_arithmetic_and_an_unknown_one_the_largest() {
        let fraction = "{transformations: [{input: cpu, outputs: {credits: 10}}]}";
        for (release, credits) in
            [("0.14.8", 10), ("0.17.6", 10), ("0.17.7", 3), ("0.18.2", 10), ("0.19.0", 3), ("", 10)]
        {
            assert_eq!(
                charged(release, fraction, json!({"cpu": "250m"})),
                json!({"cpu": 250, "credits": credits}),
                "{release}"
            );
        }
        let product = "{transformations: [{input: mem, multiplyBy: gpu, outputs: {total: 1}}]}";
        for (release, mem) in [("0.16.0", 15), ("0.18.4", 15), ("0.18.5", 5), ("0.19.0", 15), ("0.19.1", 5)] {
            let expected = json!({"gpu": 3, "mem": mem, "total": 15});
            assert_eq!(charged(release, product, json!({"mem": 5, "gpu": 3})), expected, "{release}");
        }
        let excluded = product.replace("{trans", "{excludeResourcePrefixes: [gpu], trans");
        for (release, total) in [("0.19.2", 5), ("0.20.0", 15)] {
            assert_eq!(charged(release, &excluded, json!({"mem": 5, "gpu": 3})), json!({"mem": 5, "total": total}));
        }
    }
}
