//! Makes pods share their equal parts. Thousands of pods have the same namespace, node, owner, placement and problems.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

use super::placement::Placement;
use super::problem::Problem;
use crate::k8s::object::OwnerRef;

#[derive(Default)]
pub struct Pool {
    pub names: Shared<str>,
    pub keys: Shared<[String]>,
    pub owners: Shared<OwnerRef>,
    pub placements: Shared<Placement>,
    pub problems: Shared<Problem>,
}

#[derive(Debug)]
pub struct Shared<T: ?Sized>(HashSet<Arc<T>>);

impl<T: ?Sized> Default for Shared<T> {
    fn default() -> Self {
        Self(HashSet::new())
    }
}

impl<T: Eq + Hash + ?Sized> Shared<T> {
    /// Replaces each item by the first one that was equal to it.
    pub fn share<'a>(&mut self, items: impl IntoIterator<Item = &'a mut Arc<T>>)
    where
        T: 'a,
    {
        for item in items {
            match self.0.get(item) {
                Some(first) => *item = first.clone(),
                None => drop(self.0.insert(item.clone())),
            }
        }
    }
}
