//! Files as kubectl writes them and as people save them: each loads as a clean one would, or gets a message that names the cause.

use std::io::Read;
use std::process::Stdio;

use rustix::process::Signal;

use crate::common::*;

const CONFIG: &str =
    "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\nresources: {excludeResourcePrefixes: [memory]}\n";

fn check(flags: &str) -> Importer {
    offline(&format!("{CHECK} {flags}"), &kueue_with([config_map(&configuration(json!({}))), pod("a", "p")]))
}

/// The same check, with a file laid over the cluster.
fn overlaid(name: &str, content: &str) -> Output {
    check("").arg("-f").arg(name.split('/').next().unwrap()).file(name, content).run()
}

fn indented(text: &str) -> String {
    text.lines().map(|line| format!("    {line}\n")).collect()
}

fn in_map(namespace: &str) -> String {
    let head =
        format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: kueue-manager-config, namespace: {namespace}}}");
    format!("{head}\ndata:\n  controller_manager_config.yaml: |\n{}", indented(CONFIG))
}

#[track_caller]
fn assert_excludes_memory(output: Output) {
    assert_eq!(output.exits(0).pod("p")["usage"], json!({"cpu": "1"}));
}

/// Text that YAML likes to take for something else, or to write in a special way.
fn awkward(random: &mut fastrand::Rng) -> String {
    #[rustfmt::skip]
    let pieces = ["0", "1", "3", "7", "9", "-", "+", ".", "_", "e", "x", "o", "b", ":", " ", "\n", "\t", "#", "'", "\"", "~", "<<", "=",
        "true", "null", "no", "inf", "NaN", "2026-01-01", "é", "\u{a0}", "\u{feff}", "\r", "😀", "? ", "- ", "|", "&", "*", "!", "%", "---", "\\"];
    let few = if random.bool() { 13 } else { pieces.len() };
    let length = if random.u8(..20) == 0 { 90 } else { random.usize(1..5) };
    (0..length).map(|_| pieces[random.usize(..few)]).collect()
}

#[test]
fn whatever_kubectl_prints_as_yaml_reads_as_its_json() {
    let mut random = fastrand::Rng::with_seed(15);
    let values: Vec<String> =
        ["0-3".into(), "0+1".into()].into_iter().chain((0..3000).map(|_| awkward(&mut random))).collect();
    // A node's name is reported as it was read, and no rule for names applies to files.
    let pods = values
        .iter()
        .enumerate()
        .map(|(index, value)| pod("a", &format!("p{index}")).on_node(value).annotated("any", value));
    let list = json!({"apiVersion": "v1", "kind": "List", "items": pods.collect::<Vec<_>>()});
    let nodes = ["json", "yaml"].map(|format| {
        let kubectl =
            Importer::program(assets::binary("kubectl"), &format!("label --local -f list.json seen=yes -o {format}"));
        let dump = kubectl.file("list.json", list.to_string()).run().exits(0).stdout;
        // Without a cluster, kubectl leaves out the lines between documents.
        let dump = dump.replace("\napiVersion: v1\n", "\n---\napiVersion: v1\n");
        let report = Importer::new(&format!("{CHECK} -f dump")).file("dump", dump).run().exits(1).json();
        report["pods"].items().iter().map(|row| row["node"].clone()).collect::<Vec<_>>()
    });
    assert_eq!(nodes[0].len(), values.len());
    assert_eq!(nodes[1].len(), values.len());
    for (json, yaml) in nodes[0].iter().zip(&nodes[1]) {
        assert_eq!(json, yaml);
    }
}

#[test]
fn a_unicode_line_separator_is_refused_and_not_misread() {
    let node = "apiVersion: v1\nkind: Node\nmetadata:\n  name: n\n  annotations:\n    a: |\n      x\u{2028}  labels: {gpu: a100}\n";
    overlaid("node.yaml", node).exits(2).says("node.yaml:7").says("U+2028").says("-o json");
}

#[test]
fn a_space_that_was_pasted_from_a_web_page_is_named() {
    let node = "apiVersion: v1\nkind: Node\nmetadata:\n  name: n\n  labels:\n    gpu: a100\n";
    for (from, to) in
        [("kind: ", "kind:\u{a0}"), ("name: ", "name:\u{a0}"), ("gpu: ", "gpu:\u{a0}"), ("  name", "\u{a0} name")]
    {
        overlaid("node.yaml", &node.replace(from, to)).exits(2).says("no-break space (U+00A0)").says("node.yaml:");
    }
    overlaid("node.json", "{\"apiVersion\":\u{a0}\"v1\"}").exits(2).says("no-break space");
    overlaid("node.yaml", &format!("{node}  annotations:\n    note: |\n      Attention:\u{a0}fragile\n")).exits(0);
    for mapping in [
        "- toQueue:\u{a0}q\n",
        "-\u{a0}toQueue: q\n",
        "- toQueue: q\n  match:\n    labels: {a:\u{a0}b}\n",
        "- skip:\u{200b} true\n",
    ] {
        check("--mapping m.yaml").file("m.yaml", mapping).run().exits(2).says("space (U+").says("m.yaml:");
    }
    check("--kueue-config c.yaml")
        .file("c.yaml", CONFIG.replace("kind: ", "kind:\u{a0}"))
        .run()
        .exits(2)
        .says("no-break space");
}

#[test]
fn a_missing_field_is_named_with_its_object() {
    let without = |object: Value, patch: Value| overlaid("more.json", &object.merged(patch).to_string()).exits(2);
    for nameless in [pod("a", "x"), cluster_queue("x")] {
        let message = format!("more.json:1: this {} has no metadata.name", nameless.kind());
        without(nameless, json!({"metadata": {"name": null}})).says(&message).never_says("cut short");
    }
    without(pod("a", "x"), json!({"spec": null})).says("pod x has no spec");
    without(pod("a", "x"), json!({"apiVersion": null})).says("x has no apiVersion");
}

#[test]
fn kueues_configuration_is_found_in_every_form() {
    let helm = format!("managerConfig:\n  controllerManagerConfigYaml: |-\n{}", indented(CONFIG));
    let jobset = in_map("x").replace("kueue", "jobset");
    for form in [
        format!("{CONFIG}---\n"),
        format!("---\n{}\n---\n{jobset}---\n{}", namespace("kueue-system"), in_map("kueue-system")),
        json!({"apiVersion": "v1", "kind": "List", "items": documents(&in_map("x"))}).to_string(),
        format!("featureGates: [{{name: PartialAdmission, enabled: false}}]\n{helm}"),
        format!("kueue:\n{}", indented(&helm)),
    ] {
        assert_excludes_memory(check("--kueue-config c.yaml").file("c.yaml", &form).run());
        assert_excludes_memory(check("--kueue-config folder").file("folder/c.yaml", &form).run());
        assert_excludes_memory(check("--kueue-config -").stdin(&form).run());
    }
    let given = |text: String| check("--kueue-config c.yaml").file("c.yaml", text).run().exits(2);
    given(format!("---\n{}\n---\n{jobset}", namespace("x"))).says("only ConfigMap, Namespace");
    given(format!("{CONFIG}---\n{}", in_map("x"))).says("several configurations");
}

#[test]
fn nothing_of_a_kind_that_is_read_is_dropped_in_silence() {
    assert_excludes_memory(overlaid("c.yaml", CONFIG));
    assert_excludes_memory(overlaid("c.yaml", &in_map("kueue-system")));
    assert_not_checked(&overlaid("c.yaml", &in_map("default")), "default/kueue-manager-config was not applied");
    assert_not_checked(&check("--kueue-config c.yaml -f c.yaml").file("c.yaml", CONFIG).run(), "was not applied");
    let generated = pod("a", "x").merged(json!({"metadata": {"name": null, "generateName": "x-"}}));
    assert_not_checked(&overlaid("p.json", &generated.to_string()), "generatename");
    // kubectl ignores the namespace that kustomize gives a cluster-wide object.
    let draining = cluster_queue("main").with("/spec/stopPolicy", "HoldAndDrain").with("/metadata/namespace", "a");
    overlaid("q.json", &draining.to_string()).exits(1).gives("p", "QueueDraining");
}

fn gzipped(text: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    flate2::read::GzEncoder::new(text.as_bytes(), Default::default()).read_to_end(&mut bytes).unwrap();
    bytes
}

#[test]
fn gzip_is_read_from_a_file_a_folder_or_a_pipe_and_never_in_part() {
    let (first, second) = CONFIG.split_at(40);
    let as_json = serde_yaml::from_str::<Value>(CONFIG).unwrap().to_string();
    for zipped in [gzipped(CONFIG), gzipped(&format!("\u{feff}{as_json}")), [gzipped(first), gzipped(second)].concat()]
    {
        assert_excludes_memory(check("-f any-name").file("any-name", &zipped).run());
        assert_excludes_memory(check("-f folder").file("folder/config.yaml.gz", &zipped).run());
        assert_excludes_memory(check("-f -").stdin(&zipped).run());
    }
    let whole = gzipped(CONFIG);
    let mut flipped = whole.clone();
    flipped[whole.len() - 6] ^= 1;
    for damaged in [&whole[..2], &whole[..whole.len() / 2], &whole[..whole.len() - 1], &flipped] {
        check("-f a.gz").file("a.gz", damaged).run().exits(2).says("a.gz: the gzip file is damaged or was cut short");
    }
    check("-f a.gz").file("a.gz", gzipped("")).run().exits(2).says("this is empty");
}

#[test]
fn other_tools_files_are_passed_over() {
    let kind = "apiVersion: kind.x-k8s.io/v1alpha4\nkind: Cluster\nnodes: [{role: control-plane}]\n";
    overlaid("kind.yaml", kind).exits(0);
    for stray in ["replicaCount: 2\n", "apiVersion: v2\nname: chart\n", "- toQueue: q\n"] {
        assert_not_checked(&overlaid("folder/stray.yaml", stray).exits(0), "stray.yaml");
        overlaid("stray.yaml", stray).exits(2).says("no kind");
    }
    overlaid("folder/cut.yaml", "apiVersion: v1\nitems: []\n").exits(2).says("cut short");
}

#[test]
fn quota_is_shown_as_it_was_written_under_whole_headings() {
    let queue = cluster_queue_with("main", json!({"gpu.memory": "640Gi", "memory": "128G"}));
    let objects = [flavor("a100"), flavor("h100"), queue];
    offline("status -A", &objects).run().exits(0).says("640Gi").says("128G").says("Past runs\n").never_says(", in \n");
}

#[test]
fn names_stay_text_in_commands_and_drafts() {
    let hostile = workload("x; echo hi", &pod("a", "p"));
    let output = offline(CHECK, &kueue_with([pod("a", "p"), hostile])).run().exits(1);
    assert!(remedies(&output, "WorkloadConflict").iter().all(|command| command.contains(" 'x; echo hi' ")), "{output}");

    let reversed = app("Deployment", "a", "web\u{202e}bew");
    let objects = kueue_with([reversed.clone(), pod("a", "p").owned_by(&reversed)]);
    let draft = offline("suggest --owners", &objects).run().exits(0).never_says("\u{202e}");
    assert_eq!(documents(&draft.stdout)[0].name(), reversed.name());
}

#[test]
fn an_object_past_the_stated_limit_is_refused() {
    let padded = |mebibytes: usize| node("big").annotated("pad", &"x".repeat(mebibytes << 20));
    overlaid("big.json", &padded(15).to_string()).exits(0);
    for text in [padded(17).to_string(), json!({"kind": "List", "items": [padded(17)]}).to_string()] {
        overlaid("big.json", &text).exits(2).says("16 MiB");
    }
    let flavors: Vec<String> = (0..1025).map(|index| format!("f{index}")).collect();
    let group = resource_group(&flavors.iter().map(String::as_str).collect::<Vec<_>>(), json!({"cpu": "1"}));
    overlaid("q.json", &cluster_queue("main").with("/spec/resourceGroups/0", group).to_string()).exits(2).says("1024");
}

#[test]
fn a_signal_ends_a_run_that_is_busy_with_its_files() {
    for command in [CHECK, "status", "suggest"] {
        let mut importer = Importer::new(&format!("{command} -f -"));
        importer.command.stdin(Stdio::piped());
        let mut running = importer.spawn();
        // More than a pipe holds, so it is reading by the time that this returns. The pipe then stays open.
        std::io::Write::write_all(running.child.stdin.as_mut().unwrap(), &vec![b' '; 1 << 20]).unwrap();
        let _open = running.child.stdin.take();
        running.signal(Signal::TERM);
        let output = running.wait().exits(130);
        assert!(command != CHECK || output.json()["notChecked"][0].text().contains("interrupted"));
    }
}
