//! A control plane that is seeded through etcd, and counts the requests of the programs under test.

use std::cell::Cell;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;
use std::{env, fs, thread};

use base64::prelude::*;
use tempfile::TempDir;

use crate::measure::{self, Sample};
use crate::support::http::Request;
use crate::support::plane::{ADMIN, kubeconfig};
use crate::support::{self, Api, Cluster, Importer, LONG_PATIENCE, Object, Value, json, within};
use crate::{bare, pods};

/// Only the programs under test are in it. It is not exempt from Priority and Fairness, as `system:masters` is.
const GROUP: &str = "bench";

pub struct Lab {
    pub cluster: Cluster,
    etcd_port: u16,
    /// The first pod, and then whatever was made for it.
    models: Vec<Model>,
    /// How many pods were ever made, so that no UID comes twice.
    made: Cell<usize>,
    audit: TempDir,
}

/// An object as etcd holds it.
struct Model {
    key: String,
    value: Vec<u8>,
    uid: String,
}

fn overwrite(bytes: &mut [u8], old: &str, new: &str) {
    let mut from = 0;
    while let Some(found) = bytes[from..].windows(old.len()).position(|window| window == old.as_bytes()) {
        from += found + old.len();
        bytes[from - old.len()..from].copy_from_slice(new.as_bytes());
    }
}

impl Lab {
    pub fn start() -> Self {
        let audit = TempDir::new().unwrap();
        let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
            "rules": [{"level": "Metadata", "userGroups": [GROUP]}]});
        fs::write(audit.path().join("policy"), policy.to_string()).unwrap();
        let flags = [("policy-file", "policy"), ("log-path", "log")]
            .map(|(flag, name)| format!("--audit-{flag}={}", audit.path().join(name).display()));
        let api = if env::var("KUEUE_API").as_deref() == Ok("v1beta1") { Api::KueueV1beta1 } else { Api::Kueue };
        // The audit log is read by offset, so it must never be rotated.
        let unrotated = "--audit-log-maxsize=1000000";
        // At this verbosity it logs its flags, and so where etcd is.
        let cluster = Cluster::private(api, &[&flags[0], &flags[1], unrotated, "--v=1"]);

        let (plane, folder) = (cluster.plane(), cluster.plane().folder());
        // The name is the one that Kueue's webhooks exempt.
        let user = plane.authority.client(ADMIN, GROUP);
        let config = kubeconfig(
            json!({"server": plane.url(), "certificate-authority": "ca.crt"}),
            json!({"client-certificate": "bench.crt", "client-key": "bench.key"}),
        );
        for (name, content) in [("bench.crt", user.certificate), ("bench.key", user.key), ("bench", config.to_string())]
        {
            fs::write(folder.join(name), content).unwrap();
        }
        let log = fs::read_to_string(folder.join("kube-apiserver.log")).unwrap();
        let port = log.split_once("--etcd-servers=\"[http://127.0.0.1:").unwrap().1;
        let etcd_port = port.split(|c: char| !c.is_ascii_digit()).next().unwrap().parse().unwrap();

        let mut lab = Self { cluster, etcd_port, models: Vec::new(), made: Cell::new(0), audit };
        lab.cluster.create(support::namespace(&pods::namespace(0)));
        let pod = lab.cluster.create(pods::pod(&pods::namespace(0), &pods::name(0)));
        lab.models.push(lab.model("pods", &pod));
        lab.reset();
        lab
    }

    /// A lab whose pods come imported, each with its Workload.
    pub fn start_imported(importer: &Path) -> Self {
        let mut lab = Self::start();
        let namespace = &lab.add_namespaces(0..1)[0];
        lab.add_pods(std::slice::from_ref(namespace), 0..1);
        lab.run(measure::wrapped(importer, &format!("import -n {namespace} --queuelabel queue --yes")));
        let pod = lab.cluster.pod(namespace, &pods::name(0));
        lab.models =
            vec![lab.model("pods", &pod), lab.model("kueue.x-k8s.io/workloads", &lab.cluster.workload_of(&pod))];
        lab.reset();
        lab
    }

    fn model(&self, folder: &str, object: &Value) -> Model {
        let key = format!("/registry/{folder}/{}/{}", object.namespace(), object.name());
        let stored = self.etcd("range", json!({"key": BASE64_STANDARD.encode(&key)}));
        Model {
            key,
            value: BASE64_STANDARD.decode(stored["kvs"][0]["value"].text()).unwrap(),
            uid: object.uid().into(),
        }
    }

    fn etcd(&self, call: &str, body: Value) -> Value {
        let response = Request::new("POST", &format!("/v3/kv/{call}"), &body).send_plain(self.etcd_port).unwrap();
        assert!(response.is_success(), "etcd: {}", response.text());
        response.json()
    }

    /// Leaves queues and rights, but no pod and no Workload.
    pub fn reset(&self) {
        self.cluster.plane().reset();
        self.cluster.create_all(pods::basics());
        self.cluster.grant(ADMIN, &["*"], &["*"]);
    }

    pub fn add_namespaces(&self, numbers: Range<usize>) -> Vec<String> {
        let names: Vec<_> = numbers.map(pods::namespace).collect();
        for step in 0..2 {
            self.cluster.create_many(names.iter().map(|name| pods::team(name)[step].take()));
        }
        names
    }

    /// Writes copies of a stored pod straight into etcd, which is many times faster than asking the API server.
    pub fn add_pods(&self, namespaces: &[String], numbers: Range<usize>) {
        let place = |index: usize| (&namespaces[index % namespaces.len()], pods::name(index));
        let puts = |index: &usize| {
            let (namespace, name) = place(*index);
            let uids =
                self.models.iter().map(|model| (model.uid.clone(), pods::uid(self.made.replace(self.made.get() + 1))));
            let changes = Vec::from_iter(uids.chain([(pods::namespace(0), namespace.clone()), (pods::name(0), name)]));
            let copy = move |bytes: &[u8]| {
                let mut bytes = bytes.to_vec();
                changes.iter().for_each(|(old, new)| overwrite(&mut bytes, old, new));
                BASE64_STANDARD.encode(bytes)
            };
            self.models.iter().map(
                move |model| json!({"request_put": {"key": copy(model.key.as_bytes()), "value": copy(&model.value)}}),
            )
        };
        for some in Vec::from_iter(numbers.clone()).chunks(50) {
            self.etcd("txn", json!({"success": some.iter().flat_map(puts).collect::<Value>()}));
        }
        let (namespace, name) = place(numbers.end - 1);
        for (kind, model) in ["Pod", "Workload"].into_iter().zip(&self.models) {
            let name = model.key.rsplit('/').next().unwrap().replace(&pods::name(0), &name);
            let cached = format!("{}/{name}?{}", self.cluster.collection(kind, namespace), bare::CACHED);
            let is_seen = || self.cluster.call("GET", &cached, &Value::Null).is_success();
            within(LONG_PATIENCE, "the API server to see the copies", is_seen);
        }
    }

    fn bare(&self, role: &str) -> Importer {
        measure::wrapped(&env::current_exe().unwrap(), &format!("{role} {}", self.cluster.port))
            .arg(self.cluster.plane().folder())
    }

    /// The pod lists of a check.
    pub fn bare_fetch(&self, namespaces: &[String]) -> Importer {
        let lists =
            namespaces.iter().map(|name| format!("{}?{}", self.cluster.collection("Pod", name), bare::UNFINISHED));
        lists.fold(self.bare(bare::FETCH), Importer::arg)
    }

    /// The Workloads and the pods, from the watch cache.
    pub fn cached_fetch(&self, namespaces: &[String]) -> Importer {
        let pods = namespaces.iter().map(|name| self.cluster.collection("Pod", name));
        let lists = [self.cluster.collection("Workload", "")].into_iter().chain(pods);
        lists.map(|list| format!("{list}?{}", bare::CACHED)).fold(self.bare(bare::FETCH), Importer::arg)
    }

    pub fn bare_writes(&self, pods: usize, templates: &Value) -> Importer {
        self.bare(bare::REPLAY).arg(pods.to_string()).arg(templates.to_string())
    }

    pub fn run(&self, command: Importer) -> Sample {
        let log = || fs::read_to_string(self.audit.path().join("log")).unwrap_or_default();
        let before = log().len();
        let mut sample = measure::run(command.env("KUBECONFIG", self.cluster.plane().folder().join("bench")));
        // A request is logged after it is answered.
        thread::sleep(Duration::from_millis(200));
        for event in log()[before..].lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
            let column = match event["verb"].text() {
                "get" | "list" | "watch" => 0,
                _ if event["requestURI"].text().contains("dryRun") => 2,
                _ => 1,
            };
            sample.requests[column] += 1;
        }
        sample
    }
}
