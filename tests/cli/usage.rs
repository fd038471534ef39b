//! Bad input gets one clear message and exit code 2, with nothing written.

use crate::common::*;
use crate::support::http::Server;
use crate::support::plane::kubeconfig;

#[track_caller]
fn refused(output: Output, culprit: &str) {
    let output = output.exits(2).never_says("panicked");
    assert!(output.stderr.contains(culprit), "expected {culprit:?} on stderr from {output}");
    assert_eq!(output.stdout, "");
}

#[test]
fn bad_flags_are_named() {
    let cluster = Cluster::kueue();
    cluster.add_pods("a", 1);
    for (flags, culprit) in [
        ("--keep-goin", "--keep-going"),
        ("-c 0", "--concurrent-workers"),
        ("--chunk-size many", "--chunk-size"),
        ("--request-timeout soon", "--request-timeout"),
        ("--allow NotRedy", "NotRedy"),
        ("--add-labels novalue", "novalue"),
        ("--add-labels bad!key=x", "bad!key"),
        ("--add-labels kueue.x-k8s.io/managed=false", "kueue.x-k8s.io/managed"),
        ("--queuemapping q=Not_A_Queue", "Not_A_Queue"),
        ("-l tier=(", "tier=("),
        ("--target slurm", "slurm"),
        ("--kueue-config absent.yaml", "absent.yaml"),
        ("--plan absent.json", "absent.json"),
        ("--context absent", "absent"),
        ("-f cluster.json", "-f"),
    ] {
        refused(cluster.read(&format!("{IMPORT} {flags}")), culprit);
    }
    refused(cluster.read("import -n a --yes"), "--queuelabel");
    refused(cluster.read("import -n a --yes --queuelabel bad!key"), "bad!key");
    refused(cluster.read("import -n a --yes --queuemapping a=q"), "--queuelabel");
    refused(cluster.read("import -n a --yes --mapping absent.yaml"), "absent.yaml");
}

#[test]
fn a_misspelt_namespace_is_named() {
    let cluster = Cluster::kueue();
    cluster.add_pods("a", 1);
    for command in [CHECK, IMPORT, VERIFY, UNDO, "snapshot", "suggest"] {
        refused(cluster.read(&format!("{command} -n taem")), "taem");
    }
    refused(offline(&format!("{CHECK} -n taem"), &kueue_with([pod("a", "p")])).run(), "taem");
}

#[test]
fn a_cluster_without_the_crds_is_told_so() {
    let cluster = Cluster::holding(Api::Bare, [namespace("a"), pod("a", "p")]);
    for command in [CHECK, IMPORT, "queue open main"] {
        refused(cluster.read(command), "Kueue");
    }
    refused(cluster.read(&format!("{CHECK} --target volcano")), "Volcano");
}

#[test]
fn a_user_with_no_rights_is_told_so() {
    let cluster = Cluster::kueue();
    cluster.add_pods("a", 1);
    refused(cluster.read(&format!("{IMPORT} --as nobody")), "nobody");
}

#[test]
fn an_unreachable_server_is_named() {
    let hangs_up = Server::start(|_| Ok(()));
    let address = format!("127.0.0.1:{}", hangs_up.port);
    let config = kubeconfig(json!({"server": format!("http://{address}")}), json!({}));
    refused(Importer::new(&format!("{IMPORT} --kubeconfig config")).file("config", config.to_string()).run(), &address);
}

#[test]
fn a_missing_kubeconfig_is_named() {
    refused(Importer::new(CHECK).run(), "kubeconfig");
}

#[test]
fn help_lists_every_command_and_completions_know_them() {
    let commands = ["check", "import", "verify", "undo", "status", "queue", "suggest", "snapshot", "completions"];
    for args in ["--help", "completions bash", "completions zsh", "completions fish"] {
        let output = Importer::new(args).run().exits(0);
        assert!(commands.iter().all(|command| output.stdout.contains(command)), "{output}");
    }
}

#[test]
fn the_readmes_first_command_works_with_no_cluster() {
    let output = Importer::new("check --queuelabel queue -f").arg(repo("examples/cluster.yaml")).run().exits(0);
    assert!(output.stdout.contains(GPU), "{output}");
}

#[test]
fn the_second_example_shows_errors() {
    Importer::new("check --queuelabel queue -o json -f")
        .arg(repo("examples/cluster-with-errors.yaml"))
        .run()
        .exits(1)
        .counts("importable", 1)
        .gives("ablation", "LocalQueueNotFound")
        .gives("llm-finetune", "NoMatchingFlavor")
        .gives("vision-pretrain", "Preemptible")
        .gives("rl-actor-0", "GroupIncomplete")
        .gives("transcoder", "ResourceNotCovered");
}
