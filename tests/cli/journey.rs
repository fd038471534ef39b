//! A whole migration, using only what the commands print.

use crate::common::*;
use crate::suggest::unqueued;

fn journey(api: Api) {
    let cluster = Cluster::holding(api, unqueued());
    let target = if api == Api::Volcano { "--target volcano" } else { "" };
    let snapshot = cluster.read("snapshot -A").exits(0).stdout;
    let from_snapshot = |args: &str| Importer::new(&format!("{args} {target}")).file("snapshot.json", &snapshot);
    let mapping = from_snapshot("suggest -f snapshot.json").run().exits(0).stdout;
    // Only the cluster knows which version of the API it serves.
    let queues = match api {
        Api::KueueV1beta1 => cluster.read("suggest -A --queues"),
        _ => from_snapshot("suggest --queues -f snapshot.json").run(),
    };
    let queues = queues.exits(0).stdout;
    let plan = from_snapshot("check -f snapshot.json -f queues.yaml --mapping mapping.yaml -o json")
        .file("queues.yaml", &queues)
        .file("mapping.yaml", &mapping)
        .run()
        .exits(0);
    let mut pods = cluster.list("Pod", "");
    pods.retain(|pod| plan.pod(pod.name())["outcome"] == "importable");
    assert!(pods.len() >= 7, "{plan}");

    cluster.kubectl("apply -f queues.yaml").file("queues.yaml", &queues).run().exits(0);
    if api == Api::Volcano {
        // As Volcano's controller would.
        cluster.create(volcano_queue("root"));
        for queue in cluster.list("Queue", "") {
            cluster.set_status(&queue, json!({"state": "Open"}));
        }
    }
    let proxy = Proxy::new(&cluster);
    let import = proxy.importer("import -A --mapping mapping.yaml --plan plan.json --yes -o json");
    let run = import
        .file("mapping.yaml", &mapping)
        .file("plan.json", &plan.stdout)
        .run()
        .exits(0)
        .counts("imported", pods.len())
        .run_id();
    cluster.assert_imported(&pods);

    let status = cluster.read("status -A -o json").exits(0).json();
    assert_eq!(json!([status["runs"][0]["id"], status["runs"][0]["pods"]]), json!([run, pods.len()]));
    let preview = plan.json()["quota"].take();
    assert!(!preview.items().is_empty());
    for row in preview.items() {
        let queue = named(&status["queues"], row["queue"].text());
        let now = quota_row(&queue["quota"], row["flavor"].text(), row["resource"].text());
        assert_eq!(milli(&now["used"]), milli(&row["adding"]), "{row}");
    }

    cluster.read("verify -A -o json").exits(0).counts("alreadyImported", pods.len());
    proxy.run(&format!("undo -A --run {run} --yes")).exits(0);
    cluster.assert_restored(&pods);
    assert_eq!(cluster.read("status -A -o json").json()["runs"], json!([]));
}

#[test]
fn into_kueue_v1beta2() {
    journey(Api::Kueue);
}

#[test]
fn into_kueue_v1beta1() {
    journey(Api::KueueV1beta1);
}

#[test]
fn into_volcano() {
    journey(Api::Volcano);
}
