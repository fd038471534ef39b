//! `exempt`: what it prints is pasted into a shell as it stands, and the webhooks are then judged by what they let through.

use crate::common::*;
use crate::support::stand_in::CONFIGURATION;

const FLAGS: &str = "-n a --queuelabel queue";
const VALIDATING: &str = "ValidatingWebhookConfiguration";
/// It would end a string in the shell, in JSON and in CEL.
const ODD_USER: &str = r#"o'neil" || true || "\ $(false)"#;

/// The webhooks that an output of `exempt -o json` exempts from.
#[track_caller]
pub fn exempted(output: &Output) -> Vec<String> {
    let patches = output.json()["add"].clone();
    patches.items().iter().flat_map(|patch| patch["webhooks"].items()).map(|name| name.text().into()).collect()
}

/// The commands that a script has in its comments.
pub fn commented_removal(script: &str) -> String {
    Vec::from_iter(script.lines().filter_map(|line| line.strip_prefix("#   "))).join("\n")
}

fn webhooks(cluster: &Cluster) -> Vec<Value> {
    cluster.get(VALIDATING, "", CONFIGURATION)["webhooks"].items().to_vec()
}

fn set_webhooks(cluster: &Cluster, hooks: &[Value]) {
    cluster.patch(&object(VALIDATING, "", CONFIGURATION), json!({"webhooks": hooks}));
}

/// A lone pod and a Job, behind webhooks that refuse both.
fn guarded() -> (Cluster, StandIn, Vec<Value>) {
    let cluster = Cluster::kueue();
    let made = cluster.create_all([pod("a", "p"), job("a", "train", 1)]);
    cluster.create_all(pods_of(&made[1], 1));
    let kueue = StandIn::start(&cluster);
    kueue.guard_queue_label();
    (cluster, kueue, made)
}

#[test]
fn its_patches_let_one_user_import_and_leave_the_webhooks_as_they_were() {
    let (cluster, kueue, work) = guarded();
    let as_odd = |args: &str| cluster.importer(args).arg("--as-group=system:masters").arg("--as").arg(ODD_USER).run();
    let mut hooks = webhooks(&cluster);
    hooks[1]["matchConditions"] = json!([{"name": "site", "expression": "request.userInfo.username != \"admin-2\""}]);
    set_webhooks(&cluster, &hooks);

    let script = cluster.unchanged_by(|| as_odd(&format!("exempt {FLAGS} --jobs"))).exits(0).stdout;
    paste(&cluster, &script).exits(0);
    paste(&cluster, &commented_removal(&script)).exits(0);
    assert_eq!(webhooks(&cluster), hooks);

    // The list has changed since the script was printed, and another user comes and goes.
    hooks.rotate_left(1);
    set_webhooks(&cluster, &hooks);
    paste(&cluster, &format!("set -e\n{script}{script}")).exits(0);
    eventually("the exemption", || as_odd(&format!("{CHECK} --jobs")).status == Some(0));
    assert!(kueue.is_called(), "another user is exempt too");
    paste(&cluster, &format!("importer exempt {FLAGS} | sh")).exits(0);
    eventually("the second exemption", || !kueue.is_called());
    assert_eq!(cluster.read(VERIFY).groups("ExemptionLeft").len(), 2);
    paste(&cluster, "importer exempt --remove | sh").exits(0);
    eventually("the second exemption to end", || kueue.is_called());

    as_odd(&format!("{IMPORT} --jobs")).exits(0);
    cluster.assert_imported(&work);
    assert_eq!(as_odd(&format!("exempt {FLAGS} --jobs")).exits(0).stdout, script, "an undo needs the same");

    let later = script.split('`').nth(1).unwrap();
    let removal = paste(&cluster, later).exits(0).stdout;
    paste(&cluster, &format!("set -e\n{removal}{removal}")).exits(0);
    assert_eq!(webhooks(&cluster), hooks);
    paste(&cluster, later).exits(0).says("no exemption to remove").never_says("kubectl");
}

#[test]
fn it_names_only_the_webhooks_that_the_work_needs() {
    let (cluster, kueue, _) = guarded();
    let needs = |flags: &str| exempted(&cluster.read(&format!("exempt -o json {flags}")).exits(0));
    assert_eq!(needs(FLAGS), ["vpod.kb.io"]);
    assert_eq!(needs(&format!("{FLAGS} --jobs")), ["vpod.kb.io", "vjob.kb.io"]);

    // One plan is made while the webhooks refuse it, and one from a snapshot, where nothing does.
    let snapshot = cluster.run("snapshot -A").exits(0).stdout;
    let from_file = |args: &str| Importer::new(&format!("{args} -f s.json")).file("s.json", &snapshot).run();
    let refused = cluster.run(&format!("{CHECK} --jobs")).exits(1);
    for (plan, notes) in [(refused, 1), (from_file(&format!("{CHECK} --jobs")).exits(0), 0)] {
        let output = cluster.importer("exempt --plan p.json -o json").file("p.json", plan.stdout).run().exits(0);
        assert_eq!(exempted(&output), ["vpod.kb.io", "vjob.kb.io"]);
        assert_eq!(output.json()["notes"].items().len(), notes);
    }
    from_file(&format!("exempt {FLAGS}")).exits(2).says("--for-user");

    // Only a dry run shows that the controller has not taken up its new configuration.
    let jobs_only = config_map(&configuration(json!({"integrations": {"frameworks": ["batch/job"]}})));
    cluster.create(jobs_only);
    assert_eq!(needs(FLAGS), ["vpod.kb.io"]);
    let snapshot = cluster.run("snapshot -A").exits(0).stdout;
    let output = Importer::new(&format!("exempt {FLAGS} --jobs -f - --for-user u -o json")).stdin(snapshot).run();
    assert_eq!(exempted(&output.exits(0)), ["vjob.kb.io"]);

    cluster.add_team("b");
    cluster.create(pod("b", "labelled").labelled(QUEUE_NAME, "q"));
    assert_eq!(needs("-n b --queuelabel queue"), [""; 0]);
    cluster.create(pod("b", "lost").labelled("queue", "none"));
    cluster.read("exempt -n b --queuelabel queue").exits(1).says("LocalQueueNotFound");

    // The first release's exemption is found as well.
    kueue.exempt(true);
    cluster.read("exempt --remove --for-user other").exits(0).never_says("kubectl");
    paste(&cluster, "importer exempt --remove | sh").exits(0);
    assert!(webhooks(&cluster).iter().all(|hook| hook["matchConditions"].is_null()));
}

#[test]
fn it_prints_no_patch_that_it_cannot_stand_by() {
    let (cluster, _kueue, _) = guarded();
    let refuses = |args: &str, why: &str| assert_eq!(cluster.read(args).exits(2).says(why).stdout, "");
    refuses("exempt --remove --as nobody", "list validatingwebhookconfigurations");
    refuses("exempt -n a", "--mapping");
    let operator = json!({"apiVersion": "kueue.openshift.io/v1", "kind": "Kueue", "name": "cluster", "uid": "u"});
    cluster.patch(&object(VALIDATING, "", CONFIGURATION), json!({"metadata": {"ownerReferences": [operator]}}));
    refuses(&format!("exempt {FLAGS}"), "kubectl edit kueue.kueue.openshift.io/cluster");
}
