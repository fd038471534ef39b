//! Changes an owner's pod template, so that its next pods are queued, while every running pod stays as it is.
//!
//! A changed template normally starts a rollout. So the owner is first put on *hold*, in the way that its kind offers.
//! Then the template and whatever its controller compares with it are changed, and the hold is lifted once the controller
//! has shown that it finds nothing to replace. `order` has those steps, and `kinds` what each kind adds to them.

pub mod kinds;
pub mod marks;
pub mod order;
pub mod proposal;
pub mod record;
pub mod source;
pub mod step;

use self::kinds::Maker;
use self::marks::Marks;
use crate::k8s::resource::{Key, Resource};

#[derive(Clone, Debug)]
pub enum Goal {
    /// Puts these marks on the owner.
    Give(Marks),
    /// Takes off the marks that its record lists. The record stays, so that an undo can still find the pods that they queued.
    TakeBack,
    /// The same, having first added these marks, which someone else put there, to its record.
    Release(Marks),
    /// Removes the record of an owner that has been taken back.
    Forget,
}

/// What is to be done with one owner.
#[derive(Clone, Debug)]
pub struct HandOver {
    pub kind: &'static dyn Maker,
    pub key: Key,
    pub uid: String,
    pub queue: String,
    pub goal: Goal,
    /// Where Workloads are served, if the owner itself joins the queue, and not only each of its pods.
    pub workloads: Option<Resource>,
}

impl HandOver {
    pub fn is_whole(&self) -> bool {
        self.workloads.is_some()
    }
}
