//! GPU clusters with no queue yet, whose nodes say what they hold: built by hand, or drawn from a seed.

use fastrand::Rng;
use serde_json::{Value, json};

use super::objects::*;

pub const MODEL: &str = "nvidia.com/gpu.product";
pub const URGENT: i32 = 1000;

/// A node of 32 cpu. Its name up to the dash is its pool, and its model if it has GPUs. Those are tainted.
pub fn machine(name: &str, gpus: u32) -> Value {
    let pool = name.split('-').next().unwrap();
    let room = json!({"cpu": "32", "memory": "128Gi", "pods": "110"});
    let machine = object("Node", "", name).labelled("pool", pool).with("/status/allocatable", room);
    let machine = machine.with("/status/conditions", json!([condition("Ready", "True", "Ready")]));
    if gpus == 0 {
        return machine;
    }
    machine.labelled(MODEL, pool).merged(json!({"status": {"allocatable": {GPU: gpus.to_string()}},
        "spec": {"taints": [{"key": "accelerated", "effect": "NoSchedule"}]}}))
}

/// The spec of a pod that asks for 2 cpu and so many GPUs, and with any tolerates a [`machine`]'s taint.
pub fn asking(gpus: u32) -> Value {
    let requests = json!({"cpu": "2", "memory": "4Gi"}).merged(json!({GPU: (gpus > 0).then(|| gpus.to_string())}));
    let tolerations = (gpus > 0).then(|| json!([{"key": "accelerated", "operator": "Exists"}]));
    json!({"containers": [container("main", requests)]}).merged(json!({"tolerations": tolerations}))
}

pub fn urgent(spec: Value) -> Value {
    spec.merged(json!({"priorityClassName": "urgent", "priority": URGENT}))
}

/// A running pod with no owner.
pub fn lone(namespace: &str, name: &str, node: &str, spec: &Value) -> Value {
    object("Pod", namespace, name).with("/spec", spec.clone()).on_node(node).with("/status", running())
}

fn template(name: &str, spec: &Value) -> Value {
    json!({"metadata": {"labels": {"app": name}}, "spec": spec})
}

/// A Deployment, StatefulSet or Job, and then a running pod of it on each of these nodes.
pub fn family(kind: &str, namespace: &str, name: &str, nodes: &[&str], spec: &Value) -> Vec<Value> {
    let owner = match kind {
        "Job" => job(namespace, name, nodes.len())
            .with("/spec/template", template(name, spec).with("/spec/restartPolicy", "Never")),
        _ => {
            app(kind, namespace, name).with("/spec/template", template(name, spec)).with("/spec/replicas", nodes.len())
        }
    };
    let pod = |(at, node): (usize, &&str)| {
        lone(namespace, &format!("{name}-{at}"), node, spec).labelled("app", name).owned_by(&owner)
    };
    std::iter::once(owner.clone()).chain(nodes.iter().enumerate().map(pod)).collect()
}

/// A CronJob with no Job at the moment.
pub fn idle(namespace: &str, name: &str, pods: usize, spec: &Value) -> Value {
    let job = json!({"parallelism": pods, "completions": pods, "template": template(name, spec).with("/spec/restartPolicy", "Never")});
    object("CronJob", namespace, name).with("/spec", json!({"schedule": "0 0 29 2 *", "jobTemplate": {"spec": job}}))
}

/// Three teams, of which two share a queue across namespaces, and a rule that skips what is called `legacy`.
pub fn mapping(prefix: &str) -> String {
    format!(
        "- {{match: {{labels: {{app: legacy}}}}, skip: true}}\n\
         - {{match: {{namespaces: [{prefix}a]}}, toQueue: {prefix}red}}\n\
         - {{match: {{namespaces: [{prefix}b, {prefix}c]}}, toQueue: {prefix}blue}}\n"
    )
}

struct Room {
    node: Value,
    cpu: u32,
    gpus: u32,
}

fn draw_nodes(random: &mut Rng) -> Vec<Room> {
    let mut rooms = Vec::new();
    for (pool, gpus) in [("a100", 4), ("h100", 8), ("plain", 0)] {
        let taints = match random.u8(..4) {
            _ if gpus == 0 => Value::Null,
            0 => Value::Null,
            1 => json!([{"key": GPU, "value": "present", "effect": "NoSchedule"}]),
            _ => json!([{"key": "accelerated", "effect": "NoSchedule"}]),
        };
        for at in 0..random.u8(1..=2) {
            let node = machine(&format!("{pool}-{at}"), gpus).merged(json!({"spec": {"taints": taints}}));
            rooms.push(Room { node, cpu: 32, gpus });
        }
    }
    rooms
}

/// Finds nodes for up to `pods` pods in one pool, as long as there is room.
fn draw_places(random: &mut Rng, rooms: &mut [Room], pool: &str, gpus: u32, pods: usize) -> Vec<String> {
    let mut places = Vec::new();
    for _ in 0..pods {
        let fits = |room: &&mut Room| room.node.label("pool") == Some(pool) && room.cpu >= 2 && room.gpus >= gpus;
        if let Some(room) = random.choice(Vec::from_iter(rooms.iter_mut().filter(fits))) {
            (room.cpu, room.gpus) = (room.cpu - 2, room.gpus - gpus);
            places.push(room.node.name().to_owned());
        }
    }
    places
}

/// Nodes of two models and plain ones, and work of every kind in the namespaces `{prefix}a` to `{prefix}c`.
pub fn draw(seed: u64, prefix: &str) -> Vec<Value> {
    let mut random = Rng::with_seed(seed);
    let (mut rooms, teams) = (draw_nodes(&mut random), ["a", "b", "c"].map(|team| format!("{prefix}{team}")));
    let mut objects: Vec<Value> =
        teams.iter().map(|team| namespace(team)).chain(rooms.iter().map(|room| room.node.clone())).collect();
    for at in 0..random.usize(7..=11) {
        let (pool, team) = (["a100", "h100", "plain"][random.usize(..3)], &teams[random.usize(..3)]);
        let gpus = if pool == "plain" { 0 } else { random.u32(1..=2) };
        let selector =
            [json!({"pool": pool}), json!({MODEL: (gpus > 0).then_some(pool)}), Value::Null][random.usize(..3)].clone();
        let tolerations = (gpus > 0 || random.u8(..4) == 0).then(|| json!([{"operator": "Exists"}]));
        let spec = asking(gpus).merged(json!({"nodeSelector": selector, "tolerations": tolerations}));
        let kind =
            ["Deployment", "Deployment", "Deployment", "StatefulSet", "Job", "Pod", "CronJob"][random.usize(..7)];
        let spec = if kind == "Deployment" && random.u8(..3) == 0 { urgent(spec) } else { spec };
        let name = if at == 0 { "legacy".into() } else { format!("work{at}") };
        let pods = if kind == "Pod" { 1 } else { random.usize(1..=3) };
        if kind == "CronJob" {
            objects.push(idle(team, &name, pods.min(2), &spec));
            continue;
        }
        let places = draw_places(&mut random, &mut rooms, pool, gpus, pods);
        let places = Vec::from_iter(places.iter().map(String::as_str));
        match (kind, &places[..]) {
            (_, []) => {}
            ("Pod", [node, ..]) => objects.push(lone(team, &name, node, &spec).labelled("app", &name)),
            _ => {
                let mut family = family(kind, team, &name, &places, &spec);
                let strategies = [
                    json!({"type": "Recreate"}),
                    json!({"rollingUpdate": {"maxUnavailable": 1}}),
                    json!({}),
                    json!({}),
                ];
                if kind == "Deployment" {
                    family[0]["spec"]["strategy"] = strategies[random.usize(..4)].clone();
                }
                objects.extend(family);
            }
        }
    }
    objects
}
