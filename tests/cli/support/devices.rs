//! Devices, the claims on them, and seeded random work that has such claims.

use fastrand::Rng;
use serde_json::{Value, json};

use super::objects::*;

pub const DRIVER: &str = "gpu.example.com";
/// The extended resource that the class `gpu` backs in [`hardware`].
const EXTENDED: &str = "example.com/card";

pub fn selectors(expression: &str) -> Value {
    json!([{"cel": {"expression": expression}}])
}

fn is_of_type(kind: &str) -> String {
    format!("device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == '{kind}'")
}

/// The class of the devices whose type is its name.
pub fn class(name: &str) -> Value {
    object("DeviceClass", "", name).with("/spec/selectors", selectors(&is_of_type(name)))
}

pub fn device(kind: &str, index: usize) -> Value {
    json!({"name": format!("{kind}-{index}"), "attributes": {"type": {"string": kind}, "index": {"int": index}}})
}

/// A pool of one slice.
pub fn slice(name: &str, node: &str, devices: impl IntoIterator<Item = Value>) -> Value {
    let pool = json!({"name": name, "generation": 1, "resourceSliceCount": 1});
    let spec = json!({"driver": DRIVER, "nodeName": node, "pool": pool, "devices": Value::from_iter(devices)});
    object("ResourceSlice", "", name).with("/spec", spec)
}

/// What a claim asks for.
pub fn wish(class: &str, count: usize) -> Value {
    json!({"requests": [{"name": "r0", "exactly": {"deviceClassName": class, "count": count}}]})
}

pub fn claim_template(namespace: &str, name: &str, wish: &Value) -> Value {
    object("ResourceClaimTemplate", namespace, name).with("/spec/spec/devices", wish.clone())
}

/// The running pod with a claim from each of these templates, after those claims.
pub fn claiming(mut pod: Value, templates: &[&Value]) -> Vec<Value> {
    let (mut objects, mut entries, mut statuses) = (Vec::new(), Vec::new(), Vec::new());
    for (at, template) in templates.iter().enumerate() {
        let (entry, own) = (format!("c{at}"), format!("{}-c{at}", pod.name()));
        entries.push(json!({"name": entry, "resourceClaimTemplateName": template.name()}));
        statuses.push(json!({"name": entry, "resourceClaimName": own}));
        objects.push(object("ResourceClaim", pod.namespace(), &own).with("/spec", template["spec"]["spec"].clone()));
    }
    pod["spec"]["resourceClaims"] = entries.into();
    objects.push(pod.with("/status/resourceClaimStatuses", statuses));
    objects
}

/// Whole GPUs and NICs, partitions that consume counters, and cards that are shared by capacity.
pub fn hardware() -> Vec<Value> {
    let partition = |index: usize| {
        let (memory, cores) = [("5Gi", "14"), ("9856Mi", "28"), ("20Gi", "42500m")][index % 3];
        device("mig", index)
            .with("/attributes/profile/string", format!("{}g", index % 3 + 1))
            .with("/capacity/memory/value", memory)
            .with(
                "/consumesCounters",
                json!([{"counterSet": "card", "counters": {"memory": {"value": memory}, "cores": {"value": cores}}}]),
            )
    };
    let shared = |index: usize| {
        let policy = [
            json!({"default": "2Gi", "validRange": {"min": "1Gi", "max": "40Gi", "step": "512Mi"}}),
            json!({"default": "4Gi", "validValues": ["1Gi", "4Gi", "16Gi"]}),
            Value::Null,
        ];
        let capacity = json!({"memory": {"value": "40Gi", "requestPolicy": policy[index % 3]}});
        device("shared", index).merged(json!({"allowMultipleAllocations": true, "capacity": capacity}))
    };
    let counters = json!([{"name": "card", "counters": {"memory": {"value": "80Gi"}, "cores": {"value": "100"}}}]);
    let dearest = || partition(2).with("/consumesCounters/0/counters/memory/value", "79Gi");
    let of_partitions =
        |name, devices: Vec<Value>| slice(name, "h100", devices).with("/spec/sharedCounters", counters.clone());
    let mut objects = Vec::from(["old-gpu", "nic", "mig", "shared", "unmapped"].map(class));
    objects.extend([
        class("gpu").with("/spec/extendedResourceName", EXTENDED),
        slice("whole", "h100", ["gpu", "old-gpu", "nic"].iter().flat_map(|kind| (0..24).map(|at| device(kind, at)))),
        slice("shared", "h100", (0..27).map(shared)),
        of_partitions("mig", (0..27).map(partition).collect()).with("/spec/pool/generation", 2),
        // Neither an earlier generation counts, nor a pool that lacks a slice.
        of_partitions("stale", vec![dearest()]).with("/spec/pool/name", "mig"),
        of_partitions("half", vec![dearest()]).with("/spec/pool/resourceSliceCount", 2),
    ]);
    objects
}

/// Kueue's settings for [`hardware`]. 0.14 has no counters or capacities, so there all is counted.
pub fn settings(version: &str) -> Value {
    let is_old = version.starts_with("0.14.");
    let mapping = |name: &str, classes: &[&str]| json!({"name": name, "deviceClassNames": classes});
    let measured = |name, class, source: &str, gauge: &str| {
        let selector = &selectors(&format!("device.driver == '{DRIVER}'"))[0];
        let sources = json!([{source: {"name": gauge, "driver": DRIVER, "deviceSelector": selector}}]);
        mapping(name, &[class]).merged(json!({"sources": (!is_old).then_some(sources)}))
    };
    let mut mappings = vec![
        mapping("example.com/gpus", &["gpu", "old-gpu"]),
        mapping("nics", &["nic"]),
        measured("mig-memory", "mig", "counter", "memory"),
        measured("shared-memory", "shared", "capacity", "memory"),
    ];
    mappings.extend((!is_old).then(|| measured("mig-cores", "mig", "counter", "cores")));
    let gate = if is_old { "DynamicResourceAllocation" } else { "KueueDRAIntegrationConsumableCapacity" };
    json!({"featureGates": {gate: true}, "resources": {"deviceClassMappings": mappings, "excludeResourcePrefixes": ["nics"]}})
}

pub fn quota() -> Value {
    json!({"cpu": "1M", "memory": "1Pi", "example.com/gpus": "1M", EXTENDED: "1M", "nics": "1M", "mig-memory": "1Pi",
        "mig-cores": "1M", "shared-memory": "1Pi"})
}

fn random_request(random: &mut Rng, at: usize) -> Value {
    let class = random.choice(["gpu", "old-gpu", "nic", "mig", "mig", "shared", "shared"]).unwrap();
    let count = (random.u8(..4) > 0).then(|| random.usize(1..4));
    let (own, size) = (format!("device.attributes['{DRIVER}']"), format!("device.capacity['{DRIVER}'].memory"));
    let mut choices = vec![
        format!("{own}.index >= 0"),
        format!("{own}.index in [0, 3, 6, 9, 12, 15, 18, 21]"),
        format!("{own}.index in [1, 4, 7, 10, 13, 16, 19, 22] || {own}.type.startsWith(\"old\")"),
    ];
    if class == "mig" {
        choices.extend([
            format!("{own}.profile == '2g'"),
            format!("has({own}.profile) && !({own}.profile == '3g')"),
            format!("{size}.compareTo(quantity('6Gi')) < 0"),
            format!("{size}.isGreaterThan(quantity('5Gi'))"),
        ]);
    }
    let selected = (random.u8(..3) > 0).then(|| selectors(&random.choice(choices).unwrap()));
    let asked = random.choice(["100Mi", "1Gi", "1300Mi", "5G", "16Gi"]).filter(|_| class == "shared" && random.bool());
    let capacity = asked.map(|memory| json!({"requests": {"memory": memory}}));
    let exactly = json!({"deviceClassName": class, "count": count, "selectors": selected, "capacity": capacity});
    json!({"name": format!("r{at}")}).merged(json!({"exactly": exactly}))
}

fn random_wish(random: &mut Rng) -> Value {
    let wish = json!({"requests": Value::from_iter((0..random.usize(1..3)).map(|at| random_request(random, at)))});
    match random.u8(..12) {
        0 => wish.with("/constraints", json!([{"matchAttribute": format!("{DRIVER}/type")}])),
        1 => wish.with("/config", json!([{"opaque": {"driver": DRIVER, "parameters": {"sharing": "none"}}}])),
        2 => wish.with("/requests/0/exactly/adminAccess", true),
        _ => wish,
    }
}

/// Pods, each with the templates of its claims.
type Members = Vec<(Value, Vec<Value>)>;

/// A pod, a group or a Job.
pub struct Shape {
    pub name: String,
    job: Option<Value>,
    members: Members,
    /// Whether it has a claim that no release can count.
    pub is_uncountable: bool,
}

impl Shape {
    /// As it runs in namespace `a`.
    pub fn running(&self) -> Vec<Value> {
        let with_claims = |(pod, templates): &(Value, Vec<Value>)| claiming(pod.clone(), &Vec::from_iter(templates));
        let pods = Vec::from_iter(self.members.iter().flat_map(with_claims));
        let claims = || pods.last().unwrap()["spec"]["resourceClaims"].clone();
        let job = self.job.clone().map(|job| job.with("/spec/template/spec/resourceClaims", claims()));
        job.into_iter().chain(pods).collect()
    }

    pub fn pods(&self) -> impl Iterator<Item = &str> {
        self.members.iter().map(|(pod, _)| pod.name())
    }

    /// What a user would submit for it.
    pub fn submitted(&self) -> Vec<Value> {
        let mut objects = self.running();
        objects.retain(|object| object.kind() == if self.job.is_some() { "Job" } else { "Pod" });
        let submit = |object: Value| {
            let patch = json!({"metadata": {"namespace": "native"}, "spec": {"nodeName": null}, "status": null});
            object.labelled(QUEUE_NAME, "q").merged(patch)
        };
        objects.into_iter().map(submit).collect()
    }
}

/// The templates of namespace `a`, and 272 shapes that use them.
pub fn random_work() -> (Vec<Value>, Vec<Shape>) {
    let random = &mut Rng::with_seed(14);
    let usual = Vec::from_iter((0..90).map(|at| claim_template("a", &format!("t{at}"), &random_wish(random))));
    let odd = [
        ("unmapped", wish("unmapped", 1)),
        ("all", json!({"requests": [{"name": "r0", "exactly": {"deviceClassName": "gpu", "allocationMode": "All"}}]})),
        (
            "either",
            json!({"requests": [{"name": "r0", "firstAvailable": [{"name": "one", "deviceClassName": "gpu"}]}]}),
        ),
    ]
    .map(|(name, wish)| claim_template("a", name, &wish));
    let mut shapes = Vec::new();
    for at in 0..272 {
        let (name, is_uncountable) = (format!("s{at}"), at >= 260);
        let role = |random: &mut Rng, pods: Vec<Value>| -> Members {
            let mut templates = Vec::from_iter((0..random.usize(1..3)).map(|_| random.choice(&usual).unwrap().clone()));
            templates.extend(is_uncountable.then(|| odd[at % 3].clone()));
            let cards = (random.u8(..4) == 0).then(|| random.usize(1..3).to_string());
            let requests = json!({"cpu": format!("{}m", 100 * random.usize(1..20))}).merged(json!({EXTENDED: cards}));
            let shaped = |pod: Value| pod.requesting(requests.clone()).with("/spec/nodeSelector/gpu", "h100");
            pods.into_iter().map(|pod| (shaped(pod), templates.clone())).collect()
        };
        let (mut job, mut members) = (None, Members::new());
        if at % 10 == 0 {
            let owner = super::objects::job("a", &name, random.usize(1..4));
            members = role(random, pods_of(&owner, owner["spec"]["parallelism"].as_u64().unwrap() as usize));
            let spec = members[0].0["spec"].clone().merged(json!({"nodeName": null}));
            job = Some(owner.with("/spec/template/spec", spec));
        } else if at % 10 == 5 {
            let pods = Vec::from_iter((0..3).map(|index| member("a", &format!("{name}-{index}"), &name, 3)));
            for like in pods.chunks(2) {
                members.extend(role(random, like.into()));
            }
        } else {
            members = role(random, vec![pod("a", &name)]);
        }
        shapes.push(Shape { name, job, members, is_uncountable });
    }
    (usual.into_iter().chain(odd).collect(), shapes)
}
