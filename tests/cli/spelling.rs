//! Misspelt fields, in manifests and in Kueue's configuration.

use crate::common::*;

fn check(file: &str) -> Output {
    offline(CHECK, &kueue_with([pod("a", "p")])).arg("-f").arg("change.yaml").file("change.yaml", file).run()
}

fn queue(version: &str, spec: &str) -> String {
    format!("apiVersion: kueue.x-k8s.io/{version}\nkind: ClusterQueue\nmetadata: {{name: new}}\n{spec}")
}

fn quota(fields: &str) -> String {
    let group = format!("{{coveredResources: [cpu], flavors: [{{name: a100, resources: [{{name: cpu, {fields}}}]}}]}}");
    queue("v1beta2", &format!("spec: {{resourceGroups: [{group}]}}"))
}

#[test]
fn a_misspelt_field_is_named_with_what_was_meant() {
    for (file, said) in [
        (quota("nominalQouta: 4"), "resources.nominalQouta (did you mean nominalQuota?)"),
        (quota("quota: 4"), "resources.quota (did you mean nominalQuota?)"),
        (quota("nominalQuota: 4, lending_limit: 1"), "(did you mean lendingLimit?)"),
        (queue("v1beta2", "spec: {cohort: all}"), "call it cohortName"),
        (queue("v1beta2", "spec: {cohrt: all}"), "call it cohortName"),
        (queue("v1beta1", "spec: {cohortName: all}"), "call it cohort"),
        (queue("v1beta2", "spec: {reclaimWithinCohort: Any}"), "belongs under spec.preemption"),
        (queue("v1beta2", "spec: {}\nstopPolicy: Hold"), "belongs under spec"),
        (queue("v1beta2", "spec: {namespaceSelector: {matchLabel: {a: b}}}"), "(did you mean matchLabels?)"),
        (queue("v1beta2", "").replace("ClusterQueue", "ClusterQeue"), "(did you mean ClusterQueue?)"),
        ("{apiVersion: v1, kind: Namespace, metadata: {name: z, lables: {}}}".into(), "(did you mean labels?)"),
        (
            "{apiVersion: scheduling.volcano.sh/v1beta1, kind: Queue, metadata: {name: z}, spec: {reclaimible: no}}"
                .into(),
            "(did you mean reclaimable?)",
        ),
    ] {
        let output = check(&file).exits(1).says(said);
        assert_blames(&output, "MisspeltField", "in change.yaml:1");
    }
}

#[test]
fn a_field_that_a_newer_release_may_have_added_is_no_error() {
    // Kueue has added names like these beside the old ones before.
    for file in [
        quota("nominalQuota: 4, guaranteedQuota: 2"),
        queue("v1beta2", "spec: {preemptionStrategy: {name: x}, stopPolicyReason: y}"),
        queue("v1beta2", "spec: {preemption: {weight: 1}}"),
    ] {
        assert_not_checked(&check(&file).exits(0), "newer release");
    }
}

#[test]
fn kueues_configuration_is_checked_wherever_it_comes_from() {
    let config = configuration(json!({"manageJobWithoutQueueName": true}));
    let helm = json!({"managerConfig": {"controllerManagerConfigYaml": config.to_string()}});
    let (objects, meant) = (kueue_with([pod("a", "p")]), "(did you mean manageJobsWithoutQueueName?)");
    for command in [CHECK, VERIFY] {
        for file in [&config, &config_map(&config), &helm] {
            let given = offline(&format!("{command} --kueue-config new.json"), &objects);
            given.file("new.json", file.to_string()).run().exits(1).says(meant);
        }
        offline(command, &objects)
            .arg("-f")
            .arg("new.json")
            .file("new.json", config.to_string())
            .run()
            .exits(1)
            .says(meant);
    }
    let cluster = Cluster::holding(Api::Kueue, kueue_with([config_map(&config)]));
    let pods = cluster.add_pods("a", 1);
    cluster.read(IMPORT).exits(1).says(meant);
    cluster.run(&format!("{IMPORT} --allow MisspeltField")).exits(0);
    // Nothing that is misspelt may keep anyone from getting out.
    cluster.run(UNDO).exits(0);
    cluster.assert_restored(&pods);
}

/// An object that has every field of the schema.
fn filled(schema: &Value) -> Value {
    match schema["properties"].as_object() {
        Some(fields) => fields.iter().map(|(name, field)| (name.clone(), filled(field))).collect(),
        None if schema["type"] == "array" => json!([filled(&schema["items"])]),
        None => Value::Null,
    }
}

#[test]
fn every_field_of_the_crds_is_known() {
    let mut manifests = Vec::new();
    for crd in [Api::Kueue, Api::KueueV1beta1, Api::Volcano].into_iter().flat_map(Api::crds) {
        for version in crd["spec"]["versions"].items() {
            let api_version = format!("{}/{}", crd["spec"]["group"].text(), version["name"].text());
            let mut manifest = filled(&version["schema"]["openAPIV3Schema"]);
            (manifest["apiVersion"], manifest["kind"]) = (api_version.into(), crd["spec"]["names"]["kind"].clone());
            manifests.push(manifest.with("/metadata", json!({"name": "full"})));
        }
    }
    assert!(manifests.iter().any(|manifest| manifest.kind() == "ClusterQueue"));
    // Only the spelling of what is given with the configuration is looked at, so the values need not make sense.
    manifests.push(configuration(json!({})));
    let file = json!({"apiVersion": "v1", "kind": "List", "items": manifests}).to_string();
    let output = offline(&format!("{VERIFY} --kueue-config all.json"), &kueue_basics()).file("all.json", file).run();
    output.exits(0).never_says("newer release");
}
