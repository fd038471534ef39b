//! Reason codes, and the problems that carry them.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

use crate::text::{clean, did_you_mean};

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
    Skip,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Skip => "skip",
        })
    }
}

macro_rules! codes {
    ($($severity:ident, allowable: $allowable:literal => $($code:ident),+;)+) => {
        /// In order of precedence: a pod's code is the first of those that it has.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        pub enum Code { $($($code),+),+ }

        impl Code {
            pub const ALL: &[Self] = &[$($(Self::$code),+),+];

            pub fn name(self) -> &'static str {
                match self { $($(Self::$code => stringify!($code)),+),+ }
            }

            pub fn severity(self) -> Severity {
                match self { $($(Self::$code)|+ => Severity::$severity),+ }
            }

            pub const fn allowable(self) -> bool {
                match self { $($(Self::$code)|+ => $allowable),+ }
            }
        }
    };
}

codes! {
    Skip, allowable: false => SkippedByRule, NotInPlan, Terminating, PodGone, MirrorPod, AlreadyManaged, NotQueued,
        OptedOut, BeyondLimit;
    Skip, allowable: true => DaemonSetPod, NotScheduled, NotReady, Waiting, StillQueued;
    Error, allowable: false => NoMapping, LocalQueueNotFound, ClusterQueueNotFound, QueueNotFound, QueueNotLeaf,
        ClusterQueueInvalid, FlavorNotFound, QueueDraining, ClusterQueueInactive, ResourceNotCovered, NoMatchingFlavor,
        PriorityClassNotFound, QueueConflict, WorkloadConflict, TemplateMismatch, GroupIncomplete, OwnerQueued,
        RolloutInProgress, Unsupported, PlanChanged, WebhookRefuses, WebhookRewrites, CannotWrite, WriteFailed;
    Error, allowable: true => QueueClosed, QueueTerminating, FlavorTerminating, NamespaceNotSelected, AdmissionChecks,
        ResourceClaims, TopologyRequest, IntegrationOff, SyncMayInterfere, NextPodsHeld, Preemptible, WouldBePreempted,
        WouldPreemptOthers, MoveCouldPreempt, EvictableByVolcano, NothingInScope, MisspeltField, HarmfulChange;
    Error, allowable: false => WouldBeDeleted, WrongCharge, OrphanWorkload, HandOverUnfinished;
    Error, allowable: true => Stuck;
    Warning, allowable: true => CatchAllFlavor, OverQuota, QuotaBeyondNodes, ResourceQuotaConflict, WorkloadCountLimited,
        PreemptibleByPriority, PreemptibleByCohort, PreemptibleOnceBorrowing,
        ExposesOthers, FreesBusyQuota, SplitsGang, MemberLossEvicts, TiedToVolcano, ReplacementsEscape,
        ReplacementWouldWait, TopologyBroken, NodeLossEvicts, ReplacementMisplaced, ScalesOnlyFromZero, SourceNeedsChange, DefaultQueueBlocksEdits, FinishedMembers,
        TimeLimit, UnusedRule, LeftOut, LabelLeftBehind, Unmanaged, Paused, Unschedulable, Evicted, ExemptionLeft,
        QueuedDespiteOptOut;
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A code that `--allow` accepts.
#[derive(Clone, Copy, Debug)]
pub struct Allowed(pub Code);

impl FromStr for Allowed {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match Code::ALL.iter().find(|code| code.name() == text) {
            Some(&code) if code.allowable() => Ok(Self(code)),
            Some(code) => Err(format!("{code} cannot be allowed; follow its hint, or skip those pods with a rule")),
            None => {
                let allowable = Code::ALL.iter().filter(|code| code.allowable()).map(|code| code.name());
                Err(format!("{text:?} is not a reason code{}", did_you_mean(text, allowable)))
            }
        }
    }
}

/// A set of allowable codes, which every warning is. It is small enough to keep for every pod.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Codes(u64);

/// Each allowable code's bit. One code too many does not compile.
const BITS: [u64; Code::ALL.len()] = {
    let (mut bits, mut at, mut taken) = ([0; Code::ALL.len()], 0, 0);
    while at < bits.len() {
        if Code::ALL[at].allowable() {
            bits[at] = 1 << taken;
            taken += 1;
        }
        at += 1;
    }
    bits
};

impl Codes {
    pub fn has(self, code: Code) -> bool {
        self.0 & BITS[code as usize] != 0
    }

    pub fn with(self, code: Code) -> Self {
        Self(self.0 | BITS[code as usize])
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl FromIterator<Code> for Codes {
    fn from_iter<I: IntoIterator<Item = Code>>(codes: I) -> Self {
        codes.into_iter().fold(Self::default(), Self::with)
    }
}

impl Serialize for Codes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(Code::ALL.iter().filter(|&&code| self.has(code)))
    }
}

/// What is wrong and what to do. It names the object at fault but never the pod, so equal problems group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Problem {
    pub code: Code,
    pub message: String,
    pub hint: String,
    /// Lines to paste, where one line of hint is not enough.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub remedies: Vec<String>,
    /// Whether `repair` takes it on.
    #[serde(skip)]
    pub is_mendable: bool,
}

impl Code {
    /// Whether an audit says by it that a running pod may be preempted.
    pub fn is_preemption(self) -> bool {
        use Code::{PreemptibleByCohort, PreemptibleByPriority, PreemptibleOnceBorrowing, WouldBePreempted};
        matches!(self, WouldBePreempted | PreemptibleByPriority | PreemptibleByCohort | PreemptibleOnceBorrowing)
    }

    pub fn problem(self, message: impl AsRef<str>, hint: impl AsRef<str>) -> Problem {
        Problem {
            code: self,
            message: clean(message.as_ref()).into(),
            hint: clean(hint.as_ref()).into(),
            remedies: Vec::new(),
            is_mendable: false,
        }
    }

    /// A problem whose hint ends by offering `--allow`.
    pub fn waivable(self, message: impl AsRef<str>, hint: impl AsRef<str>) -> Problem {
        self.problem(message, format!("{}, or pass --allow {self}", hint.as_ref()))
    }
}

impl Problem {
    pub fn severity(&self) -> Severity {
        self.code.severity()
    }

    pub fn with_remedies(self, lines: impl IntoIterator<Item = String>) -> Self {
        Self { remedies: lines.into_iter().map(|line| clean(&line).into()).collect(), ..self }
    }

    pub fn mendable(self) -> Self {
        Self { is_mendable: true, ..self }
    }

    pub fn pod_gone() -> Self {
        Code::PodGone.problem(
            "the pod has ended, left the scope, or been deleted or replaced since it was checked",
            "run again to take in a replacement",
        )
    }

    pub fn terminating() -> Self {
        Code::Terminating.problem("the pod is being deleted", "nothing to do")
    }

    pub fn mirror_pod() -> Self {
        Code::MirrorPod.problem("a static pod is run by its kubelet, which no queue controls", "nothing to do")
    }

    pub fn daemon_set_pod() -> Self {
        Code::DaemonSetPod
            .waivable("a DaemonSet brings an evicted pod straight back", "leave these pods out of the queues")
    }
}

/// A problem of the run, or of an object that is not a pod in scope.
#[derive(Clone, Debug)]
pub struct Finding {
    pub problem: Problem,
    pub object: Option<String>,
}

impl From<Problem> for Finding {
    fn from(problem: Problem) -> Self {
        Self { problem, object: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_every_code_in_order_and_marks_the_allowable() {
        let manual = include_str!("../../docs/reason-codes.md");
        let sections = manual.split("\n### ").skip(1).filter_map(|section| section.split_once('\n'));
        let documented: Vec<_> = sections.map(|(name, text)| (name, text.starts_with("*Allowable"))).collect();
        let marked = |code: &Code| (code.name(), code.allowable() && code.severity() != Severity::Warning);
        assert_eq!(documented, Code::ALL.iter().map(marked).collect::<Vec<_>>());
    }
}
