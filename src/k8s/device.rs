//! Dynamic resource allocation: the classes of devices, the claims on them, and the slices in which drivers list them.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::resource::v1 as api;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, from_str};

use super::cel::{self, Datum, Expression};
use super::fields::Fields;
use super::fields::Keep::{Blank, Part, Whole};
use super::object::{Object, nullable};
use super::quantity::{Quantities, Quantity};
use super::resource::Resource;

pub const CLAIM: &str = "ResourceClaim";
pub const TEMPLATE: &str = "ResourceClaimTemplate";
pub const SLICE: &str = "ResourceSlice";

pub fn claims() -> Resource {
    Resource::of::<api::ResourceClaim>()
}

pub fn templates() -> Resource {
    Resource::of::<api::ResourceClaimTemplate>()
}

pub fn slices() -> Resource {
    Resource::of::<api::ResourceSlice>()
}

/// What a snapshot keeps of one of these kinds. A driver's configuration is opaque, and may hold a secret.
pub fn fields(kind: &str) -> Fields {
    const SPEC: Fields = &[("devices", Part(&[("requests", Whole), ("constraints config", Blank)]))];
    const RESULTS: Fields = &[("results", Part(&[("driver pool device adminAccess", Whole)]))];
    const DEVICE: Fields = &[("name nodeName attributes capacity consumesCounters allowMultipleAllocations", Whole)];
    match kind {
        CLAIM => &[("spec", Part(SPEC)), ("status", Part(&[("allocation", Part(&[("devices", Part(RESULTS))]))]))],
        TEMPLATE => &[("spec", Part(&[("spec", Part(SPEC))]))],
        SLICE => &[("spec", Part(&[("driver pool nodeName", Whole), ("devices", Part(DEVICE))]))],
        _ => &[
            ("metadata", Part(&[("name creationTimestamp", Whole)])),
            ("spec", Part(&[("extendedResourceName selectors", Whole)])),
        ],
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default)]
pub struct Selector {
    cel: Cel,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default)]
struct Cel {
    expression: String,
}

/// Selectors that a device has to pass, all of them.
pub struct Sieve(Vec<Expression>);

impl Sieve {
    pub fn of<'a>(selectors: impl IntoIterator<Item = &'a Selector>) -> Self {
        Self(selectors.into_iter().map(|selector| Expression::parse(&selector.cel.expression)).collect())
    }

    /// `None` if that is unknown.
    pub fn passes(&self, offer: &Offer) -> Option<bool> {
        let device = offer.device.as_seen_by_selectors(&offer.slice.driver);
        cel::all(self.0.iter().map(|expression| expression.holds(&device)))
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Class {
    pub metadata: ClassMeta,
    pub spec: ClassSpec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClassMeta {
    pub name: String,
    creation_timestamp: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClassSpec {
    pub extended_resource_name: String,
    #[serde(deserialize_with = "nullable")]
    pub selectors: Vec<Selector>,
}

/// What a claim, or a template of claims, asks for.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Wish {
    #[serde(deserialize_with = "nullable")]
    pub requests: Vec<Request>,
    #[serde(rename = "constraints", deserialize_with = "is_given")]
    pub has_constraints: bool,
    #[serde(rename = "config", deserialize_with = "is_given")]
    pub has_config: bool,
}

fn is_given<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    let value = Value::deserialize(deserializer)?;
    Ok(!value.is_null() && value.as_array().is_none_or(|items| !items.is_empty()))
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Request {
    /// `None` where it lists alternatives instead.
    pub exactly: Option<Exactly>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Exactly {
    pub device_class_name: String,
    pub allocation_mode: Option<String>,
    count: Option<i64>,
    pub admin_access: Option<bool>,
    #[serde(deserialize_with = "nullable")]
    pub selectors: Vec<Selector>,
    pub capacity: Wanted,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default)]
pub struct Wanted {
    pub requests: Quantities,
}

impl Exactly {
    /// The API server fills in the default, which a manifest may lack.
    pub fn count(&self) -> i64 {
        self.count.unwrap_or(1)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OfDevices<T> {
    devices: T,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TemplateSpec {
    spec: OfDevices<Wish>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClaimStatus {
    allocation: Option<OfDevices<Results>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Results {
    results: Vec<Allocated>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Allocated {
    driver: String,
    pool: String,
    device: String,
    admin_access: Option<bool>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Slice {
    pub driver: String,
    pool: Pool,
    node_name: String,
    #[serde(deserialize_with = "nullable")]
    devices: Vec<Device>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Pool {
    name: String,
    generation: i64,
    resource_slice_count: usize,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Device {
    name: String,
    node_name: Option<String>,
    attributes: BTreeMap<String, Attribute>,
    pub capacity: BTreeMap<String, Capacity>,
    pub consumes_counters: Vec<Consumption>,
    pub allow_multiple_allocations: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Attribute {
    string: Option<String>,
    int: Option<i64>,
    bool: Option<bool>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Consumption {
    /// Of each, only its value is set.
    pub counters: BTreeMap<String, Capacity>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Capacity {
    pub value: Quantity,
    pub request_policy: Option<Box<Policy>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Policy {
    pub default: Option<Quantity>,
    pub valid_values: Vec<Quantity>,
    pub valid_range: Option<Range>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Range {
    pub min: Option<Quantity>,
    pub max: Option<Quantity>,
    pub step: Option<Quantity>,
}

/// A name with no domain is in that of the driver.
fn by_domain<T>(driver: &str, entries: &BTreeMap<String, T>, datum: impl Fn(&T) -> Datum) -> Datum {
    let mut domains = BTreeMap::<String, BTreeMap<_, _>>::new();
    for (name, entry) in entries {
        let (domain, name) = name.split_once('/').unwrap_or((driver, name));
        domains.entry(domain.into()).or_default().insert(name.into(), datum(entry));
    }
    Datum::Domains(domains)
}

impl Device {
    pub fn as_seen_by_selectors(&self, driver: &str) -> Datum {
        let attribute = |Attribute { string, int, bool }: &Attribute| {
            string.clone().map(Datum::Text).or(int.map(Datum::Int)).or(bool.map(Datum::Bool)).unwrap_or(Datum::Opaque)
        };
        Datum::Map(BTreeMap::from([
            ("driver".into(), Datum::Text(driver.into())),
            ("attributes".into(), by_domain(driver, &self.attributes, attribute)),
            ("capacity".into(), by_domain(driver, &self.capacity, |capacity| Datum::Quantity(capacity.value))),
        ]))
    }
}

/// A device, and where it is listed.
pub struct Offer<'a> {
    pub slice: &'a Slice,
    pub device: &'a Device,
}

impl Offer<'_> {
    /// Empty if it is not in one node.
    pub fn node(&self) -> &str {
        self.device.node_name.as_ref().unwrap_or(&self.slice.node_name)
    }
}

/// By namespace, and then by name.
pub type Wishes = BTreeMap<String, BTreeMap<String, Wish>>;

#[derive(Debug, Default)]
pub struct Inventory {
    pub classes: BTreeMap<String, Class>,
    /// The names of the classes that back each extended resource. Kubernetes allocates from the first.
    pub backing: BTreeMap<String, Vec<String>>,
    pub claims: Wishes,
    pub templates: Wishes,
    slices: BTreeMap<String, Slice>,
    /// The driver, pool and name of each device that a claim has.
    taken: BTreeSet<[String; 3]>,
}

impl Inventory {
    /// Takes in an object if it is of one of these kinds, and says whether it was.
    pub fn add(&mut self, kind: &str, raw: &str) -> serde_json::Result<bool> {
        match kind {
            "DeviceClass" => self.add_class(from_str(raw)?),
            CLAIM => {
                let Object::<OfDevices<Wish>, ClaimStatus> { metadata, spec, status } = from_str(raw)?;
                let results = status.allocation.unwrap_or_default().devices.results.into_iter();
                let held = results.filter(|result| result.admin_access != Some(true));
                self.taken.extend(held.map(|result| [result.driver, result.pool, result.device]));
                self.claims.entry(metadata.namespace).or_default().insert(metadata.name, spec.devices);
            }
            TEMPLATE => {
                let Object::<TemplateSpec> { metadata, spec, .. } = from_str(raw)?;
                self.templates.entry(metadata.namespace).or_default().insert(metadata.name, spec.spec.devices);
            }
            SLICE => {
                let Object::<Slice> { metadata, spec, .. } = from_str(raw)?;
                self.slices.insert(metadata.name, spec);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn add_class(&mut self, class: Class) {
        let (name, resource) = (class.metadata.name.clone(), class.spec.extended_resource_name.clone());
        if self.classes.insert(name.clone(), class).is_none() && !resource.is_empty() {
            let names = self.backing.entry(resource).or_default();
            names.push(name);
            // The newest, and of those the first by name.
            let made = |name: &String| self.classes.get(name).map(|class| &class.metadata.creation_timestamp);
            names.sort_by(|one, other| made(other).cmp(&made(one)).then(one.cmp(other)));
        }
    }

    /// The devices of each pool's newest generation, if all its slices are there.
    pub fn offers(&self) -> Vec<Offer<'_>> {
        let (mut pools, mut offers) = (BTreeMap::<_, Vec<&Slice>>::new(), Vec::new());
        for slice in self.slices.values() {
            pools.entry((&slice.driver, &slice.pool.name)).or_default().push(slice);
        }
        for mut slices in pools.into_values() {
            let newest = slices.iter().map(|slice| slice.pool.generation).max();
            slices.retain(|slice| Some(slice.pool.generation) == newest);
            for slice in slices.iter().filter(|slice| slice.pool.resource_slice_count == slices.len()) {
                offers.extend(slice.devices.iter().map(|device| Offer { slice, device }));
            }
        }
        offers
    }

    pub fn is_taken(&self, Offer { slice, device }: &Offer) -> bool {
        self.taken.contains(&[&slice.driver, &slice.pool.name, &device.name].map(String::clone))
    }
}
