//! A reverse proxy that records requests, injects faults, and checks safety after every write.

use std::collections::BTreeMap;
use std::io::{self, BufReader};
use std::net::TcpStream;
use std::panic::Location;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::json;

use super::client::Client;
use super::cluster::Cluster;
use super::http::{Request, Response, Server};
use super::importer::{Importer, Output};
use super::plane::kubeconfig;
use super::safety::endangered;
use super::{LONG_PATIENCE, lock, within};

/// What becomes of a request.
pub enum Action {
    Pass,
    /// Answers without asking the API server.
    Reply(Response),
    /// Cuts the connection without asking the API server.
    DropBefore,
    /// Cuts the connection once the API server has acted.
    DropAfter,
    /// Never answers.
    Hang,
}

impl Action {
    pub fn fail(status: u16) -> Self {
        Self::Reply(Response::failure(status))
    }
}

/// Tells which requests a hook is for.
pub trait Picker: Fn(&Request) -> bool + Send + Sync + 'static {}

impl<T: Fn(&Request) -> bool + Send + Sync + 'static> Picker for T {}

type Before = Arc<dyn Fn(&Client, &Request) -> Action + Send + Sync>;
type After = Arc<dyn Fn(&Client, &Request, &mut Response) + Send + Sync>;

struct State {
    client: Client,
    before: Mutex<Before>,
    after: Mutex<After>,
    log: Mutex<Vec<Request>>,
    /// What was unsafe before the importer came; `None` turns the check off.
    excused: Option<BTreeMap<String, String>>,
    /// Held over a write and its check, so that the check sees one moment.
    writing: Mutex<()>,
    violations: Mutex<Vec<String>>,
    /// Once this many writes are through, the last one's answer and all later requests hang.
    write_budget: AtomicUsize,
    frozen: AtomicBool,
}

/// Dropping it fails the test if any write left a pod or Job for Kueue to stop, or if a hook never fired.
///
/// It has one hook before the API server and one after it. A new hook replaces the one on its side.
pub struct Proxy {
    state: Arc<State>,
    /// Where each hook was set, replaced ones included.
    hooks: Mutex<Vec<(&'static Location<'static>, Fired)>>,
    server: Server,
}

impl Proxy {
    pub fn new(cluster: &Cluster) -> Self {
        Self::start(cluster, Some(endangered(cluster, "")))
    }

    /// Without the check, which lists a namespace for each write, and so suits only a few pods.
    pub fn unguarded(cluster: &Cluster) -> Self {
        Self::start(cluster, None)
    }

    fn start(client: &Client, excused: Option<BTreeMap<String, String>>) -> Self {
        let state = Arc::new(State {
            client: client.clone(),
            before: Mutex::new(Arc::new(|_, _| Action::Pass)),
            after: Mutex::new(Arc::new(|_, _, _| ())),
            log: Mutex::default(),
            excused,
            writing: Mutex::default(),
            violations: Mutex::default(),
            write_budget: AtomicUsize::new(usize::MAX),
            frozen: AtomicBool::new(false),
        });
        let served = state.clone();
        Self { state, hooks: Mutex::default(), server: Server::start(move |socket| served.serve(socket)) }
    }

    /// A flag that must be set by the time the proxy is dropped.
    #[track_caller]
    fn expect_to_fire(&self) -> Fired {
        let fired = Fired::default();
        lock(&self.hooks).push((Location::caller(), fired.clone()));
        fired
    }

    /// Decides the fate of each request, and must do something but pass for at least one.
    /// The client goes straight to the API server.
    #[track_caller]
    pub fn before(&self, decide: impl Fn(&Client, &Request) -> Action + Send + Sync + 'static) {
        let fired = self.expect_to_fire();
        *lock(&self.state.before) = Arc::new(move |client, request| {
            let action = decide(client, request);
            if !matches!(action, Action::Pass) {
                fired.set();
            }
            action
        });
    }

    /// Calls `act` for each request that `wanted` picks, and passes all others.
    #[track_caller]
    pub fn each(&self, wanted: impl Picker, act: impl Fn(&Client) -> Action + Send + Sync + 'static) -> Fired {
        let fired = self.expect_to_fire();
        let flag = fired.clone();
        *lock(&self.state.before) = Arc::new(move |client, request| {
            if !wanted(request) {
                return Action::Pass;
            }
            flag.set();
            act(client)
        });
        fired
    }

    /// Calls `act` for the first request that `wanted` picks, and passes all others.
    #[track_caller]
    pub fn once(&self, wanted: impl Picker, act: impl Fn(&Client) -> Action + Send + Sync + 'static) -> Fired {
        let met = Fired::default();
        self.each(move |request| wanted(request) && met.first(), act)
    }

    /// Changes the cluster just before the first request that `wanted` picks, which then passes.
    #[track_caller]
    pub fn meddle(&self, wanted: impl Picker, change: impl Fn(&Client) + Send + Sync + 'static) {
        self.once(wanted, move |client| {
            change(client);
            Action::Pass
        });
    }

    /// Answers with this status each request that `wanted` picks.
    #[track_caller]
    pub fn fail(&self, status: u16, wanted: impl Picker) {
        self.each(wanted, move |_| Action::fail(status));
    }

    /// Sees, and may change, the API server's answer to each request that `wanted` picks.
    #[track_caller]
    pub fn after(&self, wanted: impl Picker, see: impl Fn(&Client, &Request, &mut Response) + Send + Sync + 'static) {
        let fired = self.expect_to_fire();
        *lock(&self.state.after) = Arc::new(move |client, request, response| {
            if wanted(request) {
                fired.set();
                see(client, request, response);
            }
        });
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.server.port)
    }

    /// Prepares `importer ARGS` as the administrator, through this proxy.
    pub fn importer(&self, args: &str) -> Importer {
        let config = kubeconfig(json!({"server": self.url()}), json!({"token": self.state.client.token}));
        let importer = Importer::new(args).file("kubeconfig", config.to_string());
        let path = importer.home().join("kubeconfig");
        importer.env("KUBECONFIG", path)
    }

    pub fn run(&self, args: &str) -> Output {
        self.importer(args).run()
    }

    /// Kills the command once `writes` of its writes are applied, before it hears of the last.
    /// Returns its output instead if it ends with fewer.
    pub fn run_until_write(&self, args: &str, writes: usize) -> Option<Output> {
        self.state.frozen.store(false, SeqCst);
        self.state.write_budget.store(writes, SeqCst);
        let mut running = self.importer(args).spawn();
        within(LONG_PATIENCE, "a write or the end", || self.state.frozen.load(SeqCst) || running.has_exited());
        running.has_exited().then(|| running.wait())
    }

    /// Every request so far, in order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        lock(&self.state.log).clone()
    }

    pub fn count(&self, wanted: impl Fn(&Request) -> bool) -> usize {
        lock(&self.state.log).iter().filter(|request| wanted(request)).count()
    }

    pub fn writes(&self) -> Vec<Request> {
        self.requests().into_iter().filter(Request::is_write).collect()
    }

    /// Takes the violations found so far, so that they no longer fail the test.
    pub fn take_violations(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.state.violations))
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if thread::panicking() {
            return;
        }
        let violations = self.take_violations();
        assert!(violations.is_empty(), "unsafe writes: {violations:#?}");
        for (place, fired) in lock(&self.hooks).iter() {
            assert!(fired.get(), "the hook set at {place} never fired");
        }
    }
}

impl State {
    fn serve(&self, mut socket: &TcpStream) -> io::Result<()> {
        let mut reader = BufReader::new(socket);
        loop {
            let mut request = Request::read(&mut reader)?;
            // Callbacks read the answers.
            request.headers.retain(|(name, _)| name != "accept-encoding");
            lock(&self.log).push(request.clone());
            let before = lock(&self.before).clone();
            let response = match before(&self.client, &request) {
                Action::Pass => self.forward(&request)?,
                Action::Reply(response) => Some(response),
                Action::DropBefore => return Ok(()),
                Action::DropAfter => return self.forward(&request).map(drop),
                Action::Hang => None,
            };
            match response {
                Some(response) => response.write(&mut socket)?,
                // Holds the connection until either side closes it.
                None => return io::copy(&mut reader, &mut io::sink()).map(drop),
            }
        }
    }

    fn forward(&self, request: &Request) -> io::Result<Option<Response>> {
        let mut writing = request.is_write().then(|| lock(&self.writing));
        if self.frozen.load(SeqCst) {
            return Ok(None);
        }
        let last = request.is_write() && self.write_budget.fetch_sub(1, SeqCst) == 1;
        if self.excused.is_none() && !last {
            writing = None;
        }
        let mut response = self.client.forward(request)?;
        if let (Some(excused), Some(namespace), true) = (&self.excused, request.namespace(), request.is_write()) {
            let found = endangered(&self.client, namespace).into_iter().filter(|(uid, _)| !excused.contains_key(uid));
            lock(&self.violations)
                .extend(found.map(|(_, why)| format!("after {} {}: {why}", request.method, request.path())));
        }
        if last {
            self.frozen.store(true, SeqCst);
            return Ok(None);
        }
        drop(writing);
        let after = lock(&self.after).clone();
        after(&self.client, request, &mut response);
        Ok(Some(response))
    }
}

/// Tells whether a fault was injected, so that a test cannot pass by never meeting it.
#[derive(Clone, Default)]
pub struct Fired(Arc<AtomicBool>);

impl Fired {
    pub fn set(&self) {
        self.0.store(true, SeqCst);
    }

    /// Sets it, and tells whether this was the first time.
    pub fn first(&self) -> bool {
        !self.0.swap(true, SeqCst)
    }

    pub fn get(&self) -> bool {
        self.0.load(SeqCst)
    }
}

/// Kills `importer ARGS -n NAMESPACE` after its first write, then its second, and so on until it
/// gets to the end, each time in a new namespace. A kill after a read leaves the same state as one
/// after the write before it. `prepare` fills the namespace; `recover` gets it after the kill, with
/// what `prepare` returned. Returns the number of kills.
pub fn kill_after_each_write<T>(
    cluster: &Cluster,
    args: &str,
    prepare: impl Fn(&str) -> T,
    recover: impl Fn(&str, T),
) -> usize {
    static NAMESPACES: AtomicUsize = AtomicUsize::new(0);
    for writes in 1..200 {
        let namespace = format!("kill-{}", NAMESPACES.fetch_add(1, SeqCst));
        cluster.add_team(&namespace);
        let prepared = prepare(&namespace);
        let ended = Proxy::new(cluster).run_until_write(&format!("{args} -n {namespace}"), writes);
        if let Some(output) = ended {
            let output = output.exits(0);
            assert!(writes > 1, "there was no write to kill {output}");
            return writes - 1;
        }
        eprintln!("killed after write {writes}, in {namespace}");
        recover(&namespace, prepared);
    }
    panic!("`{args}` never stops writing");
}
