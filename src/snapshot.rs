//! The fields that a snapshot keeps: those that a verdict reads, and nothing else. Any other may hold a secret.

use serde_json::{Map, Value, json};

use crate::handover::{kinds as makers, source};
use crate::k8s::fields::Keep::{Part, Whole};
use crate::k8s::fields::{CONDITIONS, Fields, Keep, POD_SPEC, POD_TEMPLATE, pick};
use crate::k8s::owner::is_built_in;
use crate::k8s::resource::Resource;
use crate::k8s::trouble::{SCHEDULED, STOPPED};
use crate::k8s::{device, event};
use crate::kueue::install::config;
use crate::kueue::install::parts::gates_flag;
use crate::kueue::keys;
use crate::kueue::owners::kinds;
use crate::kueue::topology::request;
use crate::mapping::veil::veiled;
use crate::scheduler::draft::AUTOSCALES;
use crate::text::yaml;
use crate::verdict::marks::{
    HAND_OVER, JOINED, LEAVING, MOVED_FROM, PREVIOUS, UNDOES, VOLCANO_GROUP, VOLCANO_QUEUE, VOLCANO_SHIELD,
};
use crate::verdict::opt_out::{self, OPT_OUT};
use crate::volcano;

const METADATA: Fields = &[
    ("name namespace uid generation deletionTimestamp labels annotations finalizers", Whole),
    ("ownerReferences", Part(&[("apiVersion kind name uid controller", Whole)])),
];
const POD: Fields =
    &[("spec", POD_SPEC), ("status", Part(&[("phase resourceClaimStatuses", Whole), ("conditions", CONDITIONS)]))];
const JOB_TEMPLATE: Keep = Part(&[
    ("metadata", Part(&[("labels", Whole), ("annotations", Part(&[(OPT_OUT, Whole)]))])),
    (
        "spec",
        Part(&[
            ("parallelism completions", Whole),
            ("template", Part(&[("metadata", Part(&[("labels annotations", Whole)])), ("spec", POD_SPEC)])),
        ]),
    ),
]);
const OWNER: Fields = &[
    (
        "spec",
        Part(&[
            ("selector suspend replicas paused strategy updateStrategy", Whole),
            ("template", POD_TEMPLATE),
            ("jobTemplate", JOB_TEMPLATE),
        ]),
    ),
    (
        "status",
        Part(&[
            ("observedGeneration replicas readyReplicas updatedReplicas terminatingReplicas", Whole),
            ("conditions", CONDITIONS),
        ]),
    ),
];
const WORKLOAD: Fields = &[
    ("metadata", Part(&[("creationTimestamp", Whole)])),
    (
        "spec",
        Part(&[
            ("queueName active maximumExecutionTimeSeconds", Whole),
            ("priority priorityClassRef priorityClassName priorityClassSource", Whole),
            ("podSets", Part(&[("name count minCount", Whole), ("template", Part(&[("spec", POD_SPEC)]))])),
        ]),
    ),
    (
        "status",
        Part(&[
            ("admission reclaimablePods unhealthyNodes schedulingStats", Whole),
            ("admissionChecks", Part(&[("name state", Whole)])),
            ("conditions", Part(&[("type status reason lastTransitionTime", Whole)])),
        ]),
    ),
];
const CLUSTER_QUEUE: Fields = &[
    (
        "spec",
        Part(&[
            ("resourceGroups cohort cohortName namespaceSelector stopPolicy preemption", Whole),
            ("admissionChecks admissionChecksStrategy concurrentAdmissionPolicy", Whole),
            ("fairSharing flavorFungibility queueingStrategy admissionScope", Whole),
        ]),
    ),
    (
        "status",
        Part(&[
            ("flavorsReservation", Whole),
            ("conditions", Part(&[("type status reason observedGeneration", Whole)])),
        ]),
    ),
];
const WEBHOOKS: Keep = Part(&[
    ("name rules matchConditions", Whole),
    ("clientConfig", Part(&[("service", Part(&[("namespace name", Whole)]))])),
]);
const KUEUE_CONFIG: Fields = &[
    ("apiVersion kind namespace manageJobsWithoutQueueName managedJobsNamespaceSelector resources featureGates", Whole),
    ("fairSharing", Part(&[("enable preemptionStrategies", Whole)])),
    ("waitForPodsReady", Part(&[("enable", Whole)])),
    ("integrations", Part(&[("frameworks externalFrameworks labelKeysToCopy", Whole)])),
    ("leaderElection", Part(&[("resourceName resourceNamespace", Whole)])),
    ("metrics", Part(&[("customLabels", Whole)])),
];
const VOLCANO_CONFIG: Fields =
    &[("actions", Whole), ("tiers", Part(&[("plugins", Part(&[("name enableReclaimable", Whole)]))]))];

#[rustfmt::skip]
const ANNOTATIONS: &[&str] = &[
    PREVIOUS, JOINED, LEAVING, HAND_OVER, MOVED_FROM, UNDOES, AUTOSCALES, "kubernetes.io/config.mirror", VOLCANO_GROUP, VOLCANO_QUEUE,
    VOLCANO_SHIELD, volcano::HIERARCHY,
    keys::QUEUE, keys::PREBUILT, keys::GATED_BY, keys::ELASTIC, keys::MIN_PARALLELISM, keys::PRIORITY_BOOST,
    keys::GROUP_NAME, keys::GROUP_TOTAL, keys::GROUP_SERVING, keys::IS_GROUP, keys::ROLE_HASH, keys::INDEX_LABEL,
];

fn fields_of(resource: &Resource) -> Fields {
    let whole = kinds::served_as(&resource.api_version, &resource.kind).map(|kind| kind.fields());
    let maker = makers::served_as(&resource.api_version, &resource.kind);
    if let Some(fields) = whole.or(kinds::companion_fields(&resource.kind)).or(maker.and_then(|kind| kind.fields())) {
        return fields;
    }
    let is_schedulers =
        ["kueue.x-k8s.io/", "scheduling.volcano.sh/"].iter().any(|group| resource.api_version.starts_with(group));
    match resource.kind.as_str() {
        "Pod" => POD,
        "Event" => event::FIELDS,
        "Node" => &[
            ("spec", Part(&[("taints", Part(&[("key value effect", Whole)])), ("unschedulable", Whole)])),
            ("status", Part(&[("allocatable", Whole), ("conditions", CONDITIONS)])),
        ],
        "ResourceQuota" => {
            &[("spec", Part(&[("hard scopes scopeSelector", Whole)])), ("status", Part(&[("used", Whole)]))]
        }
        "PriorityClass" | "WorkloadPriorityClass" => &[("value globalDefault", Whole)],
        kind if resource.api_version.starts_with("resource.k8s.io/") => device::fields(kind),
        // Without its times, an unchanged cluster gives an unchanged snapshot.
        "Lease" => &[("spec", Part(&[("holderIdentity", Whole)]))],
        "ValidatingWebhookConfiguration" | "MutatingWebhookConfiguration" => &[("webhooks", WEBHOOKS)],
        _ if is_built_in(&resource.api_version) => OWNER,
        // An owner that is a custom resource, whatever it is called.
        _ if !is_schedulers => &[],
        "Workload" => WORKLOAD,
        "ClusterQueue" => CLUSTER_QUEUE,
        "LocalQueue" => &[("spec", Part(&[("clusterQueue stopPolicy", Whole)]))],
        "ResourceFlavor" => &[("spec", Part(&[("nodeLabels nodeTaints tolerations topologyName", Whole)]))],
        "Topology" => &[("spec", Part(&[("levels", Whole)]))],
        "AdmissionCheck" => {
            &[("spec", Part(&[("controllerName parameters", Whole)])), ("status", Part(&[("conditions", CONDITIONS)]))]
        }
        "ProvisioningRequestConfig" => &[("spec", Part(&[("managedResources", Whole)]))],
        "Cohort" => &[("spec", Part(&[("parent parentName resourceGroups fairSharing", Whole)]))],
        "Queue" => &[
            (
                "spec",
                Part(&[
                    ("parent weight reclaimable capability deserved guarantee", Whole),
                    ("priority affinity dequeueStrategy", Whole),
                    ("extendClusters", Part(&[("name", Whole)])),
                ]),
            ),
            ("status", Part(&[("state allocated", Whole)])),
        ],
        "PodGroup" => &[
            ("spec", Part(&[("queue minResources minMember minTaskMember", Whole)])),
            ("status", Part(&[("phase", Whole)])),
        ],
        _ => &[],
    }
}

/// A mapping can match on any annotation of a pod, so those that no rule of ours reads stay as digests.
fn veil_annotations(metadata: &mut Value, resource: &Resource) {
    let is_pod = *resource == Resource::pods();
    let its_own = kinds::served_as(&resource.api_version, &resource.kind).map_or(&[][..], |kind| kind.annotations());
    let Some(Value::Object(annotations)) = metadata.get_mut("annotations") else { return };
    annotations.retain(|key, value| {
        // Its value may be a reason, in anyone's words.
        if key == OPT_OUT {
            *value = value.as_str().is_some_and(opt_out::is_meant).to_string().into();
            return true;
        }
        if ANNOTATIONS.contains(&key.as_str()) || its_own.iter().chain(&request::ANNOTATIONS).any(|own| own == key) {
            return true;
        }
        if !is_pod && source::ANNOTATIONS.contains(&key.as_str()) {
            return true;
        }
        let is_matchable = is_pod && !key.contains("last-applied") && key != "kubernetes.io/change-cause";
        value.as_str().filter(|_| is_matchable).and_then(veiled).map(|digest| *value = digest.into()).is_some()
    });
}

fn configurations(data: &Value) -> anyhow::Result<Value> {
    let mut kept = Map::new();
    for (key, fields) in [(config::CONFIG_KEY, KUEUE_CONFIG), (volcano::CONFIG_KEY, VOLCANO_CONFIG)] {
        if let Some(text) = data[key].as_str() {
            kept.insert(key.into(), pick(&yaml::from_str(text)?, fields).to_string().into());
        }
    }
    Ok(kept.into())
}

/// Of all that is on a command line, only Kueue's feature gates stay.
fn keep_gates(kept: &mut Value, whole: &Value) {
    let pointer = "/spec/template/spec/containers";
    let (Some(Value::Array(containers)), Some(originals)) = (kept.pointer_mut(pointer), whole.pointer(pointer)) else {
        return;
    };
    for (at, container) in containers.iter_mut().enumerate().filter(|(_, container)| container["name"] == "manager") {
        let words = ["command", "args"].into_iter().filter_map(|list| originals[at][list].as_array()).flatten();
        if let Some(flag) = gates_flag(words.filter_map(Value::as_str)) {
            container["args"] = json!([flag]);
        }
    }
}

/// Of all conditions, only those that say why work waits or was stopped keep their words.
fn keep_remarks(kept: &mut Value, whole: &Value, kind: &str) {
    let pointer = "/status/conditions";
    let (Some(Value::Array(conditions)), Some(Value::Array(originals))) =
        (kept.pointer_mut(pointer), whole.pointer(pointer))
    else {
        return;
    };
    for (condition, original) in conditions.iter_mut().zip(originals) {
        let is_telling = match (kind, original["type"].as_str().unwrap_or_default()) {
            ("Pod", SCHEDULED) | ("Workload", "QuotaReserved") => original["status"] == "False",
            ("Pod", name) => STOPPED.contains(&name),
            ("Workload", name) => name == "Evicted",
            _ => false,
        };
        if is_telling {
            *condition = pick(original, &[("type status reason message lastTransitionTime", Whole)]);
        }
    }
}

/// The object as a snapshot has it.
pub fn kept(resource: &Resource, raw: &str) -> anyhow::Result<Value> {
    let whole: Value = serde_json::from_str(raw)?;
    let mut kept = pick(&whole, fields_of(resource));
    // The items of a list leave these out.
    (kept["apiVersion"], kept["kind"]) = (json!(resource.api_version), json!(resource.kind));
    json_patch::merge(&mut kept["metadata"], &pick(&whole["metadata"], METADATA));
    veil_annotations(&mut kept["metadata"], resource);
    keep_remarks(&mut kept, &whole, &resource.kind);
    // A mapping is tried on the pods that a CronJob will make, too.
    if let Some(metadata) = kept.pointer_mut("/spec/jobTemplate/spec/template/metadata") {
        veil_annotations(metadata, &Resource::pods());
    }
    if *resource == Resource::config_maps() {
        kept["data"] = configurations(&whole["data"])?;
    } else if *resource == Resource::deployments() {
        keep_gates(&mut kept, &whole);
    }
    Ok(kept)
}
