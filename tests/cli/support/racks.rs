//! Nodes in racks, and seeded random work that asks for a place among them.

use serde_json::{Value, json};

use super::objects::*;

pub const BLOCK: &str = "example.com/block";
pub const RACK: &str = "example.com/rack";
pub const HOST: &str = "kubernetes.io/hostname";
pub const REQUIRED: &str = "kueue.x-k8s.io/podset-required-topology";
pub const PREFERRED: &str = "kueue.x-k8s.io/podset-preferred-topology";
pub const UNCONSTRAINED: &str = "kueue.x-k8s.io/podset-unconstrained-topology";
pub const SLICE_LEVEL: &str = "kueue.x-k8s.io/podset-slice-required-topology";
pub const SLICE_SIZE: &str = "kueue.x-k8s.io/podset-slice-size";
pub const LAYERS: &str = "kueue.x-k8s.io/podset-slice-required-topology-constraints";
pub const RANK: &str = "kueue.x-k8s.io/pod-group-pod-index";
pub const TAG: &str = "kueue.x-k8s.io/workload";

/// A Ready node of that flavor, with room for this much.
pub fn host(flavor: &str, block: &str, rack: &str, name: &str, room: Value) -> Value {
    let room = json!({"cpu": "1000", "memory": "1Ti", "pods": "1000"}).merged(room);
    let status = json!({"capacity": room, "allocatable": room, "conditions": [condition("Ready", "True", "Ready")]});
    let labels = json!({"gpu": flavor, BLOCK: block, RACK: rack, HOST: name});
    object("Node", "", name).with("/metadata/labels", labels).with("/status", status)
}

/// The flavor `h100` with a topology down to hosts, and `a100` with one that ends at racks.
pub fn topologies() -> Vec<Value> {
    let mut objects = Vec::new();
    for (name, levels) in [("h100", &[BLOCK, RACK, HOST][..]), ("a100", &[BLOCK, RACK])] {
        let levels = Value::from_iter(levels.iter().map(|level| json!({"nodeLabel": level})));
        objects.push(object("Topology", "", name).with("/spec/levels", levels));
        objects.push(flavor(name).with("/spec/topologyName", name));
    }
    objects
}

/// Each pod's domain in a pod set's assignment, in order, in whichever API version it is written.
pub fn places(of_set: &Value) -> Vec<String> {
    let assignment = &of_set["topologyAssignment"];
    let mut domains = Vec::new();
    for listed in assignment["domains"].items() {
        domains.push((
            Vec::from_iter(listed["values"].items().iter().map(|value| value.text().to_owned())),
            &listed["count"],
        ));
    }
    for slice in assignment["slices"].items() {
        for at in 0..slice["domainCount"].as_u64().unwrap() as usize {
            let value = |level: &Value| {
                let each = &level["individual"];
                [&level["universal"], &each["prefix"], &each["roots"][at], &each["suffix"]].map(Value::text).concat()
            };
            let counts = &slice["podCounts"];
            let count = counts.get("universal").unwrap_or(&counts["individual"][at]);
            domains.push((slice["valuesPerLevel"].items().iter().map(value).collect(), count));
        }
    }
    domains.into_iter().flat_map(|(values, count)| vec![values.join("/"); count.as_u64().unwrap() as usize]).collect()
}

/// Shapes take turns among so many resources, of which each node has two. So they are spread, and all fit.
const SLOTS: usize = 60;

fn slots(amount: u32) -> Value {
    (0..SLOTS).map(|slot| (format!("example.com/slot{slot}"), amount.to_string())).collect()
}

/// [`topologies`], 32 nodes of each, and the queue `main` with quota for all shapes.
pub fn grid() -> Vec<Value> {
    let mut objects = topologies();
    for (flavor, at) in ["h100", "a100"].into_iter().flat_map(|flavor| (0..32).map(move |at| (flavor, at))) {
        let (block, rack) = (format!("b{}", at / 16), format!("r{}", at / 4 % 4));
        objects.push(host(flavor, &block, &rack, &format!("{flavor}-{block}-{rack}-{}", at % 4), slots(2)));
    }
    objects.push(cluster_queue_with("main", slots(1000).with("/cpu", "10k")));
    objects
}

struct Set {
    count: usize,
    annotations: Value,
}

/// One piece of work.
pub struct Shape {
    pub name: String,
    pub kind: &'static str,
    flavor: &'static str,
    slot: usize,
    sets: Vec<Set>,
}

/// `is_new` is whether Kueue gives pods that ask only for slices an assignment, and knows layers of them.
fn random_set(random: &mut fastrand::Rng, kind: &str, levels: &[&str], is_new: bool) -> Set {
    let (level, lowest) = (*random.choice(levels).unwrap(), *levels.last().unwrap());
    let (any, even) = if kind == "Pod" { (1, 1) } else { (random.usize(1..=4), 2 * random.usize(1..=2)) };
    let size = even.min(2);
    let sliced = json!({SLICE_LEVEL: lowest, SLICE_SIZE: size.to_string()});
    let layers = json!([{"topology": BLOCK, "size": even}, {"topology": lowest, "size": size}]).to_string();
    let (count, annotations) = match random.u8(..if is_new { 8 } else { 6 }) {
        0 | 1 => (if level == HOST { any.min(2) } else { any }, json!({REQUIRED: level})),
        2 => (any, json!({PREFERRED: level})),
        3 => (any, json!({UNCONSTRAINED: "true"})),
        4 => (even, sliced.merged(json!({REQUIRED: BLOCK}))),
        5 => (even, sliced.merged(json!({PREFERRED: RACK}))),
        6 => (even, sliced),
        _ => (even, json!({PREFERRED: BLOCK, LAYERS: layers})),
    };
    Set { count, annotations }
}

pub fn shapes(how_many: usize, is_new: bool) -> Vec<Shape> {
    let shape = |number: usize| {
        let random = &mut fastrand::Rng::with_seed(number as u64);
        let kind = random.choice(["Pod", "group", "Job", "JobSet", "PyTorchJob"]).unwrap();
        let (flavor, levels) =
            if random.u8(..3) > 0 { ("h100", &[BLOCK, RACK, HOST][..]) } else { ("a100", &[BLOCK, RACK][..]) };
        let sets = if ["Pod", "Job"].contains(&kind) { 1 } else { random.usize(1..=2) };
        let mut sets = Vec::from_iter((0..sets).map(|_| random_set(random, kind, levels, is_new)));
        if kind == "PyTorchJob" && sets.len() == 2 {
            // A leader and its workers, which are placed together.
            let annotations = json!({REQUIRED: RACK, "kueue.x-k8s.io/podset-group-name": "all"});
            sets = [1, random.usize(2..=3)].map(|count| Set { count, annotations: annotations.clone() }).into();
        }
        Shape { name: format!("s{number}"), kind, flavor, slot: number % SLOTS, sets }
    };
    (0..how_many).map(shape).collect()
}

impl Shape {
    /// Its container is named for the set's position, by which that is known again in a Workload.
    fn template(&self, at: usize) -> Value {
        let requests = json!({"cpu": format!("{}00m", at + 1), format!("example.com/slot{}", self.slot): "1"});
        json!({"metadata": {"labels": {"queue": "q"}, "annotations": self.sets[at].annotations},
            "spec": {"nodeSelector": {"gpu": self.flavor}, "restartPolicy": "Never",
                "containers": [container(&format!("set{at}"), requests)]}})
    }

    fn replica_type(&self, at: usize) -> &'static str {
        if at + 1 == self.sets.len() { "Worker" } else { "Master" }
    }

    fn job(&self, namespace: &str, name: &str, at: usize) -> Value {
        job(namespace, name, self.sets[at].count).with("/spec/template", self.template(at))
    }

    pub fn owner(&self, namespace: &str) -> Option<Value> {
        let mut owner = match self.kind {
            "Pod" | "group" => return None,
            "Job" => return Some(self.job(namespace, &self.name, 0)),
            kind => object(kind, namespace, &self.name),
        };
        for (at, Set { count, .. }) in self.sets.iter().enumerate() {
            if self.kind == "JobSet" {
                let spec = json!({"parallelism": count, "completions": count, "template": self.template(at)});
                owner["spec"]["replicatedJobs"]
                    .push(json!({"name": format!("set{at}"), "replicas": 1, "template": {"spec": spec}}));
            } else {
                owner["spec"]["pytorchReplicaSpecs"][self.replica_type(at)] =
                    json!({"replicas": count, "template": self.template(at)});
            }
        }
        Some(owner)
    }

    /// All its objects, running. `places` has the domain of each pod of each set, or nothing for pods on no node in particular.
    pub fn running(&self, namespace: &str, places: &[Vec<String>]) -> Vec<Value> {
        let (owner, total) = (self.owner(namespace), self.sets.iter().map(|set| set.count).sum());
        let mut objects = Vec::from_iter(owner.clone());
        for (at, set) in self.sets.iter().enumerate() {
            let mut parent = owner.clone();
            if self.kind == "JobSet" {
                parent = parent.map(|set| self.job(namespace, &format!("{}-{at}", self.name), at).owned_by(&set));
                objects.extend(parent.clone());
            }
            for rank in 0..set.count {
                let name = format!("{}-{at}-{rank}", self.name);
                let pod = match (self.kind, &parent) {
                    ("group", _) => member(namespace, &name, &self.name, total).labelled(RANK, &rank.to_string()),
                    (_, None) => pod(namespace, &self.name),
                    (_, Some(parent)) => pod(namespace, &name).owned_by(parent),
                };
                let role = match self.kind {
                    "JobSet" => json!({"jobset.sigs.k8s.io/replicatedjob-name": format!("set{at}")}),
                    "PyTorchJob" => json!({"training.kubeflow.org/replica-type": self.replica_type(at).to_lowercase()}),
                    _ => json!({}),
                };
                let place = places.get(at).map_or("any", |places| &places[rank]);
                let node = if place.contains('/') {
                    format!("a100-{}-{}", place.replace('/', "-"), rank % 4)
                } else {
                    place.into()
                };
                objects
                    .push(pod.merged(self.template(at)).merged(json!({"metadata": {"labels": role}})).on_node(&node));
            }
        }
        objects
    }

    /// Its Workload among those of its namespace.
    pub fn workload<'a>(&self, workloads: &'a [Value]) -> Option<&'a Value> {
        workloads.iter().find(|it| it.name() == self.name || it["metadata"]["ownerReferences"][0]["name"] == self.name)
    }
}

/// All that a Workload says of each set's charge and place, in the order of the shape's sets.
pub fn essence(workload: &Value) -> Value {
    let mut sets = Vec::from_iter(
        workload["spec"]["podSets"].items().iter().zip(workload["status"]["admission"]["podSetAssignments"].items()),
    );
    sets.sort_by_key(|(set, _)| set["template"]["spec"]["containers"][0]["name"].text());
    let of_set = |(set, assigned): (&Value, &Value)| {
        let flavors =
            std::collections::BTreeSet::from_iter(assigned["flavors"].as_object().unwrap().values().map(Value::text));
        json!({"name": set["name"], "request": set["topologyRequest"], "flavors": flavors, "usage": assigned["resourceUsage"],
            "levels": assigned["topologyAssignment"]["levels"], "places": places(assigned)})
    };
    sets.into_iter().map(of_set).collect()
}
