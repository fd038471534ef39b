//! What Kueue charges for a pod's resource claims, or why it cannot (its `pkg/dra`).
//!
//! Kueue reads the template. A running pod has a claim that was copied from it, which still tells what the pod holds
//! when the template has been replaced or deleted. Kueue looks at claims only while a Workload waits, so one that it
//! cannot express harms no imported pod; it just goes uncounted.

use super::measure::{Measured, Unmeasured};
use crate::k8s::device::{CLAIM, Exactly, Inventory, SLICE, TEMPLATE, Wish};
use crate::k8s::pod::{Pod, PodClaim, PodSpec};
use crate::k8s::quantity::{Quantities, Quantity};
use crate::kueue::install::behaviour::{Answer, Behaviour};
use crate::kueue::install::settings::Settings;
use crate::scheduler::need::{Gaps, is_forbidden};
use crate::verdict::problem::{Code, Problem};

const SKIP: &str = "skip these pods with a rule";

/// Why a claim is not charged.
#[derive(Debug)]
pub struct Refusal {
    pub problem: Problem,
    /// Whether that is only for want of something that could not be seen.
    pub is_blind: bool,
}

fn refusal(why: impl AsRef<str>, hint: impl AsRef<str>) -> Refusal {
    let message = format!("the devices of the pod's resource claims are not charged: {}", why.as_ref());
    Refusal { problem: Code::ResourceClaims.waivable(message, hint), is_blind: false }
}

fn blind(why: impl AsRef<str>, hint: impl AsRef<str>) -> Refusal {
    Refusal { is_blind: true, ..refusal(why, hint) }
}

/// What a pod's claims come to.
#[derive(Debug, Default)]
pub struct Claimed {
    /// For those that can be charged.
    pub devices: Quantities,
    /// One for each of the others.
    pub refusals: Vec<Refusal>,
}

fn add(total: &mut Quantities, more: &Quantities) {
    for (name, &quantity) in more {
        let sum = total.entry(name.clone()).or_default();
        *sum = *sum + quantity;
    }
}

impl Claimed {
    pub fn add_to(&self, total: &mut Quantities) {
        add(total, &self.devices);
    }
}

#[derive(Clone, Copy)]
pub struct Counter<'a> {
    pub settings: &'a Settings,
    pub devices: &'a Inventory,
    pub measured: &'a Measured,
    pub gaps: &'a Gaps,
}

impl Counter<'_> {
    pub fn of_pod(&self, pod: &Pod) -> Claimed {
        // The claims of a pod that has ended are deleted.
        let made = if pod.finished() { &[][..] } else { &pod.status.resource_claim_statuses };
        self.total(&pod.metadata.namespace, &pod.spec, made)
    }

    /// For pods that are yet to be made.
    pub fn of_template(&self, namespace: &str, spec: &PodSpec) -> Claimed {
        self.total(namespace, spec, &[])
    }

    fn total(&self, namespace: &str, spec: &PodSpec, made: &[PodClaim]) -> Claimed {
        let mut claimed = Claimed::default();
        for entry in &spec.resource_claims {
            match self.claim(namespace, entry, made.iter().find(|made| made.name == entry.name)) {
                Ok(devices) => add(&mut claimed.devices, &devices),
                Err(refusal) => claimed.refusals.push(refusal),
            }
        }
        claimed
    }

    fn check_installation(&self) -> Result<(), Refusal> {
        if !self.settings.config.resources.device_class_mappings.is_empty() || self.settings.config_known() {
            return match self.settings.has(Behaviour::ChargesDevices) {
                Answer::No => Err(refusal(
                    "this Kueue does not count devices",
                    format!(
                        "turn on its gate KueueDRAIntegration (from 0.14 to 0.17, DynamicResourceAllocation), {SKIP}"
                    ),
                )),
                _ => Ok(()),
            };
        }
        Err(blind("Kueue's configuration, which maps them to quota, is unknown", "pass --kueue-config"))
    }

    fn unread(&self, what: &str, kind: &str) -> Refusal {
        let plural = format!("{}s", kind.to_lowercase());
        match is_forbidden(self.gaps, kind) {
            true => blind(format!("{kind}s could not be read"), format!("grant the right to list {plural}")),
            false => blind(
                format!("{what} was not found in resource.k8s.io/v1"),
                format!("check again if it is new, add the {plural} to any files that you pass, {SKIP}"),
            ),
        }
    }

    /// `made` names the claim that the pod got for this entry.
    fn claim(&self, namespace: &str, entry: &PodClaim, made: Option<&PodClaim>) -> Result<Quantities, Refusal> {
        let Some(template) = &entry.resource_claim_template_name else {
            let name = entry.resource_claim_name.as_ref().unwrap_or(&entry.name);
            return Err(refusal(
                format!(
                    "ResourceClaim {name} can be shared by several pods, and Kueue counts only claims from templates"
                ),
                format!("give the pods a ResourceClaimTemplate instead, {SKIP}"),
            ));
        };
        self.check_installation()?;
        if self.settings.config.resources.device_class_mappings.is_empty() {
            return Err(unmapped("Kueue has no deviceClassMappings"));
        }
        let (wishes, name, kind, title) = match made.and_then(|made| made.resource_claim_name.as_ref()) {
            Some(own) => (&self.devices.claims, own, CLAIM, format!("the claim from {TEMPLATE} {template}")),
            None => (&self.devices.templates, template, TEMPLATE, format!("{TEMPLATE} {template}")),
        };
        let wish = wishes.get(namespace).and_then(|all| all.get(name)).ok_or_else(|| self.unread(&title, kind))?;
        let cannot = |what| {
            refusal(
                format!("{title} {what}, which this Kueue cannot count"),
                format!("ask for the devices without that, {SKIP}"),
            )
        };
        let mut total = Quantities::new();
        for request in self.countable(wish).map_err(cannot)? {
            add(&mut total, &self.request(request, &title)?);
        }
        Ok(total)
    }

    /// The requests that cost something, or what the release cannot express. 0.14 admits work with alternatives or
    /// with all devices, but charges nothing for those.
    fn countable<'w>(&self, wish: &'w Wish) -> Result<Vec<&'w Exactly>, &'static str> {
        let has = |behaviour| self.settings.has(behaviour);
        // In doubt these are charged, since no release that takes them counts the devices differently.
        let rejects = |unless| has(Behaviour::ScreensClaims).surely() && !has(unless).maybe();
        if (wish.has_constraints || wish.has_config) && rejects(Behaviour::TakesClaimConfig) {
            return Err("has constraints or a configuration");
        }
        let mut countable = Vec::new();
        for request in &wish.requests {
            let request = request.exactly.as_ref().ok_or("lists alternatives (firstAvailable)")?;
            if request.admin_access == Some(true) && has(Behaviour::AdminAccessIsFree).surely() {
                continue;
            }
            if request.admin_access == Some(true) && has(Behaviour::ScreensClaims).maybe() {
                return Err("asks for admin access");
            }
            if request.allocation_mode.as_ref().is_some_and(|mode| mode != "ExactCount") {
                return Err("asks for all devices (allocationMode: All)");
            }
            if !request.selectors.is_empty() && rejects(Behaviour::TakesSelectors) {
                return Err("has selectors");
            }
            countable.push(request);
        }
        Ok(countable)
    }

    fn request(&self, request: &Exactly, title: &str) -> Result<Quantities, Refusal> {
        let (config, class) = (&self.settings.config, &request.device_class_name);
        let Some(mapping) = config.device_mapping(class) else {
            return Err(unmapped(&format!("DeviceClass {class} is not in Kueue's deviceClassMappings")));
        };
        if mapping.sources.is_empty() {
            return Ok(Quantities::from([(mapping.name.clone(), Quantity::whole(request.count()))]));
        }
        self.measured.of(config, self.devices, request).map_err(|why| match why {
            Unmeasured::Unread if self.devices.classes.contains_key(class) => self.unread(&format!("a {SLICE}"), SLICE),
            Unmeasured::Unread if is_forbidden(self.gaps, "DeviceClass") => {
                blind("DeviceClasses could not be read", "grant the right to list deviceclasses")
            }
            Unmeasured::Unread => blind(format!("DeviceClass {class} was not found"), format!("create it, {SKIP}")),
            Unmeasured::NoDevice(gauge) => refusal(
                format!(
                    "{} is charged by {gauge}, which too few of the devices that suit {title} can give",
                    mapping.name
                ),
                format!("compare that mapping's sources with the driver's ResourceSlices, {SKIP}"),
            ),
            Unmeasured::InDoubt => blind(
                format!(
                    "what {title} costs in {} depends on a selector that the importer cannot evaluate",
                    mapping.name
                ),
                SKIP,
            ),
        })
    }
}

fn unmapped(why: &str) -> Refusal {
    refusal(why, format!("add the mappings that `importer suggest --queues` drafts, {SKIP}"))
}

pub fn not_covered(queue: &str, resource: &str) -> Problem {
    let why = format!("ClusterQueue {queue} has no quota for {resource}");
    refusal(why, "add it to the queue's coveredResources").problem
}
