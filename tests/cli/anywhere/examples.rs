//! The files in `examples/`, applied and run as they stand, with no rights but those that they give.

use std::collections::BTreeSet;
use std::fs;
use std::io::BufReader;
use std::path::Path;
use std::sync::mpsc;

use super::*;
use crate::metrics::series;
use crate::support::http::Server;

const ACCOUNT: &str = "system:serviceaccount:pod-importer:pod-importer";
const READS: [&str; 8] = [
    "exempt --remove --for-user u",
    "status -A",
    "verify -A",
    "suggest -A",
    "suggest -A --queues",
    "suggest -A --owners",
    "snapshot -A",
    "status -n a",
];

fn example(name: &str) -> String {
    fs::read_to_string(repo(&format!("examples/{name}"))).unwrap()
}

/// A cluster with the examples' ServiceAccount, and a pod of each kind of owner.
struct Installation {
    cluster: Cluster,
    token: String,
    pods: Vec<Value>,
}

impl Installation {
    fn new(api: Api) -> Self {
        let scheduler = object("ConfigMap", "volcano-system", "volcano-scheduler-configmap")
            .with("/data/volcano-scheduler.conf", "actions: enqueue, allocate, backfill");
        let objects = match api {
            Api::Volcano => volcano_with([namespace("volcano-system"), scheduler]),
            _ => kueue_with([config_map(&configuration(json!({"integrations": {"frameworks": ["batch/job"]}})))]),
        };
        let cluster = Cluster::holding(api, objects);
        let deployment = cluster.create(app("Deployment", "a", "web"));
        let owners = [
            app("ReplicaSet", "a", "web-1").owned_by(&deployment),
            app("StatefulSet", "a", "db"),
            job("a", "train", 1),
        ];
        let owned = cluster.create_all(owners).into_iter().flat_map(|owner| pods_of(&owner, 1));
        let pods = cluster.create_all(owned.chain([pod("a", "bare").labelled("solo", "x")]));
        let mut this = Self { cluster, token: String::new(), pods };
        this.apply("account");
        let token = this.cluster.kubectl("create token pod-importer -n pod-importer").run().exits(0);
        this.token = token.stdout.trim().into();
        this
    }

    /// Applies a file, and waits until each of its roles has taken effect.
    fn apply(&self, name: &str) {
        let text = example(&format!("in-cluster/{name}.yaml"));
        self.cluster.kubectl("apply --warnings-as-errors -f -").stdin(&text).run().exits(0);
        for role in documents(&text).iter().filter(|role| role.kind().ends_with("Role")) {
            let rule = role["rules"].items().last().unwrap();
            let asked = json!({"namespace": role.namespace(), "group": rule["apiGroups"][0], "verb": rule["verbs"][0],
                "resource": rule["resources"][0], "name": rule["resourceNames"][0]});
            let review = json!({"spec": {"user": ACCOUNT, "resourceAttributes": asked}});
            let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
            eventually("a role to take effect", || {
                self.cluster.must("POST", path, &review)["status"]["allowed"] == true
            });
        }
    }

    fn prepare(&self, command: Importer) -> Importer {
        using(command, &direct(&self.cluster), &json!({"token": self.token}))
    }

    /// Asserts that the server forbade none of its requests.
    #[track_caller]
    fn permitted(&self, args: &str) -> Output {
        self.prepare(Importer::new(&format!("{args} -v=2"))).run().never_says("HTTP 403")
    }
}

fn the_reader_sees_what_an_administrator_sees(api: Api, target: &str) {
    let installation = Installation::new(api);
    installation.apply(&format!("{target}-reader"));
    let cluster = &installation.cluster;
    // A snapshot has its kinds in the order of their arrival.
    let lines =
        |output: Output| BTreeSet::from_iter(output.stdout.lines().map(|line| line.trim_matches(',').to_string()));
    cluster.unchanged_by(|| {
        for args in READS {
            assert_eq!(lines(installation.permitted(args).exits(0)), lines(cluster.run(args)), "{args}");
        }
        let check = installation.prepare(Importer::new(CHECK)).run().exits(0).counts("importable", 4);
        assert_same_verdicts(&check, &cluster.run(CHECK));
        installation.prepare(Importer::new(IMPORT)).run().exits(1).reports("CannotWrite");
    });
}

#[test]
fn kueue_reader() {
    the_reader_sees_what_an_administrator_sees(Api::Kueue, "kueue");
}

#[test]
fn volcano_reader() {
    the_reader_sees_what_an_administrator_sees(Api::Volcano, "volcano");
}

fn the_writer_imports_and_undoes(api: Api, target: &str, imports: &[&str]) -> Installation {
    let installation = Installation::new(api);
    for role in ["reader", "writer"] {
        installation.apply(&format!("{target}-{role}"));
    }
    // With a controller there is a fence to create, read and delete.
    let controller = api.is_kueue().then(|| StandIn::start(&installation.cluster));
    for flags in imports {
        installation.permitted(&format!("{IMPORT} {flags}")).exits(0).counts("imported", 4);
        installation.permitted(VERIFY).exits(0).counts("alreadyImported", 4);
        installation
            .permitted(if api.is_kueue() { UNDO } else { "undo -n a --yes -o json" })
            .exits(0)
            .counts("undone", 4);
        installation.cluster.assert_restored(&installation.pods);
    }
    drop(controller);
    installation
}

#[test]
fn kueue_writer() {
    let installation = the_writer_imports_and_undoes(Api::Kueue, "kueue", &["", "--jobs"]);
    for (verb, policy) in [("close", "Hold"), ("open", "None")] {
        installation.permitted(&format!("queue {verb} main")).exits(0);
        assert_eq!(installation.cluster.get("ClusterQueue", "", "main")["spec"]["stopPolicy"], policy);
    }
}

#[test]
fn kueue_owners() {
    let installation = Installation::new(Api::Kueue);
    for role in ["kueue-reader", "kueue-writer", "kueue-owners"] {
        installation.apply(role);
    }
    let cluster = &installation.cluster;
    cluster.add_team("b");
    cluster.create_all([samples::job_set("b"), samples::cron_job("b")].iter().flat_map(samples::Sample::objects));
    let import = "import -n b --queuelabel queue --whole all --hand-over --allow IntegrationOff --yes";
    installation.permitted(import).exits(0).says("2 whole owners: 2 imported").says("1 hand-over: 1 done");
    installation.permitted("undo -n b --yes").exits(0).says("1 hand-over: 1 taken back");
    assert_eq!(cluster.workloads().len(), 0);
}

#[test]
fn volcano_writer() {
    let installation = the_writer_imports_and_undoes(Api::Volcano, "volcano", &[""]);
    // No controller takes the Command, so it is withdrawn.
    installation.permitted("queue close q --timeout 100ms").says("POST /apis/bus.volcano.sh").says("DELETE");
    assert_eq!(installation.cluster.list("Command", ""), [] as [Value; 0]);
}

/// The Job's mapping, and its arguments.
fn job_example() -> (String, String) {
    let [mapping, job] = <[Value; 2]>::try_from(documents(&example("in-cluster/job.yaml"))).unwrap();
    let args = job["spec"]["template"]["spec"]["containers"][0]["args"].items().iter().map(Object::text);
    (mapping["data"]["mapping.yaml"].text().into(), Vec::from_iter(args).join(" ").replace("/etc/importer/", ""))
}

#[test]
fn the_job_only_checks_until_it_is_edited() {
    let installation = Installation::new(Api::Kueue);
    for file in ["kueue-reader", "kueue-writer", "job"] {
        installation.apply(file);
    }
    let (mapping, args) = job_example();
    let run = |args: &str| installation.prepare(Importer::new(args)).file("mapping.yaml", &mapping).run().exits(0);
    installation.cluster.unchanged_by(|| run(&args));
    run(&args.replace("check", "import --yes"));
    installation.cluster.assert_imported(&installation.pods);
}

#[test]
fn the_cron_job_pushes_what_the_reader_sees() {
    let installation = Installation::new(Api::Kueue);
    let cluster = &installation.cluster;
    let text = example("monitoring/cronjob.yaml");
    cluster.kubectl("apply --warnings-as-errors -f -").stdin(&text).run().exits(0);
    let spec = documents(&text)[0]["spec"]["jobTemplate"]["spec"]["template"]["spec"].clone();
    assert_eq!(format!("system:serviceaccount:pod-importer:{}", spec["serviceAccountName"].text()), ACCOUNT);
    cluster.create(pod("pod-importer", "its-own").with("/spec", spec.clone()).with("/spec/nodeName", "h100"));

    let (sender, pushes) = mpsc::channel();
    let gateway = Server::start(move |mut socket| {
        sender.send(Request::read(&mut BufReader::new(socket))?).unwrap();
        Response::new(200, &Value::Null).write(&mut socket)
    });
    let push = || {
        let (container, folder) = (&spec["containers"][0], Path::new(env!("CARGO_BIN_EXE_importer")).parent().unwrap());
        let [program, words @ ..] = container["command"].items() else { panic!("no command") };
        let command = words.iter().map(Object::text).fold(Importer::program(program.text(), ""), Importer::arg);
        let command = command.env("PATH", format!("{}:/usr/bin:/bin", folder.display()));
        let command = command.env(container["env"][0]["name"].text(), format!("http://127.0.0.1:{}", gateway.port));
        installation.prepare(command).run().exits(0);
        let request = pushes.try_recv().unwrap();
        assert_eq!([&request.method, &request.target], ["POST", "/metrics/job/pod-importer"]);
        series(&String::from_utf8(request.body).unwrap())
    };
    assert_eq!(push()["complete"], 0., "it has no role yet");
    installation.apply("kueue-reader");
    let pushed = push();
    assert_eq!([pushed["passed"], pushed[r#"pods{state="not_imported"}"#]], [1., installation.pods.len() as f64]);
    assert!(!pushed.keys().any(|series| series.contains("could not be")), "{pushed:#?}");
}

#[test]
#[ignore = "needs user namespaces, to mount a ServiceAccount where a pod has it"]
fn in_a_pod_with_no_kubeconfig() {
    let installation = Installation::new(Api::Kueue);
    installation.apply("kueue-reader");
    let cluster = &installation.cluster;
    let mount = "set -e; mount -t tmpfs none /var/run; to=/var/run/secrets/kubernetes.io; mkdir -p $to; \
                 cp -r account $to/serviceaccount; exec \"$@\"";
    let in_pod = |program: &Path, args: &str| {
        let command = Importer::program("unshare", "--map-root-user --mount sh -c").arg(mount).arg("sh").arg(program);
        args.split(' ')
            .fold(command, Importer::arg)
            .file("account/token", &installation.token)
            .file("account/ca.crt", cluster.plane().authority.pem())
            .file("account/namespace", "a")
            .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
            .env("KUBERNETES_SERVICE_PORT", cluster.port.to_string())
            .run()
    };
    in_pod(&binary("kubectl"), "get pods").exits(0).says("bare");
    in_pod(env!("CARGO_BIN_EXE_importer").as_ref(), "check --queuelabel queue -o json")
        .exits(0)
        .counts("importable", 4);
}

#[test]
fn the_commands_of_the_ci_jobs() {
    let installation = Installation::new(Api::Kueue);
    installation.apply("kueue-reader");
    let snapshot = installation.permitted("snapshot -A").exits(0).stdout;
    let jobs = example("ci/github-actions.yaml") + &example("ci/gitlab-ci.yaml");
    let commands: Vec<_> =
        jobs.lines().filter_map(|line| line.split_once("importer check")?.1.split('>').next()).collect();
    assert_eq!(commands.len(), 4);
    for flags in commands {
        let run = |queue: &str| {
            let mapping = format!("- match: {{labels: {{solo: x}}}}\n  toLocalQueue: {queue}\n- skip: true");
            let command = installation.prepare(Importer::new(&format!("check {flags}"))).file("mapping.yaml", mapping);
            command.file("snapshot.json", &snapshot).file("queues/main.json", cluster_queue("main").to_string()).run()
        };
        run("q").exits(0);
        run("misspelt").exits(1).says("LocalQueueNotFound");
    }
}
