//! The report in each of its formats.

use quick_xml::Reader;
use quick_xml::events::Event;

use crate::common::*;

/// Two pods that pass, three and one with two kinds of error, and a skipped one.
fn mixed() -> Vec<Value> {
    let lost = |name| pod("a", name).labelled("queue", "absent");
    kueue_with([
        pod("a", "good-0"),
        pod("a", "good-1"),
        pod("a", "odd").labelled(PRIORITY_CLASS, "unknown"),
        lost("lost-0"),
        lost("lost-1"),
        lost("lost-2"),
        pod("a", "going").terminating(),
    ])
}

fn report(format: &str, objects: &[Value]) -> Output {
    offline(&format!("check --queuelabel queue -o {format}"), objects).run()
}

/// The names of the elements of a well-formed document.
fn elements(xml: &str) -> Vec<String> {
    let mut reader = Reader::from_str(xml);
    let mut names = Vec::new();
    loop {
        match reader.read_event().unwrap() {
            Event::Start(tag) | Event::Empty(tag) => {
                assert!(tag.attributes().all(|attribute| attribute.is_ok()), "{xml}");
                names.push(String::from_utf8_lossy(tag.name().as_ref()).into());
            }
            Event::Eof => return names,
            _ => {}
        }
    }
}

#[test]
fn json_has_the_documented_keys_and_order() {
    let output = report("json", &mixed()).exits(1);
    let json = output.json();
    for (key, value) in
        [("version", json!(1)), ("command", json!("check")), ("dryRun", json!(true)), ("run", Value::Null)]
    {
        assert_eq!(json.get(key), Some(&value));
    }
    let totals = ["total", "importable", "imported", "alreadyImported", "undone", "skipped", "failed"];
    assert_eq!(totals.map(|key| json["summary"][key].clone()), [7, 2, 0, 0, 0, 1, 4]);
    let groups: Vec<_> =
        json["groups"].items().iter().map(|group| json!([group["severity"], group["code"], group["count"]])).collect();
    assert_eq!(
        json!(groups),
        json!([["error", "LocalQueueNotFound", 3], ["error", "PriorityClassNotFound", 1], ["skip", "Terminating", 1]])
    );
    assert_eq!(json["groups"][0]["pods"], json!(["a/lost-0", "a/lost-1", "a/lost-2"]));
    let row = quota_row(&json["quota"], "h100", "memory");
    assert_eq!(["queue", "nominal", "used", "adding"].map(|key| row[key].text()), ["main", "100Ti", "0", "2Gi"]);
    let expected = json!({"namespace": "a", "name": "good-0", "uid": pod("a", "good-0").uid(), "owner": null, "node": "h100",
        "outcome": "importable", "code": null, "warnings": [], "localQueue": "q", "clusterQueue": "main", "priority": 0,
        "flavors": {"cpu": "h100", "memory": "h100"}, "usage": {"cpu": "1", "memory": "1Gi"}});
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(output.pod("good-0").get(key), Some(value), "{key}");
    }
}

#[test]
fn text_groups_problems_worst_first_and_wide_adds_each_pod() {
    let text = report("text", &mixed()).exits(1).says("lost-0").never_says("good-0");
    let places =
        ["LocalQueueNotFound", "PriorityClassNotFound", "Terminating", "h100"].map(|word| text.stdout.find(word));
    assert!(places[0].is_some() && places.is_sorted(), "{text}");
    assert_eq!(text.stdout.matches("LocalQueueNotFound").count(), 1);
    assert_eq!(text.stderr, "");
    report("wide", &mixed()).exits(1).says("good-0").says("good-1");
}

#[test]
fn the_order_does_not_depend_on_the_input_or_the_workers() {
    let mut shuffled = mixed();
    fastrand::Rng::with_seed(3).shuffle(&mut shuffled);
    for format in ["text", "wide", "json", "markdown"] {
        assert_eq!(report(format, &mixed()).exits(1).stdout, report(format, &shuffled).stdout);
    }
}

#[test]
fn a_passing_check_ends_with_the_command_to_run_next() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 1);
    let check = cluster.read("check -n a --queuelabel queue").exits(0);
    let last = check.stdout.trim_end().lines().last().unwrap();
    let (_, next) = last.split_once("importer ").unwrap_or_else(|| panic!("no command ends {check}"));
    let import = cluster.importer(next.trim_end_matches('`')).run_on_terminal("y\n").exits(0);
    cluster.assert_imported(&pods);
    import.says(cluster.workloads()[0].label(RUN).unwrap());
}

#[test]
fn junit_has_a_case_for_each_problem_and_one_for_the_rest() {
    let counts = |output: Output| {
        let names = elements(&output.stdout);
        ["testcase", "failure", "skipped"].map(|wanted| names.iter().filter(|name| *name == wanted).count())
    };
    let cluster = Cluster::holding(Api::Kueue, overlay(mixed(), [config_map(&configuration(json!({})))]));
    assert_eq!(counts(cluster.read("check -n a --queuelabel queue -o junit").exits(1)), [4, 2, 1]);

    let warned = kueue_with([cluster_queue_with("main", json!({"cpu": "1m", "memory": "1Ti"})), pod("a", "p")]);
    assert_eq!(counts(report("junit", &warned).exits(0))[1], 0);
    assert_eq!(counts(report("junit --strict", &warned).exits(1))[1], 1);
}

#[test]
fn markdown_has_the_problems_and_a_table_of_quota() {
    let output = report("markdown", &mixed()).exits(1).says("LocalQueueNotFound").says("absent");
    assert!(output.stdout.lines().any(|line| line.starts_with('|') && line.contains("h100")), "{output}");
}

#[test]
fn text_from_the_cluster_stays_text() {
    let hostile = "<script>]]>&\u{1b}[2J\u{7}\u{9b}|\n# [x](y)";
    let mut stopped = condition("Active", "False", hostile);
    stopped["message"] = hostile.into();
    let objects = kueue_with([
        cluster_queue("main").with("/status/conditions", json!([stopped])),
        pod("a", "p"),
        pod("a", "lost").labelled("queue", hostile).on_node(hostile).owned_by(&object("JobSet", "a", hostile)),
    ]);
    for format in ["text", "wide", "json", "junit", "markdown"] {
        let output = report(format, &objects).exits(1).says("script");
        let both = format!("{}{}", output.stdout, output.stderr);
        assert!(!both.contains(|c: char| c.is_control() && c != '\n'), "{format}: {both:?}");
        assert!(!both.contains("\n# [x]"), "{format}: {both}");
        match format {
            "junit" => assert!(!elements(&both).contains(&"script".into())),
            "markdown" => {
                let outside_code: String = both.split('`').step_by(2).collect();
                assert!(
                    !outside_code.replace("\\<", "").contains("<script") && !outside_code.contains(" [x](y)"),
                    "{both}"
                );
            }
            _ => {}
        }
    }
}

#[test]
fn no_report_or_log_holds_an_env_value_or_the_token() {
    let cluster = Cluster::kueue();
    cluster.create(pod("a", "p").with("/spec/containers/0/env", json!([{"name": "PASSWORD", "value": "hunter2"}])));
    for command in [CHECK, IMPORT, VERIFY, "status", "suggest -n a", UNDO] {
        let output = cluster.importer(&format!("{command} -v=9")).env("RUST_LOG", "trace").run();
        output.exits(0).never_says("hunter2").never_says(&cluster.token);
    }
    // An answer that does not parse is where a client is most tempted to print it.
    let proxy = Proxy::new(&cluster);
    proxy.after(|request| request.lists("pods"), |_, _, response| response.body.truncate(response.body.len() - 5));
    proxy.run(&format!("{CHECK} -v=9")).exits(2).never_says("hunter2");
}

#[test]
fn colour_is_for_terminals_that_want_it() {
    let check = || offline("check --queuelabel queue", &mixed());
    let is_coloured = |output: Output| output.exits(1).mentions("\u{1b}[0m");
    assert!(is_coloured(check().run_on_terminal("")));
    assert!(!is_coloured(check().env("NO_COLOR", "1").run_on_terminal("")));
    assert!(!is_coloured(check().run()));
}

#[test]
fn a_closed_pipe_ends_quietly() {
    for args in ["check --queuelabel queue -o wide", CHECK, "status", "suggest"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = offline(args, &kueue_with([pod("a", "p")]));
        command.command.stdout(writer);
        assert_eq!(command.run().exits(0).stderr, "");
    }
}

#[test]
fn a_closed_pipe_does_not_turn_a_failed_check_green() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = offline(CHECK, &mixed());
    command.command.stdout(writer);
    command.run().exits(1);
}

#[test]
fn env_values_that_the_server_echoes_are_not_printed() {
    let cluster = Cluster::kueue();
    let env = json!([{"name": "KEY", "value": "hunter2-first-line\nhunter2-second-line"}]);
    cluster.create(pod("a", "p").with("/spec/containers/0/env", env));
    let proxy = Proxy::new(&cluster);
    proxy.after(Request::is_dry_run, |_, _, response| {
        response.headers.push(("warning".into(), r#"299 - "policy dislikes hunter2-first-line""#.into()));
    });
    proxy.run(CHECK).exits(0).says("warn").never_says("hunter2");
    proxy.before(|_, request| {
        let mut refusal = Response::failure(400);
        let message = r#"admission webhook "policy.example.com" denied the request: hunter2-second-line"#;
        refusal.edit(|status| status["message"] = message.into());
        if request.is_dry_run() { Action::Reply(refusal) } else { Action::Pass }
    });
    proxy.run(CHECK).exits(1).says("policy.example.com").never_says("hunter2");
}
