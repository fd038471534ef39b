//! `-f` and mapping files, in the forms in which people save them, and past their limits.

use std::fs;

use crate::common::*;

fn objects() -> Vec<Value> {
    kueue_with([pod("a", "p0").annotated("note", "naïve ✓"), pod("a", "p1").on_node("a100"), pod("a", "p2")])
}

fn list() -> Value {
    json!({"apiVersion": "v1", "items": objects(), "kind": "List", "metadata": {"resourceVersion": ""}})
}

fn yaml(value: &Value) -> String {
    serde_yaml::to_string(value).unwrap()
}

fn manifests() -> String {
    objects().iter().map(yaml).collect::<Vec<_>>().join("---\n")
}

fn check(name: &str, content: impl AsRef<[u8]>) -> Output {
    Importer::new(&format!("{CHECK} -f {name}")).file(name, content).run()
}

fn expected() -> Output {
    offline(CHECK, &objects()).run().exits(0).counts("importable", 3)
}

/// The same text as editors and shells save it.
fn savings(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let windows = text.replace('\n', "\r\n");
    let marked = format!("\u{feff}{windows}");
    let mut forms = vec![
        ("crlf", windows.into_bytes()),
        ("bom", format!("\u{feff}{text}").into_bytes()),
        ("utf-16le", marked.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("utf-16be", marked.encode_utf16().flat_map(u16::to_be_bytes).collect()),
        ("no-last-newline", text.trim_end().into()),
        ("blank-lines", format!("\n\n{text}\n\n").into_bytes()),
    ];
    if !text.starts_with('{') {
        forms.push(("commented", format!("# saved by hand\n---\n{text}\n# the end\n").into_bytes()));
        forms.push(("empty-documents", format!("---\n---\n{text}\n---\n# nothing\n---\n").into_bytes()));
    }
    forms
}

fn files_in(folder: &str) -> Vec<std::path::PathBuf> {
    let paths = fs::read_dir(repo(folder)).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "yaml")).collect()
}

#[test]
fn every_shape_and_encoding_of_a_dump_reads_the_same() {
    let expected = expected();
    let stream = objects().iter().map(|object| format!("{object}\n")).collect::<String>();
    for (shape, text) in [
        ("list.json", format!("{:#}\n", list())),
        ("stream.json", stream),
        ("list.yaml", yaml(&list())),
        ("manifests.yaml", manifests()),
    ] {
        assert_same_verdicts(&check(shape, &text), &expected);
        for (form, bytes) in savings(&text) {
            assert_same_verdicts(&check(&format!("{form}-{shape}"), &bytes), &expected);
            assert_same_verdicts(&Importer::new(&format!("{CHECK} -f -")).stdin(&bytes).run(), &expected);
        }
    }
}

#[test]
fn the_example_dump_reads_the_same_however_it_is_saved() {
    let text = fs::read_to_string(repo("examples/cluster.yaml")).unwrap();
    let run = |name, bytes: &[u8]| {
        Importer::new(&format!("check --queuelabel queue -o json -f {name}")).file(name, bytes).run()
    };
    let expected = run("plain", text.as_bytes()).exits(0);
    for (form, bytes) in savings(&text) {
        assert_same_verdicts(&run(form, &bytes), &expected);
    }
}

#[test]
fn the_mapping_samples_read_the_same_however_they_are_saved() {
    let samples = files_in("mapping-samples");
    assert!(!samples.is_empty());
    for sample in samples {
        let text = fs::read_to_string(&sample).unwrap();
        let is_flat = documents(&text)[0].is_object();
        let args = format!("check -A -o json {} --mapping", if is_flat { "--queuelabel queue" } else { "" });
        let run = |name, bytes: &[u8]| {
            Importer::new(&format!("{args} {name} -f")).arg(repo("examples/cluster.yaml")).file(name, bytes).run()
        };
        let expected = run("plain", text.as_bytes());
        assert!(matches!(expected.status, Some(0 | 1)), "{}: {expected}", sample.display());
        for (form, bytes) in savings(&text) {
            assert_same_verdicts(&run(form, &bytes), &expected);
        }
    }
}

#[test]
fn a_mappings_second_document_is_never_ignored() {
    let mapping = "- match: {labels: {team: x}}\n  skip: true\n---\n- toQueue: q\n";
    offline("check --mapping two.yaml -o json", &objects())
        .file("two.yaml", mapping)
        .run()
        .exits(0)
        .counts("importable", 3);
}

#[test]
fn a_typed_list_gives_its_kind_to_its_items() {
    let untyped = pod("a", "raw").merged(json!({"kind": null, "apiVersion": null}));
    let raw = format!(r#"{{"kind":"PodList","apiVersion":"v1","metadata":{{}},"items":[{untyped}]}}"#);
    offline(&format!("{CHECK} -f pods.json"), &kueue_basics())
        .file("pods.json", raw)
        .run()
        .exits(0)
        .counts("importable", 1);
}

#[test]
fn a_folder_is_read_and_files_of_other_types_are_passed_over() {
    let pods = &objects()[kueue_basics().len()..];
    let output = Importer::new(&format!("{CHECK} -f dump"))
        .file("dump/queues.json", json!({"kind": "List", "items": kueue_basics()}).to_string())
        .file("dump/p0.yaml", yaml(&pods[0]))
        .file("dump/p1.yml", yaml(&pods[1]))
        .file("dump/p2.yaml", yaml(&pods[2]) + "---\n" + &yaml(&object("Service", "a", "unrelated")))
        .file("dump/empty.yaml", "# nothing yet\n")
        .file("dump/README.md", "Taken on: Monday: 9:00 {")
        .run();
    assert_same_verdicts(&output, &expected());
}

#[test]
fn a_later_object_replaces_an_earlier_one() {
    let run = |order: &str| {
        let proposal = yaml(&local_queue("a", "q", "absent"))
            + "---\n"
            + &yaml(&pod("a", "p0").with("/status/phase", "Succeeded"));
        Importer::new(&format!("{CHECK} {order}"))
            .file("dump.json", list().to_string())
            .file("proposal.yaml", proposal)
            .run()
    };
    run("-f dump.json -f proposal.yaml").exits(1).counts("total", 2).gives("p1", "ClusterQueueNotFound");
    assert_same_verdicts(&run("-f proposal.yaml -f dump.json"), &expected());
    assert_same_verdicts(&run("-f dump.json -f dump.json"), &expected());
}

#[test]
fn no_kubeconfig_is_read() {
    let output = offline(CHECK, &objects()).file("no-kubeconfig", "{ not: [yaml").run().exits(0);
    assert_ne!(output.json()["notChecked"], json!([]));
}

#[test]
fn a_selector_works_on_files() {
    let objects =
        kueue_with([pod("a", "x").labelled("tier", "x"), pod("a", "y").labelled("tier", "y"), pod("a", "none")]);
    for (selector, total) in
        [("tier", 2), ("!tier", 1), ("tier!=x", 2), ("tier in (x, z),queue==q", 1), ("tier notin (x,y)", 1)]
    {
        offline(CHECK, &objects).arg("-l").arg(selector).run().exits(0).counts("total", total);
    }
}

#[test]
fn a_truncated_dump_is_never_a_shorter_report() {
    // kubectl writes a List's kind after its items, which is what gives a cut in YAML away.
    for (name, text) in [("cut.json", format!("{:#}", list())), ("cut.yaml", yaml(&list()))] {
        let end = text.rfind("List").unwrap();
        let line_ends = text[..end].match_indices('\n').map(|(index, _)| index + 1).step_by(7);
        let mut random = fastrand::Rng::with_seed(5);
        for cut in line_ends.chain((0..20).map(|_| random.usize(1..end))) {
            let output = check(name, &text.as_bytes()[..cut]);
            assert!(
                output.status == Some(2) && output.mentions(name) && output.stdout.is_empty(),
                "cut at {cut}: {output}"
            );
        }
    }
}

#[test]
fn one_page_of_a_longer_list_is_refused() {
    check("page.json", list().with("/metadata/continue", "token").to_string()).exits(2).says("page.json");
}

#[test]
fn a_file_that_is_no_dump_is_named() {
    check("broken.yaml", "apiVersion: v1\nkind: Pod\nmetadata:\n\tname: p\n").exits(2).says("broken.yaml").says("4");
    check("table.txt", "NAME   READY   STATUS\np0     1/1     Running\n").exits(2).says("table.txt");
    check("dump.gz", [0x1f, 0x8b, 8, 0, 0xff, 0xfe, 0, 0x80]).exits(2).says("dump.gz");
    Importer::new(&format!("{CHECK} -f absent.json")).run().exits(2).says("absent.json");
}

#[test]
fn an_empty_dump_does_not_pass() {
    Importer::new("check --queuelabel queue -f empty.json").file("empty.json", "").run().exits(2).says("empty.json");
}

#[test]
fn a_bad_quantity_names_its_pod_and_is_never_read_as_zero() {
    for bad in ["lots", "Gi", "1.2.3"] {
        offline(CHECK, &kueue_with([pod("a", "odd").requesting(json!({"cpu": bad}))])).run().exits(2).says("odd");
    }
}

#[test]
fn errors_in_a_dump_do_not_quote_env_values() {
    let secret = pod("a", "p").with("/spec/containers/0/env", json!([{"name": "TOKEN", "value": "hunter2"}]));
    check("broken.yaml", yaml(&secret).replace("hunter2", "hunter2: [")).exits(2).never_says("hunter2");
    check("broken.json", secret.to_string().replace("hunter2", "hunter2\\q")).exits(2).never_says("hunter2");
}

#[test]
fn a_yaml_dump_of_twenty_thousand_pods_loads() {
    // kubectl leaves such a commit hash unquoted, and other parsers take it for a float.
    let item = yaml(&json!([pod("a", "NAME").labelled("commit", "COMMIT")]));
    let pods: String = (0..20_000)
        .map(|i| {
            item.replace("NAME", &format!("p{i}"))
                .replace("-4000-", &format!("-{i}-"))
                .replace("COMMIT", if i == 7 { "1234e567" } else { "abc" })
        })
        .collect();
    let dump = format!("apiVersion: v1\nitems:\n{}{pods}kind: List\n", yaml(&kueue_basics().into()));
    let output = Importer::new(&format!("{CHECK} -l commit=1234e567 -f dump.yaml")).file("dump.yaml", dump).run();
    assert_eq!(verdicts(&output.exits(0)).into_keys().collect::<Vec<_>>(), ["a/p7"]);
}

/// Runs with at most 1 GiB of data, where the system enforces that.
fn capped(args: &str) -> Importer {
    let script = format!("ulimit -d 1048576 2>/dev/null; exec \"$0\" {args}");
    Importer::program("sh", "-c").arg(script).arg(env!("CARGO_BIN_EXE_importer"))
}

#[test]
fn input_past_the_limits_is_refused_under_a_memory_cap() {
    let bomb: String =
        (1..12).map(|level| format!("  l{level}: &l{level} [{}]\n", format!("*l{},", level - 1).repeat(10))).collect();
    let head = "apiVersion: v1\nkind: Pod\nmetadata: {name: p, namespace: a}\nspec:\n";
    let wide = format!("{head}  one: &one [{}]\n  many: [{}]\n", "xxxxxxxx,".repeat(20_000), "*one,".repeat(20_000));
    for (name, content) in [
        ("aliases.yaml", format!("{head}  l0: &l0 [x]\n{bomb}")),
        ("wide-aliases.yaml", wide),
        ("deep.yaml", format!("{head}  deep: {}{}\n", "[".repeat(100_000), "]".repeat(100_000))),
        ("deep.json", format!(r#"{{"kind":"List","items":{}"#, "[".repeat(100_000))),
    ] {
        capped(&format!("{CHECK} -f {name}")).file(name, &content).run().exits(2).says(name);
        capped(&format!("check --mapping {name} -f dump.json"))
            .file(name, &content)
            .file("dump.json", list().to_string())
            .run()
            .exits(2)
            .says(name);
    }
}

#[test]
fn an_enormous_file_is_refused_under_a_memory_cap() {
    for args in [format!("{CHECK} -f huge"), "check --mapping huge -f dump.json".into()] {
        let command = capped(&args).file("dump.json", list().to_string());
        // Sparse, so it takes no room.
        fs::File::create(command.home().join("huge")).unwrap().set_len(8 << 30).unwrap();
        command.run().exits(2).says("huge");
    }
}
