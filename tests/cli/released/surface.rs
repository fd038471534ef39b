//! The commands, flags, exit codes, reason codes and JSON keys of a build, as facts that a later build must still have.

use std::collections::BTreeSet;
use std::fs;

use rustix::process::Signal;

use super::{read, releases, whole_job};
use crate::common::*;

type Facts = BTreeSet<String>;

/// The command itself, each of its flags with its short form, aliases and values, and the same for those under it.
fn command(words: &str, facts: &mut Facts) {
    let help = Importer::new(&format!("{words} --help")).env("COLUMNS", "1000").run().exits(0).stdout;
    facts.insert(format!("command: importer {words}").trim().into());
    let entries = help.split("Commands:\n").nth(1).and_then(|list| list.split("\n\n").next()).unwrap_or_default();
    for name in entries.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next()) {
        if !["", "help"].contains(&name) {
            command(format!("{words} {name}").trim(), facts);
        }
    }
    // Each entry starts on a line of its own with a flag or an argument, and may run over several.
    let mut entries: Vec<String> = Vec::new();
    for line in help.lines() {
        let starts = line.trim_start().starts_with(['-', '<']) && line.len() - line.trim_start().len() <= 6;
        match entries.last_mut() {
            Some(entry) if !starts => *entry += &format!(" {}", line.trim()),
            _ => entries.push(line.trim().into()),
        }
    }
    for entry in &entries[1..] {
        let head: Vec<&str> = entry.split("  ").next().unwrap().split([' ', ',', '[']).collect();
        let names: Vec<&str> = head.iter().copied().filter(|word| word.starts_with('-')).take(2).collect();
        let name = names.last().unwrap_or(&head[0]).trim_end_matches("...");
        let takes = if head.iter().any(|word| word.starts_with('<')) { "with a value" } else { "alone" };
        facts.insert(format!("flag: {words} {name} {takes}"));
        facts.extend(
            names.first().filter(|short| short.len() == 2).map(|short| format!("flag: {words} {name} is {short}")),
        );
        for (title, relation) in [("[alias: ", "is"), ("[aliases: ", "is"), ("[possible values: ", "takes")] {
            let listed = entry.split(title).nth(1).and_then(|rest| rest.split(']').next()).into_iter();
            facts.extend(
                listed.flat_map(|list| list.split(", ")).map(|item| format!("flag: {words} {name} {relation} {item}")),
            );
        }
    }
}

/// Each code in the manual, with its severity there, and whether the binary knows it and lets it be allowed.
fn reason_codes(facts: &mut Facts) {
    let manual = fs::read_to_string(repo("docs/reason-codes.md")).unwrap();
    for part in manual.split("\n## ").skip(1) {
        let severity = part.split_whitespace().next().unwrap().to_lowercase();
        for code in part.split("\n### ").skip(1).filter_map(|section| section.lines().next()) {
            let output =
                offline(&format!("verify --allow {code}"), &kueue_basics()).run().never_says("not a reason code");
            facts.insert(format!("code: {code} is one of the {severity}"));
            facts.extend((output.status == Some(0)).then(|| format!("code: {code} can be allowed")));
        }
    }
}

fn keys(path: &str, value: &Value, facts: &mut Facts) {
    // The keys of these are the cluster's own.
    let is_free_form = [".flavors", ".usage", ".requests", ".addLabels"].iter().any(|map| path.ends_with(map));
    let shape = match value {
        Value::Object(fields) => {
            for (key, field) in fields.iter().filter(|_| !is_free_form) {
                keys(&format!("{path}.{key}"), field, facts);
            }
            "an object"
        }
        Value::Array(items) => {
            for item in items {
                keys(&format!("{path}[]"), item, facts);
            }
            "a list"
        }
        Value::String(_) => "a string",
        Value::Number(_) => "a number",
        Value::Bool(_) => "true or false",
        Value::Null => "null",
    };
    facts.insert(format!("key: {path} can be {shape}"));
}

/// Runs a whole migration with its mistakes, and notes how each step ends and what its JSON has.
fn runs(facts: &mut Facts) {
    let cluster = Cluster::holding(Api::Kueue, kueue_with([config_map(&configuration(json!({})))]));
    cluster.add_team("b");
    cluster.create_all(
        [vec![pod("a", "p"), pod("a", "q"), pod("b", "lost").labelled("queue", "none")], whole_job("a")].concat(),
    );
    let mut note = |what: &str, output: Output| {
        facts.insert(format!("exit: {:?} for {what}", output.status.unwrap()));
        if let Ok(document) = serde_json::from_str::<Value>(&output.stdout) {
            keys(document["command"].text(), &document, facts);
        }
    };
    let import = format!("{IMPORT} --jobs");
    note("a clean check", cluster.run(&format!("{CHECK} --jobs")));
    note("a warning under --strict", cluster.run(&format!("{CHECK} --strict")));
    note("a check with an error", cluster.run(&format!("{CHECK} -n b")));
    note("an import with an error", cluster.run(&format!("{import} -n b")));
    note("an import without consent", cluster.run("import -n a --queuelabel queue -o json"));
    note("an unknown flag", cluster.run("check --no-such-flag"));
    note("an unknown namespace", cluster.run(&format!("{CHECK} -n nowhere")));
    note("a missing file", cluster.run(&format!("{CHECK} -f nowhere.json")));

    let proxy = Proxy::new(&cluster);
    let hung = proxy.once(|request| request.lists("pods"), |_| Action::Hang);
    let running = proxy.importer(CHECK).spawn();
    eventually("the list to hang", || hung.get());
    running.signal(Signal::TERM);
    note("an interrupted check", running.wait());

    let kueue = StandIn::start(&cluster);
    kueue.guard_queue_label();
    note("a refusing webhook", cluster.run(CHECK));
    kueue.exempt(true);
    note("an import that keeps going past an error", cluster.run(&format!("{import} -n b --keep-going")));
    note("a second import", cluster.run(&import));
    note("a clean verify", cluster.run(&format!("{VERIFY} -n b")));
    note("status", cluster.run("status -A -o json"));
    note("undo", cluster.run(UNDO));
    cluster.patch(&pod("a", "p"), json!({"metadata": {"labels": {MANAGED: "true", QUEUE_NAME: "q"}}}));
    note("a verify that finds a doomed pod", cluster.run(VERIFY));
}

pub fn observe() -> Facts {
    let mut facts = Facts::new();
    command("", &mut facts);
    reason_codes(&mut facts);
    runs(&mut facts);
    facts
}

#[test]
fn all_that_a_release_offered_is_still_offered() {
    let today = observe();
    for release in releases() {
        let then = read(&release, "surface.json");
        let lost: Vec<_> = then.items().iter().filter(|fact| !today.contains(fact.text())).collect();
        assert!(lost.is_empty() && !then.items().is_empty(), "{} had these: {lost:#?}", release.display());
    }
}

#[test]
fn the_library_keeps_its_entry_point() {
    let entry: fn() -> std::process::ExitCode = pod_importer::run;
    let source = fs::read_to_string(repo("src/lib.rs")).unwrap();
    let public: Vec<_> = source.lines().filter(|line| line.starts_with("pub ")).collect();
    assert_eq!(public, ["pub fn run() -> ExitCode {"], "{entry:p} is all that may be public");
}
