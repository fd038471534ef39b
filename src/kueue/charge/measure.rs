//! Charges a request for devices by a counter or a capacity, where its mapping names one (Kueue's `pkg/dra`).
//!
//! Kueue charges before any device is chosen, so it takes the dearest one that the request could get.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use crate::k8s::device::{Capacity, Device, Exactly, Inventory, Range, Sieve};
use crate::k8s::quantity::{Quantities, Quantity};
use crate::kueue::install::config::{Config, Gauge, Source};

#[derive(Clone, Debug)]
pub enum Unmeasured {
    /// The class, or any slice, is not among what was read.
    Unread,
    /// Too few devices suit the request and have the counter or capacity of this name.
    NoDevice(String),
    /// The charge depends on a selector that is beyond `cel`.
    InDoubt,
}

fn within(range: &Range, asked: Quantity) -> Option<Quantity> {
    let whole = |quantity: Quantity| quantity.amount("");
    let mut amount = whole(asked).max(range.min.map_or(0, whole));
    if let Some((min, step)) = range.min.map(whole).zip(range.step.map(whole).filter(|&step| step > 0)) {
        amount = amount.saturating_add((min - amount).rem_euclid(step));
    }
    range.max.is_none_or(|max| amount <= whole(max)).then(|| Quantity::whole(amount))
}

/// What the device would really give, which its policy rounds up. `None` if it would give nothing.
fn granted(capacity: &Capacity, asked: Option<Quantity>) -> Option<Quantity> {
    let Some(policy) = &capacity.request_policy else { return asked.or(Some(capacity.value)) };
    let asked = asked.or(policy.default).unwrap_or(capacity.value);
    match &policy.valid_range {
        _ if !policy.valid_values.is_empty() => policy.valid_values.iter().copied().find(|&valid| valid >= asked),
        Some(range) => within(range, asked),
        None => Some(asked),
    }
}

fn price(source: &Source, name: &String, request: &Exactly, device: &Device) -> Option<Quantity> {
    if source.counter.is_some() {
        return device.consumes_counters.iter().filter_map(|set| Some(set.counters.get(name)?.value)).max();
    }
    granted(device.capacity.get(name)?, request.capacity.requests.get(name).copied())
}

fn by_source(source: &Source, gauge: &Gauge, request: &Exactly, devices: &Inventory) -> Result<Quantity, Unmeasured> {
    let offers = devices.offers();
    let class =
        devices.classes.get(&request.device_class_name).filter(|_| !offers.is_empty()).ok_or(Unmeasured::Unread)?;
    let sieve = Sieve::of([&gauge.device_selector].into_iter().chain(&class.spec.selectors).chain(&request.selectors));
    let (mut suited, mut possible, mut surely) = (0, Vec::new(), None);
    for offer in offers.iter().filter(|offer| offer.slice.driver == gauge.driver) {
        let (passes, price) = (sieve.passes(offer), price(source, &gauge.name, request, offer.device));
        if passes != Some(false) {
            suited += 1;
            possible.extend(price);
        }
        if passes == Some(true) {
            surely = surely.max(price);
        }
    }
    let dearest = possible.iter().copied().max().filter(|_| suited >= request.count());
    let dearest = dearest.ok_or_else(|| Unmeasured::NoDevice(gauge.name.clone()))?;
    if surely != Some(dearest) && possible.iter().any(|&price| price != dearest) {
        return Err(Unmeasured::InDoubt);
    }
    Ok(dearest.max(Quantity::ZERO).rounded_up() * Quantity::whole(request.count()))
}

/// Several mappings may measure one class, each by a counter of its own.
fn measure(config: &Config, devices: &Inventory, request: &Exactly) -> Result<Quantities, Unmeasured> {
    let mut charged = Quantities::new();
    for mapping in config.device_mappings(&request.device_class_name) {
        for source in &mapping.sources {
            let Some(gauge) = source.counter.as_ref().or(source.capacity.as_ref()) else { continue };
            let total = charged.entry(mapping.name.clone()).or_default();
            *total = *total + by_source(source, gauge, request, devices)?;
        }
    }
    Ok(charged)
}

/// The answer for each request so far. Finding one takes a look at every device, and many pods ask the same.
#[derive(Debug, Default)]
pub struct Measured(Mutex<BTreeMap<Exactly, Result<Quantities, Unmeasured>>>);

impl Measured {
    pub fn of(&self, config: &Config, devices: &Inventory, request: &Exactly) -> Result<Quantities, Unmeasured> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        known.entry(request.clone()).or_insert_with(|| measure(config, devices, request)).clone()
    }
}
