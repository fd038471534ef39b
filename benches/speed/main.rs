//! Measures the release build on a real control plane, in turn with what it is compared to.
//!
//! `cargo bench --bench speed -- [check] [daily] [import] [writes] [controller] [offline] [scale] [growth]`
//!
//! | Variable | Meaning |
//! |---|---|
//! | `BENCH_RUNS` | Runs of each program, of which the median is reported |
//! | `BENCH_PODS` | Pods, instead of the scenario's own number |
//! | `BENCH_NAMESPACES` | Namespaces in `check`, and in the last part of `scale` |
//! | `BENCH_ALONE` | Leaves the bare writes out of `writes` |
//! | `BENCH_FLAGS` | More flags for the importer |
//! | `IMPORTER` | Another build of the importer to measure |
//! | `BASELINE` | An earlier build, to compare with in `daily` and `offline` |
//! | `KUEUE_IMPORTER` | Kueue's importer, to compare with |
//! | `KUEUE_CONTROLLER`, `IMPORTER_TEST_CRDS` | Kueue's controller and CRDs, for `controller` |

#![allow(clippy::unwrap_used, clippy::print_stderr, clippy::print_stdout)]

mod bare;
mod growth;
mod lab;
mod measure;
mod pods;
#[path = "../../tests/cli/support/mod.rs"]
mod support;
mod writes;

use std::path::{PathBuf, absolute};
use std::{env, fs};

use lab::Lab;
use measure::Table;
use support::controllers::Kueue;
use support::{Importer, MANAGED, Object, json};

const SCENARIOS: [(&str, fn()); 8] = [
    ("check", check),
    ("daily", daily),
    ("import", import),
    ("writes", writes::run),
    ("controller", controller),
    ("offline", offline),
    ("scale", scale),
    ("growth", growth::run),
];

fn setting(name: &str, default: usize) -> usize {
    env::var(name).map_or(default, |value| value.parse().ok().filter(|n| *n > 0).expect("a positive number"))
}

fn program(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).map(|path| absolute(path).unwrap())
}

fn binary() -> PathBuf {
    program("IMPORTER").unwrap_or(env!("CARGO_BIN_EXE_importer").into())
}

fn ours(args: &str) -> Importer {
    measure::wrapped(&binary(), &format!("{args} --queuelabel queue {}", env::var("BENCH_FLAGS").unwrap_or_default()))
}

fn kueues(args: &str) -> Option<Importer> {
    Some(measure::wrapped(&program("KUEUE_IMPORTER")?, &format!("import --queuelabel queue --queuemapping q=q {args}")))
}

fn checks(lab: &Lab, namespaces: &[String], pods: usize, with_kueues: bool) {
    let scope = format!("-n {}", namespaces.join(","));
    let mut table = Table::new(format!("check, {pods} pods in {} namespaces", namespaces.len()));
    // The first list after seeding is slower, whoever sends it.
    lab.run(lab.bare_fetch(namespaces));
    for _ in 0..setting("BENCH_RUNS", 5) {
        table.add("importer", lab.run(ours(&format!("check {scope}"))).saying(&format!("{pods} importable")));
        table.add("bare fetch", lab.run(lab.bare_fetch(namespaces)).saying(&format!("{pods} objects")));
        if let Some(command) = kueues(&scope).filter(|_| with_kueues) {
            table.add("Kueue's importer", lab.run(command));
        }
    }
    table.print();
}

fn check() {
    let (lab, pods) = (Lab::start(), setting("BENCH_PODS", 10_000));
    let namespaces = lab.add_namespaces(0..setting("BENCH_NAMESPACES", 20));
    lab.add_pods(&namespaces, 0..pods);
    checks(&lab, &namespaces, pods, true);
}

fn daily() {
    let (lab, most) = (Lab::start_imported(&binary()), setting("BENCH_PODS", 50_000));
    let namespaces = lab.add_namespaces(0..20);
    for range in [0..most / 10, most / 10..most] {
        let pods = range.end;
        lab.add_pods(&namespaces, range);
        let mut table = Table::new(format!("{pods} imported pods in 20 namespaces"));
        lab.run(lab.cached_fetch(&namespaces));
        for _ in 0..setting("BENCH_RUNS", 3) {
            let all_imported = format!("{pods} already imported");
            // The first two columns of the totals.
            let all_in_queues = format!("{pods:<14}{pods} ");
            table.add("verify", lab.run(measure::wrapped(&binary(), "verify -A")).saying(&format!("{pods} imported")));
            table.add("status", lab.run(measure::wrapped(&binary(), "status -A")).saying(&all_in_queues));
            table.add("check", lab.run(ours("check -A")).saying(&all_imported));
            table.add("bare fetch", lab.run(lab.cached_fetch(&namespaces)).saying(&format!("{} objects", 2 * pods)));
            if let Some(baseline) = program("BASELINE") {
                table.add("baseline's verify", lab.run(measure::wrapped(&baseline, "verify -A")));
            }
        }
        table.print();
    }
}

fn scale() {
    let (lab, pods) = (Lab::start(), setting("BENCH_PODS", 50_000));
    let namespaces = lab.add_namespaces(0..20);
    for range in [0..pods / 10, pods / 10..pods] {
        lab.add_pods(&namespaces, range.clone());
        checks(&lab, &namespaces, range.end, false);
    }
    drop(lab);
    let lab = Lab::start();
    let namespaces = lab.add_namespaces(0..setting("BENCH_NAMESPACES", 1000));
    lab.add_pods(&namespaces, 0..pods);
    checks(&lab, &namespaces, pods, false);
}

/// Each program that can import this namespace, by name.
fn importers(namespace: &str) -> Vec<(&'static str, Importer)> {
    let args = format!("-n {namespace} --dry-run=false");
    let all = [
        ("importer", Some(ours(&format!("import {args}")))),
        ("Kueue's importer", kueues(&args)),
        ("Kueue's importer, no rate cap", kueues(&format!("{args} --qps 100000 --burst 100000"))),
    ];
    all.into_iter().filter_map(|(name, command)| Some((name, command?))).collect()
}

fn assert_managed(lab: &Lab, namespace: &str, pods: usize) {
    let alive = lab.cluster.list("Pod", namespace).into_iter().filter(|pod| !pod.is_deleted());
    assert_eq!(alive.filter(|pod| pod.label(MANAGED).is_some()).count(), pods, "pods alive and imported");
}

fn import() {
    let (lab, pods) = (Lab::start(), setting("BENCH_PODS", 500));
    let mut table = Table::new(format!("import, {pods} pods, no controller"));
    let namespace = pods::namespace(0);
    for (name, command) in (0..setting("BENCH_RUNS", 3)).flat_map(|_| importers(&namespace)) {
        lab.add_pods(&lab.add_namespaces(0..1), 0..pods);
        table.add(name, lab.run(command));
        assert_managed(&lab, &namespace, pods);
        lab.reset();
    }
    table.print();
}

/// Kueue's importer has no row: with the pod integration on it is refused, or gets pods deleted.
fn controller() {
    if program("KUEUE_CONTROLLER").is_none() {
        return println!("\nThe scenario `controller` needs KUEUE_CONTROLLER and IMPORTER_TEST_CRDS.");
    }
    let pods = setting("BENCH_PODS", 300);
    let mut table = Table::new(format!("import, {pods} pods, controller running"));
    for _ in 0..setting("BENCH_RUNS", 3) {
        // A controller goes on working after an import, which would slow the next.
        let lab = Lab::start();
        let namespaces = lab.add_namespaces(0..1);
        lab.add_pods(&namespaces, 0..pods);
        let kueue = Kueue::start_exempted(&lab.cluster, json!({}));
        table.add("importer", lab.run(ours(&format!("import -n {} --yes", namespaces[0]))));
        kueue.catch_up();
        assert_managed(&lab, &namespaces[0], pods);
    }
    table.print();
}

fn offline() {
    let (folder, most) = (tempfile::tempdir().unwrap(), setting("BENCH_PODS", 150_000));
    let path = folder.path().join("cluster.json");
    for (pods, indented) in [(most / 10, false), (most, false), (most, true)] {
        pods::write_dump(&path, pods, indented);
        let megabytes = fs::metadata(&path).unwrap().len() as f64 / 1e6;
        let form = if indented { "indented" } else { "compact" };
        let mut table = Table::new(format!("check -f, {pods} pods, {megabytes:.0} MB of {form} JSON"));
        for _ in 0..setting("BENCH_RUNS", 3) {
            let baseline = program("BASELINE").map(|path| measure::wrapped(&path, "check --queuelabel queue"));
            for (name, command) in [("importer", Some(ours("check"))), ("baseline", baseline)] {
                let Some(command) = command else { continue };
                table.add(name, measure::run(command.arg("-f").arg(&path)).saying(&format!("{pods} importable")));
            }
        }
        table.print();
        println!("\n{:.0} MB/s", megabytes / table.wall("importer"));
    }
}

fn main() {
    let args: Vec<String> = env::args().skip(1).collect();
    match args.first().map(String::as_str) {
        Some(measure::ROLE) => return measure::supervise(&args[1..]),
        Some(bare::FETCH) => return bare::fetch(&args[1..]),
        Some(bare::REPLAY) => return bare::replay(&args[1..]),
        // `cargo test --all-targets` runs benchmarks too, without this flag.
        _ if !args.iter().any(|arg| arg == "--bench") => return,
        _ => {}
    }
    let names: Vec<_> = args.iter().filter(|arg| !arg.starts_with('-')).map(String::as_str).collect();
    let known = SCENARIOS.map(|(name, _)| name);
    assert!(names.iter().all(|name| known.contains(name)), "the scenarios are {known:?}");
    for (_, scenario) in SCENARIOS.iter().filter(|(name, _)| names.is_empty() || names.contains(name)) {
        scenario();
    }
}
