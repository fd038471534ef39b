//! `verify -o prometheus`, and the rules and the commands of the manual that go with it.

use std::collections::BTreeMap;
use std::fs;

use k8s_openapi::jiff::Timestamp;
use rustix::process::Signal;

use crate::common::*;

const METRICS: &str = "verify -n a -o prometheus";

/// Each series, less the prefix that all have, and its value.
#[track_caller]
pub fn series(text: &str) -> BTreeMap<String, f64> {
    let mut all = BTreeMap::new();
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        let (name, value) = line.rsplit_once(' ').unwrap();
        assert!(text.contains(&format!("# TYPE {} gauge\n", name.split('{').next().unwrap())), "{line}");
        let twin = all.insert(name.strip_prefix("importer_verify_").unwrap().into(), value.parse().unwrap());
        assert!(twin.is_none(), "{name} is there twice");
    }
    all
}

#[test]
fn the_series_are_the_same_in_good_times_and_bad_and_the_rules_name_only_those() {
    let cluster = Cluster::kueue();
    cluster.add_pods("a", 2);
    cluster.run(IMPORT).exits(0);
    let began = Timestamp::now().as_second() as f64;
    let good = series(&cluster.read(METRICS).exits(0).stdout);
    let doomed = |name| pod("a", name).labelled(MANAGED, "true").labelled(QUEUE_NAME, "q");
    cluster.create_all([doomed("x"), doomed("y"), pod("a", "outside")]);
    let bad = series(&cluster.read(METRICS).exits(1).stdout);
    assert!(good.keys().eq(bad.keys()), "{good:#?} {bad:#?}");
    for (name, values) in [
        ("complete", [1., 1.]),
        ("passed", [1., 0.]),
        (r#"pods{state="imported"}"#, [2., 2.]),
        (r#"pods{state="not_imported"}"#, [0., 1.]),
        (r#"pods{state="failed"}"#, [0., 2.]),
        (r#"problems{code="WouldBeDeleted",severity="error"}"#, [0., 2.]),
        (r#"problems{code="Unmanaged",severity="warning"}"#, [0., 1.]),
    ] {
        assert_eq!([good[name], bad[name]], values, "{name}");
    }
    assert!((began..=Timestamp::now().as_second() as f64).contains(&bad["timestamp_seconds"]));
    for note in cluster.run(VERIFY).json()["notChecked"].items() {
        let what = json!(note.text().split(": ").next());
        assert_eq!(bad[&format!("not_checked{{what={what}}}")], 1.);
    }

    let rules = documents(&fs::read_to_string(repo("examples/monitoring/alerts.yaml")).unwrap()).remove(0);
    let expressions = rules["groups"][0]["rules"].items().iter().map(|rule| rule["expr"].text());
    let selectors = Vec::from_iter(expressions.flat_map(|expression| expression.split("importer_verify_").skip(1)));
    assert!(selectors.len() > 5);
    for selector in selectors {
        let name = selector.split([' ', ')', '{']).next().unwrap();
        let matchers = selector.split(['{', '}']).nth(1).into_iter().flat_map(|matchers| matchers.split(','));
        let of_metric = Vec::from_iter(good.keys().filter(|series| series.split('{').next() == Some(name)));
        assert!(!of_metric.is_empty(), "no series for {selector}");
        for matcher in matchers {
            let label = matcher.split_once("=~").map_or(matcher.replace("!=", "="), |(label, _)| format!("{label}="));
            assert!(of_metric.iter().any(|series| series.contains(&label)), "no series for {matcher} in {selector}");
        }
    }
    let manual = fs::read_to_string(repo("docs/monitoring.md")).unwrap();
    for name in good.keys().map(|series| series.split('{').next().unwrap()) {
        assert!(manual.contains(&format!("| `importer_verify_{name}`")), "the manual lacks {name}");
    }
}

#[test]
fn a_run_that_does_not_reach_its_end_is_neither_green_nor_fresh() {
    let cluster = Cluster::kueue();
    let failed = BTreeMap::from([("complete".into(), 0.), ("passed".into(), 0.)]);
    assert_eq!(series(&cluster.run(&format!("{METRICS} --as nobody")).exits(2).says("error: ").stdout), failed);

    let proxy = Proxy::new(&cluster);
    let hung = proxy.once(|request| request.lists("pods"), |_| Action::Hang);
    let running = proxy.importer(METRICS).spawn();
    eventually("the list to hang", || hung.get());
    running.signal(Signal::TERM);
    assert_eq!(series(&running.wait().exits(130).stdout), failed);
}

#[test]
fn the_manuals_textfile_is_replaced_whatever_the_verdict() {
    let cluster = Cluster::kueue();
    cluster.create(pod("a", "doomed").labelled(MANAGED, "true").labelled(QUEUE_NAME, "q"));
    let (manual, folder) = (fs::read_to_string(repo("docs/monitoring.md")).unwrap(), tempfile::tempdir().unwrap());
    let script = manual.split("```").find(|block| block.contains("importer.prom")).unwrap().strip_prefix("sh").unwrap();
    let script = script.replace("/var/lib/node_exporter/textfile", folder.path().to_str().unwrap());
    paste(&cluster, &format!("set -e{script}")).exits(0);
    let written = series(&fs::read_to_string(folder.path().join("importer.prom")).unwrap());
    assert_eq!([written["complete"], written["passed"]], [1., 0.]);
}

#[test]
fn other_commands_say_where_the_metrics_are() {
    for command in
        ["check", "import", "hand-over", "undo", "release", "move", "repair", "explain p", "status", "exempt"]
    {
        let output = Importer::new(&format!("{command} -o prometheus")).run().exits(2).says("`verify -o prometheus`");
        assert_eq!(output.stdout, "");
        Importer::new(&format!("{command} --help")).run().exits(0).never_says("prometheus");
    }
    Importer::new("verify --help").run().exits(0).says("prometheus");
}
