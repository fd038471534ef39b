//! What the rest of the program asks of a scheduler, be it Kueue or Volcano: one small trait for each job.
//!
//! A scheduler does no I/O. Its `Cache` names the objects that it needs, and everything else is decided from those.

pub mod allot;
pub mod draft;
pub mod exemption;
pub mod explanation;
pub mod grant;
pub mod mover;
pub mod need;
pub mod options;
pub mod overview;
pub mod presence;
pub mod protocol;
pub mod queue_tree;
pub mod release;
pub mod ties;
pub mod writer;

use std::collections::BTreeSet;

use anyhow::Result;

use self::draft::Drafter;
use self::explanation::Explainer;
use self::need::{Gaps, Need, Stage};
use self::options::Options;
use self::overview::{Overview, Switchboard};
use self::presence::Installation;
use self::ties::{GroupQueue, Ties};
use self::writer::Writer;
use crate::handover::kinds::Maker;
use crate::k8s::blueprint::Blueprint;
use crate::k8s::object::{Meta, OwnerRef};
use crate::k8s::owner::Owners;
use crate::k8s::pod::Pod;
use crate::k8s::quantity::Quantities;
use crate::k8s::query::Detail;
use crate::k8s::resource::Resource;
use crate::verdict::history::Recollection;
use crate::verdict::judged::Judged;
use crate::verdict::listed::Listed;
use crate::verdict::problem::{Codes, Finding};
use crate::verdict::route::Lifted;
use crate::verdict::row::Row;
use crate::verdict::sighting::Sighting;
use crate::verdict::target::Target;
use crate::verdict::totals::Quota;
use crate::verdict::unit::Unit;

/// A scheduler in all its parts. Code that needs only one of them asks for that one.
pub trait Scheduler: Cache + Judge + Writer + Auditor + Switchboard + Drafter + Explainer {}

impl<T: Cache + Judge + Writer + Auditor + Switchboard + Drafter + Explainer> Scheduler for T {}

/// Holds what is loaded once, before the first pod is judged.
pub trait Cache: Send + Sync {
    fn target(&self) -> Target;

    fn options(&self) -> &Options;

    fn needs(&self, stage: Stage) -> Vec<Need>;

    /// Takes in one object, and says whether it was of any use.
    fn absorb(&mut self, kind: &str, raw: &str) -> Result<bool>;

    /// Ends a stage of loading, in which `gaps` could not be read. It fails if the objects are past a limit.
    fn index(&mut self, gaps: Gaps) -> Result<()>;

    /// Takes in what binds pods to Volcano, if that is installed beside it.
    fn learn_ties(&mut self, _ties: Ties) {}

    /// The queue of the pod's Volcano PodGroup.
    fn group_queue(&self, pod: &Meta) -> GroupQueue<'_>;

    /// The kinds of owner that it can import whole, and so needs more of than their metadata.
    fn whole_kinds(&self) -> Vec<Resource> {
        Vec::new()
    }

    /// The kinds of owner that it can hand over.
    fn makers(&self) -> &'static [&'static dyn Maker] {
        &[]
    }

    /// What an owner of one of the `whole_kinds` says about its pods; `None` for any other.
    fn blueprint(&self, _kind: &Resource, _raw: &str) -> serde_json::Result<Option<Blueprint>> {
        Ok(None)
    }

    /// Whether a holder may be for an owner that is further up than its pods' controller. Then even a pod that is out of
    /// scope has to be followed to the top.
    fn reaches_up(&self) -> bool {
        false
    }

    /// The namespaces in which a pod's holder may have been made after the holders were listed.
    fn doubted(&self, pods: &[&Listed], owners: &Owners) -> BTreeSet<String>;

    /// Forgets a namespace's holders, and says what kind to list to have them again.
    fn forget_holders(&mut self, namespace: &str) -> Resource;

    /// From now on, takes this work for being outside the queues, and imports it by a move.
    fn lift(&mut self, _work: Lifted) {}

    /// Takes the marks of its queue off a pod or an owner, if that has been lifted.
    fn unqueue(&self, _object: &mut Meta) {}

    /// Where the scheduler itself is installed.
    fn own_namespace(&self) -> &str;

    fn installation(&self) -> Option<Installation> {
        None
    }

    fn not_checked(&self) -> BTreeSet<String>;
}

/// Decides what an import would do: first with each pod alone, then with all together.
pub trait Judge: Cache {
    /// How much of a pod `judge` needs.
    fn detail(&self) -> Detail;

    /// Reads the scheduler's marks on the pod.
    fn list(&self, pod: &Pod, raw: &str) -> serde_json::Result<Listed>;

    /// Places the pod in the queue that the mapping named, and flags what shows from the pod and the cache alone.
    fn judge(&self, pod: &Pod, queue: Option<&str>, judged: &mut Judged);

    /// What the pod holds, with any devices that it has claimed.
    fn holdings(&self, pod: &Pod) -> Quantities {
        pod.spec.requests()
    }

    /// Whether the pod is counted under the holder of one of its owners, with no mark of its own.
    fn counts_by_owner(&self, _pod: &Listed, _owners: &Owners) -> bool {
        false
    }

    /// Whether a run has written anything for the pod, be it only a holder.
    fn has_begun(&self, pod: &Listed, owners: &Owners) -> bool;

    /// The namespaces whose pods `fold` has to see all of, in scope or not. `filtered` is whether a selector hides some.
    fn gang_namespaces(&self, _pods: &[Judged], _filtered: bool) -> BTreeSet<String> {
        BTreeSet::new()
    }

    /// Gathers pods into units, and adds what their owners and holders mean for their verdicts.
    fn fold(&self, pods: &mut [Judged], others: &[Sighting], owners: &Owners) -> Vec<Unit>;

    /// Totals the units, which are all importable, against the quotas, and flags what only the totals can show.
    fn weigh(&self, pods: &mut [Judged], units: &[Unit]) -> Vec<Quota>;
}

/// A Workload or a PodGroup, and the pods or owners whose quota it holds.
pub struct Holder {
    pub kind: &'static str,
    pub name: String,
    pub stands_for: Vec<OwnerRef>,
}

/// Tells how things stand, for the commands that use no mapping.
pub trait Auditor {
    fn holders(&self, namespace: &str) -> Vec<Holder>;

    fn sight(&self, pod: Pod, raw: &str) -> serde_json::Result<Sighting>;

    /// `pods` are all those of `namespaces`. Gives a row for each that counts.
    fn verify(
        &self,
        pods: &[Sighting],
        owners: &Owners,
        namespaces: &[String],
        allowed: Codes,
    ) -> (Vec<Row>, Vec<Finding>);

    /// The ResourceQuotas of `namespaces` that would be in its way, once these units of `pods` are imported.
    fn quota_conflicts(&self, _namespaces: &[String], _pods: &[Judged], _units: &[Unit]) -> Vec<Finding> {
        Vec::new()
    }

    /// What its holders in `namespaces` still tell of evictions.
    fn recall(&self, _namespaces: &[String]) -> Recollection {
        Recollection::default()
    }

    fn overview(&self, pods: &[Sighting], owners: &Owners, namespaces: &[String]) -> Overview;
}
