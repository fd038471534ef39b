//! The one table of what differs between Kueue's releases and feature gates, read from its source at each tag.
//!
//! A rule that depends on the release asks `Behaviours`, and has to say what it does when the answer is `Unknown`.

use std::collections::BTreeMap;

use crate::kueue::api::Version;
use crate::scheduler::release::{OLDEST, Release};

pub type Gates = BTreeMap<String, bool>;

/// The last patch that was read in each series. 0.20 was read from the main branch, before its release.
const READ: [(u32, u32); 8] = [(13, 10), (14, 8), (15, 8), (16, 9), (17, 8), (18, 6), (19, 2), (20, 0)];
const NEWEST: Release = Release::new(19, 2);
/// From this series on, Workloads are stored as v1beta2.
const STORES_V1BETA2: u32 = 16;

/// The first patch in each series that got a change. Every series after the last one has it too.
type Since = &'static [(u32, u32)];
const ALWAYS: Since = &[(0, 0)];
const NEVER: Since = &[];

struct Entry {
    /// When the behaviour, or the gate that turns it on, first appeared.
    exists: Since,
    /// The gate that decides, under each name that it has had.
    gates: &'static [&'static str],
    on_by_default: Since,
}

const fn from(exists: Since) -> Entry {
    Entry { exists, gates: &[], on_by_default: ALWAYS }
}

const fn gated(exists: Since, gates: &'static [&'static str], on_by_default: Since) -> Entry {
    Entry { exists, gates, on_by_default }
}

macro_rules! table {
    ($($(#[$doc:meta])+ $name:ident = $entry:expr;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Behaviour { $($(#[$doc])+ $name),+ }

        const TABLE: &[Entry] = &[$($entry),+];
    };
}

table! {
    /// Only the label names a queue. Before, an annotation of the same key did too (`QueueNameForObject`).
    QueueIsLabelOnly = from(&[(15, 0)]);
    /// `managedJobsNamespaceSelector` shields work even if it names a queue (`ReconcileGenericJob`).
    SelectorShieldsQueued = gated(ALWAYS, &["ManagedJobsNamespaceSelectorAlwaysRespected"], &[(15, 0)]);
    /// The `deployment` and `statefulset` integrations turn `pod` on for their own pods (`Pod.Skip`).
    PodsImplied = from(&[(15, 0)]);
    /// An annotation can name a pod group or a prebuilt Workload (`GetPodGroupName`).
    NamesByAnnotation = gated(&[(17, 4)], &["WorkloadIdentifierAnnotations"], &[(18, 0)]);
    /// A container's repeated env names are dropped before it is compared (`sanitizeContainer`).
    RepeatedEnv = gated(&[(13, 8), (14, 3)], &["SanitizePodSets"], ALWAYS);
    /// So are an init container's, if a container's are.
    RepeatedInitEnv = from(&[(15, 5), (16, 2)]);
    /// Pod-level resources are part of a role's hash (`SpecShape`).
    HashesPodResources = from(&[(17, 7), (18, 3)]);
    /// A Workload holds 10 pod sets, and not 8 (its CRD).
    TenPodSets = from(&[(18, 0)]);
    /// It holds 18.
    EighteenPodSets = from(&[(19, 0)]);
    /// A Job may run on fewer pods than it asks for (`minCount`).
    PartialAdmission = gated(ALWAYS, &["PartialAdmission"], ALWAYS);
    /// Pods that have succeeded give their quota back. The gate came in 0.13.9 and 0.14.4.
    ReclaimsPods = gated(ALWAYS, &["ReclaimablePods"], ALWAYS);
    /// A LocalQueue named `default` takes new work that names none.
    DefaultLocalQueue = gated(ALWAYS, &["LocalQueueDefaulting"], ALWAYS);
    /// The WorkloadPriorityClass named `default` is given to new work that names none.
    DefaultPriorityClass = gated(&[(18, 0)], &["WorkloadPriorityClassDefaulting"], &[(20, 0)]);
    /// `waitForPodsReady` is on unless it is turned off.
    WaitsByDefault = from(&[(19, 0)]);
    /// It is turned off.
    WaitingDisabled = gated(&[(19, 0)], &["DisableWaitForPodsReady"], NEVER);
    /// `quotaCheckStrategy` is heeded.
    QuotaCheckStrategy = gated(&[(18, 0)], &["QuotaCheckStrategy"], &[(19, 0)]);
    /// `resources.transformations` apply.
    Transforms = gated(ALWAYS, &["ConfigurableResourceTransformations"], ALWAYS);
    /// A transformation has `multiplyBy` (`applyResourceTransformations`).
    MultipliesBy = from(&[(16, 0)]);
    /// Its input and multiplier keep their fractions. Before, each was rounded up first.
    ExactTransforms = from(&[(17, 7), (18, 3)]);
    /// A retained input is charged as it was asked for, and added to. Before, it was multiplied, and replaced its own output.
    RetainsPlainInput = from(&[(18, 5), (19, 1)]);
    /// An excluded resource can be the multiplier. No release that was read has this; see `UNSETTLED`.
    ExcludedMultiplier = from(NEVER);
    /// Devices of dynamic resource allocation are charged.
    ChargesDevices = gated(&[(14, 0)], &["KueueDRAIntegration", "DynamicResourceAllocation"], &[(18, 0)]);
    /// A claim with selectors, constraints, a configuration or admin access is never admitted (`countDevicesPerClass`).
    ScreensClaims = from(&[(15, 0)]);
    /// One with selectors is again.
    TakesSelectors = from(&[(18, 0)]);
    /// So is one with constraints or a configuration.
    TakesClaimConfig = from(&[(18, 2)]);
    /// A request for admin access is too, and costs nothing.
    AdminAccessIsFree = from(&[(20, 0)]);
    /// An extended resource that a DeviceClass backs is charged as devices, under the class's mapped name (`ResolveExtendedResourceQuota`).
    MapsExtendedResources = gated(&[(17, 0)], &["KueueDRAIntegrationExtendedResource", "DRAExtendedResources"], &[(19, 0)]);
    /// Of several classes for one such resource the newest counts. Before, any that is mapped did (`selectedDeviceClass`).
    NewestDeviceClass = from(&[(18, 5), (19, 1)]);
    /// Two such resources of one mapping are each weighed against the init containers. Before, their sum was.
    CountsBackedApart = from(&[(18, 6), (19, 2)]);
    /// A Workload gets the labels and annotations that `metrics.customLabels` names (`getLabelsAndAnnotationsToCopy`).
    CopiesMetricLabels = gated(&[(19, 0)], &["CustomMetricLabels"], NEVER);
    /// An annotation adds to a Workload's priority (`EffectivePriority`).
    PriorityBoost = gated(&[(17, 0)], &["PriorityBoost"], NEVER);
    /// Under fair sharing, work within its queue's quota reclaims whatever the shares (`runFirstFsStrategy`).
    ReclaimsDespiteShares = gated(&[(17, 0)], &["FairSharingPreemptWithinNominal"], ALWAYS);
    /// The end of a Workload has waiting work tried again only if Kueue queued that Workload itself, or found it when it
    /// started (`QueueAssociatedInadmissibleWorkloadsAfter`).
    WakesOnlyForItsOwn = from(&[(16, 0)]);
    /// Work is placed by topology. Before, that was an alpha feature with an API of its own.
    Topologies = gated(&[(14, 0)], &["TopologyAwareScheduling"], ALWAYS);
    /// A pod that asks only for slices counts where its assignment says, and not as an ordinary pod (`IsExplicitTAS`).
    SlicesNeedAssignments = from(&[(16, 6), (17, 1)]);
    /// So does one that asks only for layers of slices.
    LayersNeedAssignments = from(&[(17, 1)]);
    /// Such layers are heeded.
    LayeredSlices = gated(&[(17, 0)], &["TASMultiLayerTopology"], &[(19, 0)]);
    /// A failed node is replaced in an assignment, or its Workload evicted.
    ReplacesNodes = gated(&[(14, 0)], &["TASFailedNodeReplacement"], ALWAYS);
    /// A node does not count as failed while the Workload's pods run on it.
    SparesBusyNodes = gated(&[(14, 0)], &["TASReplaceNodeOnPodTermination"], ALWAYS);
    /// There is an integration for RayService.
    RayServices = from(&[(17, 0)]);
    /// There is one for SparkApplication.
    SparkApplications = gated(&[(17, 0)], &["SparkApplicationIntegration"], NEVER);
    /// The head of a fault-tolerant Ray cluster asks for no less than the Job that cleans up after it.
    CountsRedisCleanup = from(&[(17, 6), (18, 2)]);
    /// The head of a RayJob in `SidecarMode` has the submitter among its containers.
    CountsRaySidecar = from(&[(17, 7), (18, 3)]);
    /// A TrainJob's pod sets have its number of nodes (`getChildJobSet`).
    CountsTrainerNodes = from(&[(14, 6), (15, 1)]);
    /// A TrainJob is started and stopped through a runtime patch of Kueue's own.
    PatchesTrainJobs = from(&[(17, 0)]);
    /// Its `resourcesPerNode` are merged into those of its runtime, as in Trainer 2.3. Before, they replaced them.
    MergesTrainerResources = from(&[(20, 0)]);
    /// A reconciler puts a StatefulSet's new pods into their group. Before, the webhook wrote all that into its template.
    GroupsStatefulPods = from(&[(15, 6), (16, 2)]);
    /// The same goes for the annotation that names their index label.
    IndexesStatefulPods = from(&[(16, 2)]);
    /// The name of a StatefulSet's Workload depends on its UID (`GetWorkloadName`).
    NamesStatefulSetByUid = from(&[(15, 6), (16, 3)]);
    /// The webhook gives a LeaderWorkerSet's workers an index offset (`podTemplateSpecDefault`).
    OffsetsWorkers = gated(&[(15, 5), (16, 2)], &["TopologyAwareScheduling"], ALWAYS);
    /// It copies the queue's name into the templates.
    LabelsWorkerTemplates = from(&[(18, 0)]);
}

/// A change that was on its way when the source was read, so any release made since may have it.
const UNSETTLED: Behaviour = Behaviour::ExcludedMultiplier;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Yes,
    No,
    /// Some of the releases that this may be have it, and some do not.
    Unknown,
}

impl Answer {
    pub fn surely(self) -> bool {
        self == Self::Yes
    }

    pub fn maybe(self) -> bool {
        self != Self::No
    }

    /// Each value that it may have.
    pub fn possible(self) -> &'static [bool] {
        match self {
            Self::Yes => &[true],
            Self::No => &[false],
            Self::Unknown => &[true, false],
        }
    }
}

fn reached(since: Since, release: Release) -> bool {
    let in_its_series = since.iter().any(|&(minor, patch)| release.minor == minor && release.patch >= patch);
    in_its_series || since.last().is_some_and(|&(minor, patch)| release >= Release::new(minor, patch))
}

fn was_read(release: Release) -> bool {
    release <= NEWEST && READ.iter().any(|&(minor, last)| release.minor == minor && release.patch <= last)
}

impl Entry {
    fn answer(&self, releases: &[Release], gates: &Gates) -> Answer {
        let given = self.gates.iter().find_map(|name| gates.get(*name));
        let holds = |release: &&Release| {
            reached(self.exists, **release) && given.copied().unwrap_or(reached(self.on_by_default, **release))
        };
        match releases.iter().filter(holds).count() {
            0 => Answer::No,
            // Kueue does not start with a gate that it does not know, so the releases without it are ruled out.
            some if some == releases.len() || given.is_some() => Answer::Yes,
            _ => Answer::Unknown,
        }
    }
}

/// The table's answers for one installation.
#[derive(Clone, Copy, Debug)]
pub struct Behaviours([Answer; TABLE.len()]);

impl Default for Behaviours {
    fn default() -> Self {
        Self::of(None, Version::default(), &Gates::new())
    }
}

impl Behaviours {
    /// With no `release`, it may be any that stores its Workloads as `stored`.
    pub fn of(release: Option<Release>, stored: Version, gates: &Gates) -> Self {
        let mut releases = Vec::from_iter(release);
        for (minor, last) in READ {
            if release.is_none() && (minor >= STORES_V1BETA2) == (stored == Version::V1beta2) {
                releases.extend((0..=last).map(|patch| Release::new(minor, patch)));
            }
        }
        let mut answers = std::array::from_fn(|at| TABLE[at].answer(&releases, gates));
        if releases.iter().any(|&release| release >= Release::new(18, 0) && !was_read(release)) {
            answers[UNSETTLED as usize] = Answer::Unknown;
        }
        Self(answers)
    }

    pub fn has(&self, behaviour: Behaviour) -> Answer {
        self.0[behaviour as usize]
    }
}

/// What a report has to admit about a release that is unknown, or that the table does not cover.
pub fn caveat(release: Option<Release>) -> Option<String> {
    Some(match release {
        None => {
            "Kueue's release is unknown, so where releases differ the cautious reading was taken; pass --kueue-version"
                .into()
        }
        Some(release) if was_read(release) => return None,
        Some(release) if release < OLDEST => {
            format!(
                "Kueue {release} is older than {OLDEST}, the first release that is supported, and was read as that one"
            )
        }
        Some(release) => format!(
            "Kueue {release} is newer than the releases that this version knows, and was read as the last before it"
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::Answer::{No, Unknown, Yes};
    use super::Behaviour::*;
    use super::*;

    #[test]
    fn a_backport_counts_in_its_own_series_only() {
        let at =
            |release: &str| Behaviours::of(release.parse().ok(), Version::V1beta2, &Gates::new()).has(ExactTransforms);
        let releases = ["0.16.9", "0.17.6", "0.17.7", "0.18.2", "0.18.3", "0.19.0", "1.0.0", ""];
        assert_eq!(releases.map(at), [No, No, Yes, No, Yes, Yes, Yes, Unknown]);
    }

    #[test]
    fn the_stored_version_and_the_gates_narrow_an_unknown_release() {
        let ask = |release: &str, stored, gate: Option<bool>, behaviour| {
            let gates = gate.map(|on| ("WorkloadIdentifierAnnotations".into(), on)).into_iter().collect();
            Behaviours::of(release.parse().ok(), stored, &gates).has(behaviour)
        };
        assert_eq!(ask("", Version::V1beta1, None, NamesByAnnotation), No);
        assert_eq!(ask("", Version::V1beta1, None, QueueIsLabelOnly), Unknown);
        assert_eq!(ask("", Version::V1beta2, None, QueueIsLabelOnly), Yes);
        assert_eq!(ask("", Version::V1beta2, None, NamesByAnnotation), Unknown);
        assert_eq!(ask("", Version::V1beta2, Some(true), NamesByAnnotation), Yes);
        assert_eq!(ask("0.19.2", Version::V1beta2, Some(false), NamesByAnnotation), No);
        assert_eq!(ask("0.17.4", Version::V1beta2, Some(true), NamesByAnnotation), Yes);
        assert_eq!(ask("0.17.3", Version::V1beta2, Some(true), NamesByAnnotation), No);
        for (release, expected) in [("0.17.9", No), ("0.18.6", No), ("0.18.7", Unknown), ("0.20.0", Unknown)] {
            assert_eq!(ask(release, Version::V1beta2, None, ExcludedMultiplier), expected, "{release}");
        }
    }

    #[test]
    fn only_releases_that_were_read_go_without_a_caveat() {
        let admits = |release: &str| caveat(release.parse().ok()).is_some();
        assert_eq!(
            ["0.13.0", "0.19.2", "0.12.5", "0.18.7", "0.20.0", ""].map(admits),
            [false, false, true, true, true, true]
        );
    }

    #[test]
    fn the_manual_has_every_gate_and_backport() {
        let manual = include_str!("../../../docs/versions.md");
        for entry in TABLE {
            let spelt: Vec<_> =
                entry.exists.iter().map(|&(minor, patch)| Release::new(minor, patch).to_string()).collect();
            assert!(entry.exists == ALWAYS || manual.contains(&spelt.join(", ")), "{spelt:?}");
            assert!(entry.gates.iter().all(|gate| manual.contains(gate)), "{:?}", entry.gates);
        }
    }
}
