//! Lends each test an empty cluster. Control planes are slow to start, so they are reused.

use std::ops::Deref;
use std::sync::{Condvar, Mutex};
use std::thread;

use serde_json::Value;

use super::assets::binary;
use super::client::Client;
use super::crds::Api;
use super::importer::{Importer, Output};
use super::lock;
use super::objects::{Object, kueue_basics, volcano_basics};
use super::plane::Plane;

/// Bounds memory on machines that run many tests at once.
const MOST_LENT: usize = 4;

struct Pool {
    idle: Vec<Plane>,
    lent: usize,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { idle: Vec::new(), lent: 0 });
static RETURNED: Condvar = Condvar::new();

/// A test holds one at a time. It is also the administrator's [`Client`].
pub struct Cluster {
    plane: Option<Plane>,
    reusable: bool,
}

impl Cluster {
    pub fn empty(api: Api) -> Self {
        let mut cluster = Self::wait_for_turn(true);
        let idle = {
            let mut pool = lock(&POOL);
            let index = pool.idle.iter().position(|plane| plane.client.api == api);
            index.map(|index| pool.idle.swap_remove(index))
        };
        cluster.plane = Some(idle.unwrap_or_else(|| Plane::start(api, &[])));
        cluster
    }

    /// A control plane that no other test will see, for changes that a reset does not take back.
    pub fn private(api: Api, apiserver_flags: &[&str]) -> Self {
        let mut cluster = Self::wait_for_turn(false);
        cluster.plane = Some(Plane::start(api, apiserver_flags));
        cluster
    }

    /// Holds [`kueue_basics`].
    pub fn kueue() -> Self {
        Self::holding(Api::Kueue, kueue_basics())
    }

    /// A private cluster that holds [`kueue_basics`], and serves every kind of owner.
    pub fn for_owners(api: Api) -> Self {
        let cluster = Self::private(api, &[]);
        cluster.plane().install(api.owner_crds());
        cluster.create_all(kueue_basics());
        cluster
    }

    /// Holds [`volcano_basics`].
    pub fn volcano() -> Self {
        Self::holding(Api::Volcano, volcano_basics())
    }

    pub fn holding(api: Api, objects: impl IntoIterator<Item = Value>) -> Self {
        let cluster = Self::empty(api);
        cluster.create_all(objects);
        cluster
    }

    fn wait_for_turn(reusable: bool) -> Self {
        let mut pool = RETURNED.wait_while(lock(&POOL), |pool| pool.lent == MOST_LENT).unwrap();
        pool.lent += 1;
        Self { plane: None, reusable }
    }

    pub fn plane(&self) -> &Plane {
        self.plane.as_ref().unwrap()
    }

    /// Prepares `importer ARGS` as the administrator.
    pub fn importer(&self, args: &str) -> Importer {
        Importer::new(args).env("KUBECONFIG", self.plane().kubeconfig())
    }

    pub fn run(&self, args: &str) -> Output {
        self.importer(args).run()
    }

    /// Prepares `kubectl ARGS` as the administrator.
    pub fn kubectl(&self, args: &str) -> Importer {
        Importer::program(binary("kubectl"), args).env("KUBECONFIG", self.plane().kubeconfig())
    }

    /// Runs `act`, and asserts that nothing stored was created, changed or deleted meanwhile.
    #[track_caller]
    pub fn unchanged_by<T>(&self, act: impl FnOnce() -> T) -> T {
        let before = self.plane().revisions();
        let result = act();
        let after = self.plane().revisions();
        let changed: Vec<_> = before.symmetric_difference(&after).collect();
        assert!(changed.is_empty(), "these were written: {changed:#?}");
        result
    }

    /// Runs a command that must write nothing.
    #[track_caller]
    pub fn read(&self, args: &str) -> Output {
        self.unchanged_by(|| self.run(args))
    }

    /// Asserts that these pods, or Jobs, are alive and queued, and that nothing is left half done.
    #[track_caller]
    pub fn assert_imported(&self, originals: &[Value]) {
        super::safety::assert_imported(self, originals);
    }

    /// Asserts that these objects are alive and as they were, with no Workload or PodGroup.
    #[track_caller]
    pub fn assert_restored(&self, originals: &[Value]) {
        super::safety::assert_restored(self, originals);
    }

    /// Brings back objects that were recorded from another cluster, exactly as they were.
    pub fn restore(&self, objects: &[Value]) {
        for object in objects {
            self.plane().store(object);
            assert_eq!(self.reload(object).uid(), object.uid());
        }
    }

    /// Adds a namespace with the LocalQueue `q`, where Kueue is installed.
    pub fn add_team(&self, namespace: &str) {
        self.create(super::namespace(namespace));
        if self.api.is_kueue() {
            self.create(super::local_queue(namespace, "q", "main"));
        }
    }

    /// Adds running pods `p0`, `p1` and so on, each built by [`super::pod`].
    pub fn add_pods(&self, namespace: &str, count: usize) -> Vec<Value> {
        self.create_all((0..count).map(|index| super::pod(namespace, &format!("p{index}"))))
    }
}

impl Deref for Cluster {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.plane().client
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // A plane that cannot be reset is stopped; panicking here would abort every test.
        let reset = |plane: &Plane| thread::scope(|scope| scope.spawn(|| plane.reset()).join().is_ok());
        let plane = self.plane.take().filter(|plane| self.reusable && reset(plane));
        let mut pool = lock(&POOL);
        pool.idle.extend(plane);
        pool.lent -= 1;
        RETURNED.notify_one();
    }
}
