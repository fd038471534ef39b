//! The other tests prove nothing unless their support can fail and cleans up after itself.

use std::fs;
use std::net::TcpStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use sha2::{Digest, Sha512};

use crate::support::http::Request;
use crate::support::plane::kubeconfig;
use crate::support::*;

#[test]
fn the_proxy_catches_a_pod_that_is_managed_too_early() {
    let cluster = Cluster::kueue();
    let pod = cluster.create(pod("a", "p"));
    let proxy = Proxy::new(&cluster);
    let port = proxy.url().rsplit(':').next().unwrap().parse().unwrap();
    let violations_after = |method, path: &str, body: Value| {
        let request =
            Request::new(method, path, &body).with_header("authorization", &format!("Bearer {}", cluster.token));
        let response = request.send_plain(port).unwrap();
        assert!(response.is_success(), "{}", response.text());
        proxy.take_violations().join("\n")
    };
    let labels = json!({"metadata": {"labels": {MANAGED: "true"}}});
    assert!(violations_after("PATCH", &cluster.path(&pod), labels).contains("without exactly one"));
    let made = workload("w", &pod);
    let status = format!("{}/status", cluster.path(&made));
    assert!(violations_after("POST", &cluster.collection("Workload", "a"), made).contains("not admitted"));
    assert_eq!(violations_after("PATCH", &status, json!({"status": admitted(json!({"cpu": "1"}))})), "");
    let mut containers = pod["spec"]["containers"].clone();
    containers[0]["image"] = "another".into();
    let image = json!({"spec": {"containers": containers}});
    assert!(violations_after("PATCH", &cluster.path(&pod), image).contains("other containers"));
}

#[test]
fn a_hook_that_never_fires_fails_its_test() {
    let cluster = Cluster::kueue();
    let hooks: [fn(&Proxy); 5] = [
        |proxy| proxy.before(|_, request| if request.is_write() { Action::DropBefore } else { Action::Pass }),
        |proxy| proxy.fail(403, Request::is_write),
        |proxy| proxy.meddle(Request::is_write, |_| ()),
        |proxy| proxy.after(Request::is_write, |_, _, _| ()),
        // One that fires does not excuse the one that it replaced.
        |proxy| {
            proxy.fail(403, Request::is_write);
            proxy.meddle(|_| true, |_| ());
        },
    ];
    for set in hooks {
        let proxy = Proxy::new(&cluster);
        set(&proxy);
        proxy.run("status").exits(0);
        assert!(complaint_on_drop(proxy).contains("harness.rs"));
    }
    assert!(complaint_on_drop(webhook::Mutator::start(&cluster, |_| None)).contains("never changed"));
}

#[test]
fn an_assertion_inside_a_hook_fails_its_test() {
    let cluster = Cluster::kueue();
    let proxy = Proxy::new(&cluster);
    proxy.meddle(|request| request.lists("pods"), |client| assert_eq!(client.workloads().len(), 1));
    proxy.run("status").exits(0);
    assert!(complaint_on_drop(proxy).contains("panicked"));
}

fn complaint_on_drop<T>(guard: T) -> String {
    let panic = catch_unwind(AssertUnwindSafe(|| drop(guard))).unwrap_err();
    let literal = panic.downcast_ref::<&str>().map(|text| text.to_string());
    literal.unwrap_or_else(|| *panic.downcast().unwrap())
}

#[test]
fn a_reset_leaves_nothing_behind() {
    let cluster = Cluster::kueue();
    cluster.create(pod("a", "p").terminating());
    cluster.plane().reset();
    for kind in ["Pod", "Node", "ClusterQueue", "LocalQueue"] {
        assert_eq!(cluster.list(kind, ""), [] as [Value; 0]);
    }
    assert_eq!(cluster.find("Namespace", "", "a"), None);
}

#[test]
fn the_stand_in_guards_the_queue_label_and_evicts_inactive_workloads() {
    let cluster = Cluster::kueue();
    let pod = cluster.create(pod("a", "p"));
    let kueue = StandIn::start(&cluster);
    kueue.guard_queue_label();
    let label = json!({"metadata": {"labels": {QUEUE_NAME: "q"}}});
    assert_eq!(cluster.call("PATCH", &cluster.path(&pod), &label).status, 403);
    kueue.exempt(true);
    cluster.patch(&pod, label);
    let inactive = cluster.create(workload("w", &pod).with("/spec/active", false));
    eventually("the eviction", || cluster.reload(&inactive).is("Evicted"));
}

#[test]
fn client_certificates_and_service_account_tokens_authenticate() {
    let cluster = Cluster::kueue();
    let plane = cluster.plane();
    let identity = plane.authority.client("alice", "team");
    cluster.create(object("ServiceAccount", "a", "robot"));
    let token = cluster.kubectl("create token robot -n a").run().exits(0).stdout;
    let server = json!({"server": plane.url(), "certificate-authority-data": plane.authority.bundle()});
    for (user, name) in [
        (json!({"client-certificate": "crt", "client-key": "key"}), "\"alice\""),
        (json!({"token": token.trim()}), "\"system:serviceaccount:a:robot\""),
    ] {
        cluster
            .kubectl("--kubeconfig config get pods")
            .file("config", kubeconfig(server.clone(), user).to_string())
            .file("crt", &identity.certificate)
            .file("key", &identity.key)
            .run()
            .exits(1)
            .says(&format!("User {name} cannot list"));
    }
}

#[test]
fn a_killed_test_process_leaves_no_server_or_folder() {
    const REPORT_TO: &str = "IMPORTER_TEST_REPORT_TO";
    // The test runs itself as the process to be killed.
    if let Some(file) = std::env::var_os(REPORT_TO) {
        let cluster = Cluster::empty(Api::Bare);
        fs::write(file, json!([cluster.port, cluster.plane().folder()]).to_string()).unwrap();
        return std::thread::sleep(PATIENCE);
    }
    let args = "--exact harness::a_killed_test_process_leaves_no_server_or_folder";
    let child = Importer::program(std::env::current_exe().unwrap(), args);
    let file = child.home().join("report");
    let assets = assets::binary("etcd");
    let running = child.env(REPORT_TO, &file).env("KUBEBUILDER_ASSETS", assets.parent().unwrap()).spawn();
    let read = || serde_json::from_slice::<(u16, String)>(&fs::read(&file).ok()?).ok();
    eventually("the other process's control plane", || read().is_some());
    let (port, folder) = read().unwrap();
    let listens = || TcpStream::connect(("127.0.0.1", port)).is_ok();
    assert!(listens());
    drop(running);
    eventually("its server and folder to go", || !Path::new(&folder).exists() && !listens());
}

#[test]
fn an_envtest_release_is_unpacked_only_with_the_listed_checksum() {
    let tar =
        Importer::program("tar", "-czf release.tar.gz controller-tools").file("controller-tools/envtest/etcd", "etcd");
    let site = tar.home().to_owned();
    let mut tar = tar.spawn();
    eventually("tar", || tar.has_exited());
    let archive = site.join("release.tar.gz");
    let install = |hash: String| {
        let name = format!("envtest-v1.34.1-{}.tar.gz", assets::platform());
        let release = json!({name: {"hash": hash, "selfLink": format!("file://{}", archive.display())}});
        fs::write(site.join("index"), serde_yaml::to_string(&json!({"releases": {"v1.34.1": release}})).unwrap())
            .unwrap();
        assets::from_envtest(&format!("file://{}/index", site.display()), &site.join("bin"))
    };
    assert!(install("00".into()).unwrap_err().contains("checksum"));
    assert!(!site.join("bin").exists());
    install(format!("{:x}", Sha512::digest(fs::read(&archive).unwrap()))).unwrap();
    assert_eq!(fs::read_to_string(site.join("bin/etcd")).unwrap(), "etcd");
}
