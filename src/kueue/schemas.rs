//! The fields of the objects that administrators write for Kueue, from 0.14 to 0.20. They serve to find misspelt ones.

use super::install::config::CONFIG_GROUP;
use super::keys::GROUP;
use crate::k8s::spelling::{Lacking, Schema, Shapes};

const fn kind(kind: &'static str, shapes: Shapes) -> Schema {
    Schema { group: GROUP, kind, shapes, lacking: &[] }
}

const fn gone_in_v1beta2(path: &'static str, instead: &'static str) -> Lacking {
    Lacking { version: "v1beta2", path, instead }
}

const GROUPS: (&str, &str) = ("resourceGroups", "coveredResources! flavors!");
const FLAVORS: (&str, &str) = ("flavors", "name! resources!");
const QUOTAS: (&str, &str) = ("resources", "name! nominalQuota! borrowingLimit lendingLimit");
const WEIGHT: (&str, &str) = ("fairSharing", "weight");

const CLUSTER_QUEUE: Schema = Schema {
    group: GROUP,
    kind: "ClusterQueue",
    shapes: &[
        (
            "spec",
            "resourceGroups cohort cohortName queueingStrategy namespaceSelector flavorFungibility preemption stopPolicy \
             admissionChecks admissionChecksStrategy admissionScope fairSharing concurrentAdmissionPolicy",
        ),
        GROUPS,
        FLAVORS,
        QUOTAS,
        WEIGHT,
        ("flavorFungibility", "whenCanBorrow whenCanPreempt preference"),
        ("preemption", "withinClusterQueue reclaimWithinCohort borrowWithinCohort"),
        ("borrowWithinCohort", "policy maxPriorityThreshold"),
        ("admissionChecksStrategy", "admissionChecks"),
        ("admissionChecks", "name! onFlavors"),
        ("admissionScope", "admissionMode"),
    ],
    lacking: &[
        gone_in_v1beta2("spec.cohort", "call it cohortName"),
        gone_in_v1beta2("spec.admissionChecks", "list them by name under admissionChecksStrategy.admissionChecks"),
        Lacking { version: "v1beta1", path: "spec.cohortName", instead: "call it cohort" },
    ],
};

const CONFIGURATION: Schema = Schema {
    group: CONFIG_GROUP,
    kind: "Configuration",
    shapes: &[
        (
            ".",
            "apiVersion kind metadata namespace webhook leaderElection metrics health pprofBindAddress controller tls \
             manageJobsWithoutQueueName managedJobsNamespaceSelector internalCertManagement waitForPodsReady \
             clientConnection integrations queueVisibility visibilityServer multiKueue fairSharing admissionFairSharing \
             resources featureGates objectRetentionPolicies",
        ),
        ("webhook", "port host certDir"),
        (
            "leaderElection",
            "leaderElect leaseDuration renewDeadline retryPeriod resourceLock resourceName resourceNamespace",
        ),
        ("metrics", "bindAddress enableClusterQueueResources customLabels localQueueMetrics"),
        ("customLabels", "name! sourceKind sourceLabelKey sourceAnnotationKey trackedValues"),
        ("localQueueMetrics", "enable localQueueSelector"),
        ("health", "healthProbeBindAddress readinessEndpointName livenessEndpointName"),
        ("controller", "groupKindConcurrency cacheSyncTimeout"),
        ("tls", "minVersion cipherSuites curvePreferences"),
        ("internalCertManagement", "enable webhookServiceName webhookSecretName"),
        ("waitForPodsReady", "enable timeout recoveryTimeout blockAdmission requeuingStrategy"),
        ("requeuingStrategy", "timestamp backoffLimitCount backoffBaseSeconds backoffMaxSeconds"),
        ("clientConnection", "qps burst"),
        ("integrations", "frameworks externalFrameworks labelKeysToCopy podOptions"),
        ("podOptions", "namespaceSelector podSelector"),
        ("visibilityServer", "bindAddress bindPort"),
        (
            "multiKueue",
            "gcInterval origin workerLostTimeout dispatcherName externalFrameworks clusterProfile incrementalDispatcherConfig",
        ),
        ("fairSharing", "enable preemptionStrategies"),
        ("admissionFairSharing", "usageHalfLifeTime usageSamplingInterval resourceWeights"),
        ("resources", "excludeResourcePrefixes transformations deviceClassMappings quotaCheckStrategy"),
        ("transformations", "input! strategy multiplyBy outputs"),
        ("deviceClassMappings", "name! deviceClassNames! sources"),
        ("objectRetentionPolicies", "workloads"),
        ("workloads", "afterFinished afterDeactivatedByKueue"),
    ],
    lacking: &[
        gone_in_v1beta2("waitForPodsReady.enable", "take it out: the section turns waiting on by being there"),
        gone_in_v1beta2("fairSharing.enable", "take it out: the section turns fair sharing on by being there"),
        gone_in_v1beta2("integrations.podOptions", "select namespaces with managedJobsNamespaceSelector"),
        gone_in_v1beta2("queueVisibility", "take it out"),
    ],
};

pub const ALL: &[Schema] = &[
    CLUSTER_QUEUE,
    CONFIGURATION,
    kind("LocalQueue", &[("spec", "clusterQueue! stopPolicy fairSharing"), WEIGHT]),
    kind("Cohort", &[("spec", "parentName resourceGroups fairSharing"), GROUPS, FLAVORS, QUOTAS, WEIGHT]),
    kind(
        "ResourceFlavor",
        &[
            ("spec", "nodeLabels nodeTaints tolerations topologyName"),
            ("nodeTaints", "key! value effect! timeAdded"),
            ("tolerations", "key operator value effect tolerationSeconds"),
        ],
    ),
    kind("WorkloadPriorityClass", &[(".", "apiVersion kind metadata value! description")]),
    kind("Topology", &[("spec", "levels!"), ("levels", "nodeLabel!")]),
    kind(
        "AdmissionCheck",
        &[("spec", "controllerName! parameters retryDelayMinutes"), ("parameters", "apiGroup! kind! name!")],
    ),
];
