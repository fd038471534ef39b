//! The mapping file, as a user meets it.

use crate::common::*;

fn check(mapping: &str, flags: &str, pods: &[Value]) -> Output {
    let queues = ["one", "two", "three"].map(|name| local_queue("a", name, "main"));
    let more = [namespace("b"), local_queue("b", "one", "main"), priority_class("PriorityClass", "batch", 1)];
    let objects = kueue_with(queues.into_iter().chain(more).chain(pods.to_vec()));
    offline(&format!("check --mapping mapping.yaml -o json {flags}"), &objects).file("mapping.yaml", mapping).run()
}

#[test]
fn each_key_of_a_match_selects() {
    let hit = || pod("a", "hit");
    let in_sidecar = json!([container("sidecar", json!({GPU: "1"}))]);
    for (condition, hit, miss) in [
        (
            "labels: {team: vision, queue: q}",
            hit().labelled("team", "vision"),
            pod("a", "miss").labelled("team", "nlp"),
        ),
        ("labels: {team: \"\"}", hit(), pod("a", "miss").labelled("team", "nlp")),
        ("priorityClassName: batch", hit().with("/spec/priorityClassName", "batch"), pod("a", "miss")),
        (
            "resources: [nvidia.com/gpu]",
            hit().with("/spec/initContainers", in_sidecar),
            pod("a", "miss").requesting(json!({GPU: "0"})),
        ),
        ("namespaces: [a]", hit(), pod("b", "miss")),
        (
            "selector: tier in (x,y),!legacy",
            hit().labelled("tier", "y"),
            pod("a", "miss").labelled("tier", "y").labelled("legacy", ""),
        ),
        (
            "annotations: {owner: ML team}",
            hit().annotated("owner", "ML team"),
            pod("a", "miss").labelled("owner", "ml"),
        ),
        ("ownerKind: StatefulSet", hit().owned_by(&app("StatefulSet", "a", "db")), pod("a", "miss")),
    ] {
        let mapping = format!("- match:\n    {condition}\n  toLocalQueue: one\n- skip: true\n");
        let output = check(&mapping, "-A", &[hit, miss]).exits(0).gives("miss", "SkippedByRule");
        assert_eq!(
            (&output.pod("hit")["localQueue"], &output.pod("hit")["rule"]),
            (&json!("one"), &json!(1)),
            "{condition}"
        );
    }
}

#[test]
fn the_first_matching_rule_wins_and_a_missing_label_falls_through() {
    let mapping = "- toQueueFromLabel: wish\n- match: {labels: {team: x}}\n  toQueue: two\n- toLocalQueue: three\n";
    let pods = [
        pod("a", "p1").labelled("wish", "one").labelled("team", "x"),
        pod("a", "p2").labelled("team", "x"),
        pod("a", "p3"),
    ];
    let output = check(mapping, "", &pods).exits(0);
    assert_eq!(["p1", "p2", "p3"].map(|name| output.pod(name)["localQueue"].take()), ["one", "two", "three"]);
}

#[test]
fn a_pod_with_no_rule_is_an_error_and_a_rule_with_no_pod_a_warning() {
    let mapping = "- match: {labels: {team: x}}\n  toQueue: one\n";
    let output = check(mapping, "", &[pod("a", "p")]).exits(1).gives("p", "NoMapping");
    assert_eq!(output.group("UnusedRule")["severity"], "warning");
    offline(&format!("{CHECK} --queuemapping other=q"), &kueue_with([pod("a", "p")]))
        .run()
        .exits(1)
        .gives("p", "NoMapping");
}

#[test]
fn unquoted_values_keep_their_spelling() {
    for (written, lookalike) in [("1.10", "1.1"), ("007", "7"), ("yes", "true"), ("true", "True"), ("1234e567", "inf")]
    {
        let mapping = format!("- match:\n    labels: {{v: {written}}}\n  toQueue: one\n- skip: true\n");
        let pods = [pod("a", "hit").labelled("v", written), pod("a", "miss").labelled("v", lookalike)];
        check(&mapping, "", &pods).exits(0).counts("importable", 1).gives("miss", "SkippedByRule");
    }
}

#[test]
fn a_rule_can_allow_a_code_for_its_own_pods() {
    let mapping = "- match: {labels: {team: x}}\n  toQueue: one\n  allow: [NotReady]\n- toQueue: two\n";
    let unready = |name| pod("a", name).with("/status/conditions/1/status", "False");
    check(mapping, "", &[unready("allowed").labelled("team", "x"), unready("other")])
        .exits(0)
        .counts("importable", 1)
        .gives("other", "NotReady");
}

#[test]
fn with_a_queue_label_the_file_may_be_a_flat_map() {
    let output = check("q: two\n", "--queuelabel queue", &[pod("a", "p")]).exits(0);
    assert_eq!(output.pod("p")["localQueue"], "two");
}

#[test]
fn the_namespaces_that_all_rules_name_are_the_default_scope() {
    let pods = [pod("a", "p"), pod("b", "p")];
    check("- match: {namespaces: [b]}\n  toQueue: one\n- skip: true\n", "", &pods).exits(0).counts("total", 1);
    check("- match: {namespaces: [b]}\n  toQueue: one\n- toQueue: one\n", "", &pods).exits(0).counts("total", 2);
}

#[test]
fn mistakes_are_located() {
    // Each comes after a good rule of two lines.
    for (mistake, lines, advice) in [
        ("- match:\n    label: {a: b}\n  toQueue: one", 4..=4, "labels"),
        ("- match:\n    matchLabels: {a: b}\n  toQueue: one", 4..=4, "labels"),
        ("- matches:\n    labels: {a: b}\n  toQueue: one", 3..=3, "match"),
        ("- toLocalQeue: one", 3..=3, "toLocalQueue"),
        ("- match:\n    labels:\n      team: x\n      team: y\n  toQueue: one", 6..=6, "team"),
        ("- match:\n    labels: {bad key: x}\n  toQueue: one", 4..=4, "bad key"),
        ("- match:\n    selector: tier in (\n  toQueue: one", 4..=4, "tier in ("),
        ("- toQueue: Not_A_Queue", 3..=3, "Not_A_Queue"),
        ("- toQueue: one\n  allow: [NotRedy]", 4..=4, "NotReady"),
        ("- match: {labels: {a: b}}", 3..=3, "skip"),
        ("- toQueue: one\n  skip: true", 3..=4, "skip"),
    ] {
        let mapping = format!("- match: {{labels: {{ok: ok}}}}\n  toQueue: one\n{mistake}\n");
        let output = check(&mapping, "", &[pod("a", "p")]).exits(2).says("mapping.yaml").says(advice);
        let located =
            |line| output.mentions(&format!("line {line}")) || output.mentions(&format!("mapping.yaml:{line}"));
        assert!(lines.clone().any(located), "expected a line in {lines:?} from {output}");
    }
}

#[test]
fn an_empty_file_is_an_error() {
    for empty in ["", "\n", "# to do\n", "---\n", "[]\n"] {
        check(empty, "", &[pod("a", "p")]).exits(2).says("mapping.yaml");
    }
}

#[test]
fn json_and_anchors_load() {
    check(r#"[{"match": {"labels": {"queue": "q"}}, "toLocalQueue": "one"}]"#, "", &[pod("a", "p")])
        .exits(0)
        .counts("importable", 1);
    let shared = "- match: {labels: {team: x}}\n  toQueue: *queue\n".repeat(300);
    let mapping = format!(
        "- match: &rule {{labels: {{team: y}}}}\n  toQueue: &queue two\n{shared}- match: {{<<: *rule}}\n  skip: true\n"
    );
    let output = check(&mapping, "", &[pod("a", "p").labelled("team", "x")]).exits(0);
    assert_eq!(output.pod("p")["localQueue"], "two");
}
