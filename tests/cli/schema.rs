//! `mapping.schema.json` and the parser of mappings agree: on their keys, on the codes, and on what they refuse.

use std::collections::BTreeSet;
use std::fs;

use crate::common::*;

fn schema() -> Value {
    serde_json::from_str(&fs::read_to_string(repo("mapping.schema.json")).unwrap()).unwrap()
}

/// Says whether a text passes, as an editor would.
fn validator() -> impl Fn(&str) -> bool {
    let schema = schema();
    move |text| {
        let documents = documents(text);
        !documents.is_empty() && documents.iter().all(|document| json_schema::passes(&schema, &schema, document))
    }
}

/// What the parser has against a text. The label lets a flat map through.
fn refusal(text: &str) -> Option<String> {
    let output = offline("check -A --queuelabel team --mapping m.yaml", &kueue_basics()).file("m.yaml", text).run();
    assert!(output.status != Some(2) || output.stderr.starts_with("error: m.yaml"), "{output}");
    (output.status == Some(2)).then_some(output.stderr)
}

#[test]
fn it_has_the_parsers_keys_and_codes() {
    let definitions = schema()["definitions"].clone();
    for (definition, text) in [("rule", "- x: y"), ("match", "- match: {x: y}")] {
        let said = refusal(text).unwrap();
        let taken = BTreeSet::from_iter(said.trim().rsplit_once(" takes ").unwrap().1.split(", "));
        let listed = definitions[definition]["properties"].as_object().unwrap().keys();
        assert_eq!(BTreeSet::from_iter(listed.map(String::as_str)), taken);
    }
    // A unit test holds this page to the codes.
    let manual = fs::read_to_string(repo("docs/reason-codes.md")).unwrap();
    let mut allowable = BTreeSet::new();
    for part in manual.split("\n## ") {
        for (code, text) in part.split("\n### ").skip(1).filter_map(|section| section.split_once('\n')) {
            allowable.extend((part.starts_with("Warnings") || text.starts_with("*Allowable")).then_some(code));
        }
    }
    let listed = BTreeSet::from_iter(definitions["code"]["enum"].items().iter().map(Object::text));
    assert_eq!(Vec::from_iter(listed.symmetric_difference(&allowable)), [&""; 0], "mend mapping.schema.json");
    assert_eq!(refusal(&json!([{"skip": true, "allow": listed}]).to_string()), None);
}

#[test]
fn the_samples_the_manuals_examples_and_a_draft_pass() {
    let read =
        |folder| fs::read_dir(repo(folder)).unwrap().map(|file| fs::read_to_string(file.unwrap().path()).unwrap());
    let mut mappings = Vec::from_iter(read("mapping-samples"));
    let samples = mappings.len();
    for page in read("docs").chain([fs::read_to_string(repo("README.md")).unwrap()]) {
        let blocks = page.split("```").filter_map(|block| block.strip_prefix("yaml\n"));
        let is_list =
            |block: &&str| block.lines().find(|line| !line.starts_with('#')).is_some_and(|line| line.starts_with("- "));
        mappings.extend(blocks.filter(is_list).map(String::from));
    }
    assert!(mappings.len() > samples + 2);
    let job = documents(&fs::read_to_string(repo("examples/in-cluster/job.yaml")).unwrap());
    mappings.push(job[0]["data"]["mapping.yaml"].text().into());
    mappings.push(Importer::new("suggest -f").arg(repo("examples/cluster.yaml")).run().exits(0).stdout);
    let passes = validator();
    for text in mappings {
        // The manual shows one mistake.
        let is_right = !text.starts_with("# typo.yaml");
        assert_eq!([passes(&text), refusal(&text).is_none()], [is_right; 2], "{text}");
    }
}

#[test]
fn both_take_and_refuse_the_same_values_for_every_key() {
    let long = "a".repeat(64);
    let values = json!([null, "", "a", "a.b", "A_b", "x.io/a", "a b", long, 7, true, false, [], ["a"], ["a.b"], ["A b"],
        ["NotReady"], ["NoMapping"], [["a"]], [null], {}, {"a": "b"}, {"a": 1}, {"a": null}, {"a": "b c"}, {"a b": "c"}, {"a": ["b"]}]);
    let (definitions, passes) = (schema()["definitions"].clone(), validator());
    let keys = |definition: &str| definitions[definition]["properties"].as_object().unwrap().keys();
    let mut mappings = vec![json!([{"skip": true, "toQueue": "q"}]), json!([{"toQueue": "q", "toLocalQueue": "q"}])];
    for value in values.items() {
        mappings.extend([value.clone(), json!([value]), json!({"team-a": value})]);
        for key in keys("rule") {
            mappings.push(json!([{key: value}]));
            mappings.extend((key != "skip").then(|| json!([{"skip": true, key: value}])));
        }
        // Only the parser knows the grammar of a selector.
        let judged = keys("match").filter(|key| *key != "selector" || !value.is_string());
        mappings.extend(judged.map(|key| json!([{"skip": true, "match": {key: value}}])));
    }
    let texts = mappings.iter().map(Value::to_string);
    let differing = Vec::from_iter(texts.filter(|text| passes(text) != refusal(text).is_none()));
    assert!(differing.is_empty(), "{}", differing.join("\n"));
}
