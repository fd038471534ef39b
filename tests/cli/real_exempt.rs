//! What `exempt` prints is enough for Kueue's real webhooks, for each kind of work, on the way in and out.

use crate::common::*;
use crate::exempt::{commented_removal, exempted};
use crate::support::controllers::Kueue;
use crate::support::operators::{Kubernetes, pod_uids, settled_pods};
use crate::support::samples::{self, Sample, replicas};
use crate::whole::{frameworks, gates};

#[test]
#[ignore = "needs KUEUE_CONTROLLER and KUEUE_VERSION"]
fn each_kind_goes_in_and_out_under_the_printed_exemption() {
    let (cluster, release) = (Cluster::for_owners(Kueue::api()), Kueue::version());
    let samples = samples::all("a", &release);
    let frameworks = frameworks(&samples);
    let kueue = Kueue::start(&cluster, &Vec::from_iter(frameworks.iter().map(String::as_str)), gates(&release));
    let as_submitted = |object: Value| object.merged(json!({"spec": {"runtimePatches": null}}));
    cluster.create_all(samples.iter().flat_map(Sample::objects).map(as_submitted));
    let _kubernetes = Kubernetes::start(&cluster);
    cluster.create_all([replicas("Deployment", "a", "web", 2), replicas("StatefulSet", "a", "db", 2)]);
    settled_pods(&cluster, "a", samples.iter().map(Sample::pods).sum::<usize>() + 4);
    let configurations = || {
        let kinds = ["ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"];
        kinds.map(|kind| cluster.get(kind, "", "kueue")["webhooks"].clone())
    };
    let (before, uids) = (configurations(), pod_uids(&cluster, "a"));

    let flags = format!("-n a --queuelabel queue --kueue-version {release} --whole all --hand-over");
    cluster.run(&format!("check {flags}")).exits(1).says("WebhookRefuses");
    let hooks = exempted(&cluster.run(&format!("exempt {flags} -o json")).exits(0));
    assert!(hooks.contains(&"vstatefulset.kb.io".into()) && !hooks.contains(&"vdeployment.kb.io".into()), "{hooks:?}");
    let script = cluster.run(&format!("exempt {flags}")).exits(0).stdout;
    paste(&cluster, &script).exits(0);
    eventually("the exemption", || cluster.run(&format!("check {flags}")).status == Some(0));
    cluster.run(&format!("import {flags} --yes")).exits(0);
    kueue.catch_up();
    cluster.run(&format!("verify -n a --kueue-version {release}")).exits(0).says("ExemptionLeft");
    assert_eq!(exempted(&cluster.run(&format!("exempt {flags} -o json")).exits(0)), hooks, "for the undo");
    cluster.run(&format!("undo -n a --yes --kueue-version {release}")).exits(0).never_says("LabelLeftBehind");

    paste(&cluster, &commented_removal(&script)).exits(0);
    assert_eq!(configurations(), before);
    kueue.catch_up();
    assert_eq!(pod_uids(&cluster, "a"), uids);
}
