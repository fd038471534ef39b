//! Applies all that `suggest` prints, under Kueue's controller, kube-scheduler and kube-controller-manager.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use crate::common::*;
use crate::support::controllers::Kueue;
use crate::support::farm::{self, asking, family, lone, machine, urgent};
use crate::support::operators::{kube_controllers, pod_uids};
use crate::support::process::Daemon;
use crate::support::stand_in::Reconciler;

const APPLY_PATCHES: &str = "apply --server-side --field-manager=pod-importer -f draft.yaml";

/// Kueue 0.14 may judge a StatefulSet's new pod by the Workload of the one that it replaces, and delete it as it starts.
/// That takes no import, and the next one runs.
fn is_taken_for_its_namesake(pod: &Value) -> bool {
    let has_no_workload =
        |condition: &Value| ["NoMatchingWorkload", "NotAdmitted"].contains(&condition["reason"].text());
    Kueue::api() == Api::KueueV1beta1
        && pod["metadata"]["ownerReferences"][0]["kind"] == "StatefulSet"
        && pod.annotation(PREVIOUS).is_none()
        && pod["status"]["conditions"].items().iter().any(has_no_workload)
}

/// Starts each pod that has a node, and ends each that is being deleted, or is of a CronJob's Job. Notes who was preempted.
fn tend_pods(client: &Client, preempted: &Mutex<BTreeSet<String>>) {
    for pod in client.list("Pod", "").iter().filter(|pod| pod["spec"]["nodeName"].is_string()) {
        let (path, phase) = (client.path(pod), pod["status"]["phase"].text());
        let set = |status| {
            client.call("PATCH", &format!("{path}/status"), &json!({"metadata": {"uid": pod.uid()}, "status": status}))
        };
        if pod.is("DisruptionTarget") || (pod.is("TerminationTarget") && !is_taken_for_its_namesake(pod)) {
            println!("{} is being stopped: {}", pod.name(), pod["status"]["conditions"]);
            lock(preempted).insert(format!("{}/{}", pod.namespace(), pod.name()));
        }
        if pod.is_deleted() {
            if ["Pending", "Running"].contains(&phase) {
                set(json!({"phase": "Failed"}));
            }
            client.call("DELETE", &path, &json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid()}}));
        } else if phase == "Pending" {
            set(running());
        } else if phase == "Running" && pod.name().starts_with("next-") {
            set(json!({"phase": "Succeeded"}));
        }
    }
}

struct Site {
    preempted: Arc<Mutex<BTreeSet<String>>>,
    _kubelet: Reconciler,
    _daemons: [Daemon; 2],
    kueue: Mutex<Kueue>,
    cluster: Cluster,
}

impl Site {
    fn start() -> Self {
        let cluster = Kueue::cluster();
        cluster.create(priority_class("PriorityClass", "urgent", farm::URGENT));
        let kueue = Kueue::start_exempted(&cluster, json!({}));
        for object in [
            local_queue("a", "q", "main"),
            cluster_queue("main"),
            flavor("a100"),
            flavor("h100"),
            node("a100"),
            node("h100"),
        ] {
            cluster.delete(&object);
        }
        eventually("the first queues to go", || cluster.list("ResourceFlavor", "").is_empty());
        let flags = ["--kubeconfig=controllers", "--secure-port=0", "--leader-elect=false"];
        let scheduler = Daemon::start(cluster.plane().folder(), &assets::binary("kube-scheduler"), &flags);
        let controllers = kube_controllers(&cluster, "garbagecollector,job,deployment,replicaset,statefulset");
        let preempted = Arc::new(Mutex::default());
        let seen = preempted.clone();
        let kubelet = Reconciler::start(&cluster, move |client| tend_pods(client, &seen));
        Self { preempted, _kubelet: kubelet, _daemons: [scheduler, controllers], kueue: Mutex::new(kueue), cluster }
    }

    /// The owners make their own pods, and kube-scheduler places them. An owner that finds no room is left out.
    fn populate(&self, objects: Vec<Value>) -> Vec<Value> {
        let (cluster, mut owners) = (&self.cluster, Vec::new());
        let (mut first, mut rest): (Vec<_>, Vec<_>) =
            objects.into_iter().partition(|object| object["spec"]["template"].is_null());
        first.retain(|object| object["metadata"]["ownerReferences"].is_null());
        for object in first {
            let made = cluster.create(object.clone());
            if made.kind() == "Node" {
                // Admission taints a new node as not ready, and no node controller runs to lift that.
                cluster.patch(&made, json!({"spec": {"taints": object["spec"]["taints"]}}));
            }
            owners.extend((made.kind() == "CronJob").then_some(made));
        }
        rest.sort_by_key(|owner| !is_urgent(owner));
        for owner in rest {
            let (owner, mut is_stuck) = (cluster.create(owner.merged(json!({"status": null}))), false);
            eventually("an owner's pods to be placed", || {
                is_stuck = self.pods_of(&owner).iter().any(is_unschedulable);
                is_stuck || self.has_rolled(&owner)
            });
            if is_stuck {
                cluster.must("DELETE", &cluster.path(&owner), &json!({"propagationPolicy": "Background"}));
                eventually("its pods to go", || self.pods_of(&owner).is_empty());
            } else {
                owners.push(owner);
            }
        }
        owners
    }

    fn pods_of(&self, owner: &Value) -> Vec<Value> {
        let mut pods = self.cluster.list("Pod", owner.namespace());
        pods.retain(|pod| pod.label("app") == Some(owner.name()));
        pods
    }

    fn has_rolled(&self, owner: &Value) -> bool {
        let Value::Object(now) = self.cluster.reload(owner) else { return false };
        let (spec, status, pods) = (&now["spec"], &now["status"], self.pods_of(owner));
        let wanted = spec["replicas"].as_u64().or(spec["parallelism"].as_u64()).unwrap();
        let is_current =
            status["observedGeneration"] == now["metadata"]["generation"] && status["updatedReplicas"] == wanted;
        (is_current || owner.kind() == "Job")
            && pods.len() as u64 == wanted
            && pods.iter().all(|pod| pod.is("Ready") && !pod.is_deleted())
    }

    /// Whether the nodes have the GPUs for one more pod of the owner, or for a CronJob's next Job.
    fn has_room_for(&self, owner: &Value) -> bool {
        let (spec, at_once) = next_pods(owner);
        let (pods, mut slots) = (self.cluster.list("Pod", ""), 0);
        for node in self.cluster.list("Node", "") {
            let mut selector = spec["nodeSelector"].as_object().into_iter().flatten();
            if selector.all(|(key, value)| node.label(key) == value.as_str()) {
                slots += free_gpus(&node, &pods) / gpus(spec).max(1);
            }
        }
        gpus(spec) == 0 || slots >= at_once
    }

    /// The models whose free GPUs cannot hold both the pods that could move there and some owner's next pods.
    fn contested_models(&self, owners: &[Value]) -> Vec<&'static str> {
        let (nodes, pods) = (self.cluster.list("Node", ""), self.cluster.list("Pod", ""));
        let is_contested = |model: &&str| {
            let its_nodes = nodes.iter().filter(|node| node.label("pool") == Some(*model));
            let free: i128 = its_nodes.map(|node| free_gpus(node, &pods)).sum();
            let (mut moving, mut largest) = (0, 0);
            for owner in owners.iter().filter(|owner| owner.kind() != "Job" && owner.name() != "legacy") {
                let (spec, at_once) = next_pods(owner);
                if spec["nodeSelector"].as_object().into_iter().flatten().all(|(_, value)| value == *model) {
                    let is_elsewhere = |pod: &&Value| !pod["spec"]["nodeName"].text().starts_with(*model);
                    moving += gpus(spec) * self.pods_of(owner).iter().filter(is_elsewhere).count() as i128;
                    largest = largest.max(gpus(spec) * at_once);
                }
            }
            moving > 0 && free < moving + largest
        };
        ["a100", "h100"].into_iter().filter(is_contested).collect()
    }

    #[track_caller]
    fn wait_for(&self, what: &str, mut done: impl FnMut() -> bool) {
        let start = std::time::Instant::now();
        eventually(what, || {
            if start.elapsed() > PATIENCE / 3 {
                let pods = self.cluster.kubectl("get pods -A -o wide").run().stdout;
                let statuses = self.cluster.list("ClusterQueue", "").into_iter().chain(self.cluster.workloads());
                let statuses = statuses.filter(|object| !object.is("Admitted"));
                let statuses: String =
                    statuses.map(|object| format!("{} {}\n", object.name(), object["status"])).collect();
                panic!("gave up waiting for {what}\n{pods}{statuses}");
            }
            done()
        });
    }

    fn importer(&self, args: &str, prefix: &str) -> Output {
        self.cluster
            .importer(&format!("{args} --mapping mapping.yaml"))
            .file("mapping.yaml", farm::mapping(prefix))
            .run()
            .exits(0)
    }

    fn apply(&self, command: &str, draft: &str) {
        if !documents(draft).is_empty() {
            self.cluster.kubectl(command).file("draft.yaml", draft).run().exits(0);
        }
    }

    fn apply_queues(&self, flags: &str, prefix: &str) -> String {
        let draft = self.importer(&format!("suggest --queues {flags}"), prefix).stdout;
        self.apply("apply -f draft.yaml", &draft);
        eventually("the queues to be active", || {
            self.cluster.list("ClusterQueue", "").iter().all(|queue| queue.is("Active"))
        });
        draft
    }

    /// Applies every patch at once, and waits for the rollouts. No pod of anyone else may go.
    fn apply_patches(&self, prefix: &str, owners: &[Value]) -> String {
        let draft = self.importer("suggest --owners", prefix).stdout;
        let patches = documents(&draft);
        let mut others = self.cluster.list("Pod", "");
        others.retain(|pod| !patches.iter().any(|patch| pod.label("app") == Some(patch.name())));
        self.apply(APPLY_PATCHES, &draft);
        for owner in owners.iter().filter(|owner| owner.kind() != "CronJob") {
            self.wait_for(&format!("{} to roll, after\n{draft}", owner.name()), || self.has_rolled(owner));
        }
        assert!(others.iter().all(|pod| pod_uids(&self.cluster, pod.namespace()).contains(pod.uid())), "{draft}");
        draft
    }

    /// Restarts an owner, or runs a CronJob's next Job to its end.
    fn roll(&self, owner: &Value) {
        let (cluster, name, namespace) = (&self.cluster, owner.name(), owner.namespace());
        if owner.kind() == "CronJob" {
            let template = cluster.reload(owner)["spec"]["jobTemplate"].take();
            let job = cluster.create(object("Job", namespace, &format!("next-{name}")).merged(template));
            return self.wait_for(&format!("the next Job of {name}"), || cluster.reload(&job).is("Complete"));
        }
        cluster.patch(owner, json!({"spec": {"template": {"metadata": {"annotations": {"rolled": "once"}}}}}));
        self.wait_for(&format!("{name} to roll"), || self.has_rolled(owner));
        assert!(self.pods_of(owner).iter().all(|pod| pod.annotation("rolled").is_some()));
        assert!(self.pods_of(owner).iter().all(|pod| pod.label(MANAGED).is_some() == (name != "legacy")), "{name}");
    }

    fn clear(&self) {
        for kinds in [
            "cronjobs,jobs,deployments,statefulsets",
            "pods",
            "workloads",
            "localqueues,clusterqueues,resourceflavors,nodes",
        ] {
            self.cluster.kubectl(&format!("delete {kinds} -A --all --wait=false")).run().exits(0);
        }
        self.wait_for("the cluster to be empty", || {
            ["Pod", "ResourceFlavor"].iter().all(|kind| self.cluster.list(kind, "").is_empty())
        });
    }
}

/// The spec of an owner's next pods, and how many of them start together.
fn next_pods(owner: &Value) -> (&Value, i128) {
    let job = &owner["spec"]["jobTemplate"]["spec"];
    let spec = if job.is_null() { &owner["spec"]["template"]["spec"] } else { &job["template"]["spec"] };
    (spec, job["parallelism"].as_i64().unwrap_or(1).into())
}

fn gpus_in(list: &Value) -> i128 {
    if list[GPU].is_null() { 0 } else { milli(&list[GPU]) }
}

fn gpus(spec: &Value) -> i128 {
    gpus_in(&spec["containers"][0]["resources"]["requests"])
}

fn free_gpus(node: &Value, pods: &[Value]) -> i128 {
    let on_it = pods.iter().filter(|pod| pod["spec"]["nodeName"] == node.name());
    gpus_in(&node["status"]["allocatable"]) - on_it.map(|pod| gpus(&pod["spec"])).sum::<i128>()
}

fn is_unschedulable(pod: &Value) -> bool {
    pod["status"]["conditions"].items().iter().any(|condition| condition["reason"] == "Unschedulable")
}

fn is_urgent(owner: &Value) -> bool {
    owner["spec"]["template"]["spec"]["priority"] == farm::URGENT
}

/// The first line of a draft that warns about this owner, even if it rolls alone.
fn warning<'a>(draft: &'a str, owner: &Value) -> Option<&'a str> {
    draft
        .lines()
        .filter(|line| !line.contains("at the same time"))
        .find(|line| line.contains(&format!(", for {} {}/{} ", owner.kind(), owner.namespace(), owner.name())))
}

/// Even seeds patch before the import, and odd ones after it.
fn migrate(site: &Site, seed: u64, tally: &mut BTreeMap<&'static str, usize>) {
    let (cluster, prefix) = (&site.cluster, format!("s{seed}"));
    let owners = site.populate(farm::draw(seed, &prefix));
    let queues = site.apply_queues("", &prefix);
    let cramped: Vec<&Value> = owners.iter().filter(|owner| !site.has_room_for(owner)).collect();
    let contested = site.contested_models(&owners);
    let mut applied = if seed.is_multiple_of(2) { documents(&site.apply_patches(&prefix, &owners)).len() } else { 0 };
    let before = pod_uids(cluster, "");
    let import = site.importer("import --jobs --yes", &prefix);
    if import
        .never_says("QuotaBeyondNodes")
        .never_says("CatchAllFlavor")
        .never_says("OverQuota")
        .mentions("Restart Kueue")
    {
        let mut kueue = lock(&site.kueue);
        kueue.scale_to_zero();
        kueue.scale_up();
    }
    assert_eq!(pod_uids(cluster, ""), before);
    // A patch may be held back only until the others have rolled out.
    let patches = loop {
        let draft = site.apply_patches(&prefix, &owners);
        match documents(&draft).len() {
            0 => break draft,
            more => applied += more,
        }
    };

    let (before, scope) = (pod_uids(cluster, ""), format!("-n {prefix}a,{prefix}b,{prefix}c"));
    cluster.run(&format!("hand-over {scope} --yes")).exits(0);
    assert_eq!(pod_uids(cluster, ""), before);
    for (what, number) in
        [("clusters", 1), ("pods", before.len()), ("patches", applied), ("cohorts", queues.contains("cohort").into())]
    {
        *tally.entry(what).or_default() += number;
    }

    for owner in owners.iter().filter(|owner| owner.kind() != "Job") {
        // The drafts know nothing of an owner that the mapping skips.
        let outcome = match warning(&queues, owner).or(warning(&patches, owner)) {
            _ if owner.name() == "legacy" => {
                assert!(!cluster.reload(owner).to_string().contains(QUEUE_NAME));
                "skipped owners"
            }
            Some(line) if line.contains("could move to flavor") => {
                println!("seed {seed}: {line}");
                assert!(contested.iter().any(|model| line.contains(&format!("flavor {model} "))), "{line}\n{queues}");
                "warned of pods that move, with no room for both"
            }
            Some(line) => {
                println!("seed {seed}: {line}");
                assert!(["PREEMPT", "has room", "short on flavor"].iter().any(|why| line.contains(why)), "{line}");
                // Quota that runs short only after the patches was taken by them, and the queues had to say so.
                assert!(!line.contains("short on flavor") || warning(&queues, owner).is_some(), "{line}\n{queues}");
                match (line.contains("PREEMPT"), cramped.contains(&owner)) {
                    (true, _) => "warned of preemption",
                    (false, true) => "warned, and had no room before",
                    (false, false) => "warned, though a node had room",
                }
            }
            None => {
                site.roll(owner);
                "rolled"
            }
        };
        *tally.entry(outcome).or_default() += 1;
    }
    cluster.run(&format!("verify {scope}")).exits(0);
    assert_eq!(*lock(&site.preempted), BTreeSet::new(), "seed {seed}\n{patches}");
    site.clear();
}

#[test]
#[ignore = "needs Kueue's controller"]
fn all_that_is_drafted_can_be_applied_and_every_owner_can_roll() {
    let seeds = std::env::var("DRAFT_SEEDS").unwrap_or("0..10".into());
    let (first, end) = seeds.split_once("..").expect("DRAFT_SEEDS is a range, as in 0..10");
    let (site, mut tally) = (Site::start(), BTreeMap::new());
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        migrate(&site, seed, &mut tally);
        println!("after seed {seed}: {tally:?}");
    }
    assert!(tally["rolled"] > tally["clusters"], "{tally:?}");
}

#[test]
#[ignore = "needs Kueue's controller"]
fn the_patch_that_is_held_back_does_cost_the_pod_that_it_names() {
    let site = Site::start();
    let notebook = lone("xb", "notebook", "a100-0", &asking(2));
    let objects = [["xa", "xb", "xc"].map(namespace).into(), vec![machine("a100-0", 4), notebook.clone()]];
    let owners = site
        .populate([objects.concat(), family("Deployment", "xa", "serve", &["a100-0"], &urgent(asking(2)))].concat());
    site.apply_queues("--autoscales all", "x");
    let draft = site.apply_patches("x", &owners);
    assert!(
        warning(&draft, &owners[0]).is_some_and(|line| line.contains("PREEMPT") && line.contains("xb/notebook")),
        "{draft}"
    );
    assert!(lock(&site.preempted).is_empty());

    let held_back = draft.split("HELD BACK").nth(1).unwrap().lines().filter_map(|line| line.strip_prefix("#   "));
    site.apply(APPLY_PATCHES, &Vec::from_iter(held_back).join("\n"));
    site.wait_for("the notebook to be preempted", || lock(&site.preempted).contains("xb/notebook"));
}
