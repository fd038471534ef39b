//! What is kept of a pod as it was listed. Its spec is not, so a whole cluster fits in memory.

use std::fmt;
use std::num::NonZeroU32;
use std::sync::Arc;

use super::opt_out;
use super::pool::Pool;
use super::record::has_record;
use crate::k8s::object::OwnerRef;
use crate::k8s::owner::{Link, Owners};
use crate::k8s::pod::Pod;

/// The name of pods that are imported together or not at all: a pod group, or all pods of one owner.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gang {
    pub kind: String,
    pub name: String,
}

impl Gang {
    /// The kind of a gang that is a pod group, and no owner.
    pub const GROUP: &str = "PodGroup";

    pub fn of(owner: &OwnerRef) -> Arc<Self> {
        Arc::new(Self { kind: owner.kind.clone(), name: owner.name.clone() })
    }

    /// As a message names it: "Job team-a/train".
    pub fn title(&self, namespace: &str) -> String {
        format!("{} {namespace}/{}", if self.kind == Self::GROUP { "pod group" } else { &self.kind }, self.name)
    }
}

impl fmt::Display for Gang {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

/// Which Volcano PodGroup a pod is in, and whether it is shielded from Volcano. It is packed, as every pod has room for one.
#[derive(Clone, Copy, Debug)]
pub struct TieRef(NonZeroU32);

impl TieRef {
    /// `position` is that of the PodGroup among all that were read.
    pub fn new(position: usize, is_shielded: bool) -> Option<Self> {
        NonZeroU32::new(u32::try_from(2 * (position + 1) + usize::from(is_shielded)).ok()?).map(Self)
    }

    pub fn position(self) -> usize {
        self.0.get() as usize / 2 - 1
    }

    pub fn is_shielded(self) -> bool {
        self.0.get() % 2 == 1
    }
}

/// Facts only: nothing here changes once the pod has been read.
#[derive(Clone, Debug, Default)]
pub struct Listed {
    pub namespace: Arc<str>,
    pub name: Box<str>,
    pub uid: Box<str>,
    pub node: Arc<str>,
    pub controller: Option<Arc<OwnerRef>>,
    /// The group that the pod names itself.
    pub group: Option<Arc<Gang>>,
    /// What its labels call its pod set, where its owner has several.
    pub role: Option<Arc<String>>,
    /// Only where the target is Kueue.
    pub tie: Option<TieRef>,
    pub ready: bool,
    /// Whether it carries the mark that hands it to the scheduler.
    pub armed: bool,
    /// Whether it carries the importer's own record.
    pub has_record: bool,
    /// Whether it has the annotation itself. An owner or its namespace may have that instead.
    pub is_opted_out: bool,
    /// Whether it lacks a label for its queue. A webhook may forbid adding that.
    pub lacks_queue_label: bool,
    /// For an armed pod in no group, a digest of what its holder has to equal.
    pub containers: u64,
}

impl Listed {
    /// What is the same for every scheduler.
    pub fn of(pod: &Pod) -> Self {
        Self {
            namespace: pod.metadata.namespace.as_str().into(),
            name: pod.metadata.name.as_str().into(),
            uid: pod.metadata.uid.as_str().into(),
            node: pod.spec.node_name.as_str().into(),
            controller: pod.metadata.controller().cloned().map(Arc::new),
            ready: pod.status.ready,
            has_record: has_record(&pod.metadata),
            is_opted_out: opt_out::is_on(&pod.metadata),
            ..Self::default()
        }
    }

    pub fn id(&self) -> (&str, &str) {
        (&self.namespace, &self.name)
    }

    /// "namespace/name".
    pub fn title(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// From its controller up to its top owner.
    pub fn chain<'a>(&'a self, owners: &'a Owners) -> Vec<Link<'a>> {
        self.controller.as_ref().map(|controller| owners.chain(&self.namespace, controller)).unwrap_or_default()
    }

    /// The name of its pod set in the Workload of `owner`, which is in its `chain`.
    pub fn set_in<'a>(&self, owner: &Link<'a>, chain: &[Link]) -> Option<&'a str> {
        owner.set_of(&self.name, self.role.as_deref().map(String::as_str), chain).map(|set| set.name.as_str())
    }

    pub fn share(&mut self, pool: &mut Pool) {
        pool.names.share([&mut self.namespace, &mut self.node]);
        pool.owners.share(&mut self.controller);
    }

    pub fn is_daemon(&self) -> bool {
        self.controller.as_ref().is_some_and(|controller| controller.kind == "DaemonSet")
    }
}
