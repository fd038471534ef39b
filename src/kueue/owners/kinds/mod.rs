//! The kinds of owner that Kueue can suspend, and that can be imported whole. Nothing outside a kind's file names it.

use crate::k8s::blueprint::Reader;
use crate::k8s::object::{Meta, OwnerRef};
use crate::k8s::owner::Link;
use crate::scheduler::options::Options;

#[cfg(test)]
mod ensemble;
mod job;

pub const ALL: &[&dyn Suspendable] = &[
    &job::Job,
    #[cfg(test)]
    &ensemble::Ensemble,
];

/// What users and Kueue call a kind.
#[derive(Clone, Copy)]
pub struct Names {
    /// The flag that asks for it to be imported whole.
    pub flag: &'static str,
    /// Kueue's webhook that judges the patch which arms it.
    pub webhook: &'static str,
    /// Its integration in Kueue's configuration, and in that of OpenShift's operator.
    pub integration: &'static str,
    pub in_openshift: &'static str,
}

/// One kind of owner. Its `Reader` says which pod sets Kueue would derive from it, and whether it runs.
pub trait Suspendable: Reader {
    fn names(&self) -> Names;

    /// Whether the user has asked for this kind to be imported whole.
    fn is_wanted(&self, options: &Options) -> bool;

    /// The owner of this kind among a pod's owners, if Kueue would give the Workload to it and not to one above it.
    fn pick<'a>(&self, chain: &[Link<'a>]) -> Option<Link<'a>>;

    /// The name of the pod set that a pod is in, where the kind has several.
    fn set_of(&self, _pod: &Meta) -> Option<String> {
        None
    }
}

pub fn of(owner: &OwnerRef) -> Option<&'static dyn Suspendable> {
    ALL.iter().copied().find(|kind| owner.is_a(&kind.resource()))
}

/// The owner that could be imported whole for a pod with these owners, and its kind.
pub fn adoptable<'a>(chain: &[Link<'a>]) -> Option<(&'static dyn Suspendable, Link<'a>)> {
    ALL.iter().find_map(|&kind| Some((kind, kind.pick(chain)?)))
}
