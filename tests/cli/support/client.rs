//! The tests' own client, which shares no code with the program under test.

use std::collections::HashMap;
use std::io::{self, BufReader};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use rustls::{ClientConfig, ClientConnection, StreamOwned};
use serde_json::{Value, json};

use super::crds::Api;
use super::http::{Request, Response};
use super::objects::Object;
use super::{PATIENCE, eventually, lock};

type Connection = BufReader<StreamOwned<ClientConnection, TcpStream>>;

/// Acts as the cluster's administrator. Namespace `""` means none, or all.
#[derive(Clone)]
pub struct Client {
    pub port: u16,
    pub token: String,
    pub api: Api,
    tls: Arc<ClientConfig>,
    idle: Arc<Mutex<Vec<(Connection, Instant)>>>,
    /// From the UID that a builder made up to the one that the server gave.
    uids: Arc<Mutex<HashMap<String, Value>>>,
}

impl Client {
    pub fn new(port: u16, token: String, api: Api, tls: Arc<ClientConfig>) -> Self {
        Self { port, token, api, tls, idle: Arc::default(), uids: Arc::default() }
    }

    fn connection(&self) -> io::Result<Connection> {
        let mut idle = lock(&self.idle);
        // The server closes a connection that has been idle for 90 s.
        idle.retain(|(_, since)| since.elapsed() < Duration::from_secs(30));
        if let Some((connection, _)) = idle.pop() {
            return Ok(connection);
        }
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port))?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let session = ClientConnection::new(self.tls.clone(), Ipv4Addr::LOCALHOST.into());
        Ok(BufReader::new(StreamOwned::new(session.unwrap(), socket)))
    }

    /// Sends a request as it is, with whatever credentials it carries.
    pub fn forward(&self, request: &Request) -> io::Result<Response> {
        let mut connection = self.connection()?;
        let response = request.exchange(&mut connection)?;
        if !response.headers.contains(&("connection".into(), "close".into())) {
            lock(&self.idle).push((connection, Instant::now()));
        }
        Ok(response)
    }

    pub fn try_send(&self, request: Request) -> io::Result<Response> {
        self.forward(&request.with_header("authorization", &format!("Bearer {}", self.token)))
    }

    pub fn send(&self, request: Request) -> Response {
        let mut response = None;
        // A watch cache that is still filling answers 429.
        eventually("the API server to take a request", || {
            response.insert(self.try_send(request.clone()).unwrap()).status != 429
        });
        response.unwrap()
    }

    pub fn call(&self, method: &str, path: &str, body: &Value) -> Response {
        self.send(Request::new(method, path, body))
    }

    #[track_caller]
    pub fn must(&self, method: &str, path: &str, body: &Value) -> Value {
        let response = self.call(method, path, body);
        assert!(response.is_success(), "{method} {path}: {}", response.text());
        response.json()
    }

    pub fn collection(&self, kind: &str, namespace: &str) -> String {
        let root = match self.api.version_of(kind) {
            "v1" => "/api/v1".into(),
            version => format!("/apis/{version}"),
        };
        let plural = super::crds::plural(kind);
        match namespace {
            "" => format!("{root}/{plural}"),
            _ => format!("{root}/namespaces/{namespace}/{plural}"),
        }
    }

    pub fn path(&self, object: &Value) -> String {
        format!("{}/{}", self.collection(object.kind(), object.namespace()), object.name())
    }

    /// Creates an object, with its status and its deletion timestamp if it has them.
    #[track_caller]
    pub fn create(&self, object: Value) -> Value {
        let mut object = self.api.convert(object);
        let metadata = object["metadata"].as_object_mut().unwrap();
        let made_up = metadata.remove("uid");
        let terminating = metadata.remove("deletionTimestamp").is_some();
        let owners = metadata.get_mut("ownerReferences").and_then(Value::as_array_mut);
        for owner in owners.into_iter().flatten() {
            if let Some(real) = lock(&self.uids).get(owner["uid"].text()) {
                owner["uid"] = real.clone();
            }
        }
        let collection = self.collection(object.kind(), object.namespace());
        let mut response = Response::failure(500);
        // Admission learns of a new class through a watch, and so does Kueue's webhook of a new owner.
        eventually("a priority class or an owner to be known", || {
            response = self.call("POST", &collection, &object);
            let is_early = response.status == 404 && response.text().contains("admission webhook");
            !is_early && !response.text().contains("no PriorityClass with name")
        });
        assert!(response.is_success(), "POST {collection}: {}", response.text());
        let mut made = response.json();
        if let Some(Value::String(made_up)) = made_up {
            lock(&self.uids).insert(made_up, made.uid().into());
        }
        // A PodGroup has no status subresource, so its status was stored already.
        if object["status"].is_object() && object.kind() != "PodGroup" {
            made = self.set_status(&made, object["status"].take());
        }
        if terminating {
            made = self.must("DELETE", &self.path(&made), &Value::Null);
        }
        made
    }

    /// Creates objects in order.
    #[track_caller]
    pub fn create_all(&self, objects: impl IntoIterator<Item = Value>) -> Vec<Value> {
        objects.into_iter().map(|object| self.create(object)).collect()
    }

    /// Creates objects that do not depend on each other, several at a time.
    pub fn create_many(&self, objects: impl Iterator<Item = Value> + Send) {
        let objects = Mutex::new(objects);
        let next = || lock(&objects).next();
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    while let Some(object) = next() {
                        self.create(object);
                    }
                });
            }
        });
    }

    pub fn find(&self, kind: &str, namespace: &str, name: &str) -> Option<Value> {
        let path = format!("{}/{name}", self.collection(kind, namespace));
        let response = self.call("GET", &path, &Value::Null);
        assert!(matches!(response.status, 200 | 404), "GET {path}: {}", response.text());
        response.is_success().then(|| response.json())
    }

    #[track_caller]
    pub fn get(&self, kind: &str, namespace: &str, name: &str) -> Value {
        let found = self.find(kind, namespace, name);
        assert!(found.is_some(), "{kind} {namespace}/{name} does not exist");
        found.unwrap()
    }

    /// The object as it is now.
    #[track_caller]
    pub fn reload(&self, object: &Value) -> Value {
        self.get(object.kind(), object.namespace(), object.name())
    }

    pub fn list(&self, kind: &str, namespace: &str) -> Vec<Value> {
        let list = self.must("GET", &self.collection(kind, namespace), &Value::Null);
        // Items of built-in kinds come without their type.
        let typed = json!({"apiVersion": list["apiVersion"], "kind": kind});
        list["items"].items().iter().map(|item| item.clone().merged(typed.clone())).collect()
    }

    /// Sends a merge patch.
    #[track_caller]
    pub fn patch(&self, object: &Value, patch: Value) -> Value {
        self.must("PATCH", &self.path(object), &patch)
    }

    #[track_caller]
    pub fn set_status(&self, object: &Value, status: Value) -> Value {
        self.must("PATCH", &format!("{}/status", self.path(object)), &json!({"status": status}))
    }

    /// Deletes with no grace period, since there is no kubelet to end one.
    #[track_caller]
    pub fn delete(&self, object: &Value) {
        self.must("DELETE", &format!("{}?gracePeriodSeconds=0", self.path(object)), &Value::Null);
    }

    pub fn pod(&self, namespace: &str, name: &str) -> Value {
        self.get("Pod", namespace, name)
    }

    pub fn workloads(&self) -> Vec<Value> {
        self.list("Workload", "")
    }

    /// The one Workload that `owner` owns.
    #[track_caller]
    pub fn workload_of(&self, owner: &Value) -> Value {
        let mut owned = self.list("Workload", owner.namespace());
        owned.retain(|workload| workload.is_owned_by(owner));
        assert_eq!(owned.len(), 1, "Workloads of {}: {owned:#?}", owner.name());
        owned.remove(0)
    }

    /// Gives `user` these verbs on these resources of any API group, and waits until that holds.
    pub fn grant(&self, user: &str, verbs: &[&str], resources: &[&str]) {
        let name = format!("{user}-{}", self.list("ClusterRole", "").len());
        let rules = json!([{"apiGroups": ["*"], "verbs": verbs, "resources": resources}]);
        self.create(super::object("ClusterRole", "", &name).with("/rules", rules));
        self.create(super::object("ClusterRoleBinding", "", &name).merged(json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "User", "name": user}]})));
        let review = json!({"spec": {"user": user,
            "resourceAttributes": {"verb": verbs[0], "resource": resources[0]}}});
        let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        eventually("a role to take effect", || self.must("POST", path, &review)["status"]["allowed"] == true);
    }
}
