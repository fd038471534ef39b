//! A control plane that is seeded through etcd, and counts the requests of the programs under test.

use std::cell::Cell;
use std::ops::Range;
use std::time::Duration;
use std::{env, fs, thread};

use base64::prelude::*;
use tempfile::TempDir;

use crate::measure::{self, Sample};
use crate::support::http::Request;
use crate::support::plane::{ADMIN, kubeconfig};
use crate::support::{self, Api, Cluster, Importer, Object, Value, eventually, json};
use crate::{bare, pods};

/// Only the programs under test are in it. It is not exempt from Priority and Fairness, as `system:masters` is.
const GROUP: &str = "bench";

pub struct Lab {
    pub cluster: Cluster,
    etcd_port: u16,
    /// A pod as etcd holds it, and the UID in it.
    model: (Vec<u8>, String),
    /// How many pods were ever made, so that no UID comes twice.
    made: Cell<usize>,
    audit: TempDir,
}

fn overwrite(bytes: &mut [u8], old: &str, new: &str) {
    let at = bytes.windows(old.len()).position(|window| window == old.as_bytes()).unwrap();
    bytes[at..at + old.len()].copy_from_slice(new.as_bytes());
}

fn key(namespace: &str, name: &str) -> String {
    BASE64_STANDARD.encode(format!("/registry/pods/{namespace}/{name}"))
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
        // At this verbosity it logs its flags, and so where etcd is.
        let cluster = Cluster::private(api, &[&flags[0], &flags[1], "--v=1"]);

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

        let mut lab = Self { cluster, etcd_port, model: Default::default(), made: Cell::new(0), audit };
        lab.cluster.create(support::namespace(&pods::namespace(0)));
        let pod = lab.cluster.create(pods::pod(&pods::namespace(0), &pods::name(0)));
        let stored = lab.etcd("range", json!({"key": key(pod.namespace(), pod.name())}));
        lab.model = (BASE64_STANDARD.decode(stored["kvs"][0]["value"].text()).unwrap(), pod.uid().into());
        lab.reset();
        lab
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
        let put = |index: &usize| {
            let ((namespace, name), mut pod) = (place(*index), self.model.0.clone());
            overwrite(&mut pod, &pods::namespace(0), namespace);
            overwrite(&mut pod, &pods::name(0), &name);
            overwrite(&mut pod, &self.model.1, &pods::uid(self.made.replace(self.made.get() + 1)));
            json!({"request_put": {"key": key(namespace, &name), "value": BASE64_STANDARD.encode(pod)}})
        };
        for some in Vec::from_iter(numbers.clone()).chunks(100) {
            self.etcd("txn", json!({"success": some.iter().map(put).collect::<Value>()}));
        }
        let (namespace, name) = place(numbers.end - 1);
        let cached = format!("/api/v1/namespaces/{namespace}/pods/{name}?resourceVersion=0");
        eventually("the API server to see the pods", || self.cluster.call("GET", &cached, &Value::Null).is_success());
    }

    pub fn bare_fetch(&self, namespaces: &[String]) -> Importer {
        let command = measure::wrapped(&env::current_exe().unwrap(), &format!("{} {}", bare::ROLE, self.cluster.port));
        namespaces.iter().fold(command.arg(self.cluster.plane().folder()), Importer::arg)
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
