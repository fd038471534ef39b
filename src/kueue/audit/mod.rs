//! What is in Kueue now: for `verify`, `status` and `undo`.

pub mod imported;
pub mod verify;

use super::Kueue;
use super::queues::status;
use crate::k8s::owner::Owners;
use crate::k8s::pod::Pod;
use crate::scheduler::Auditor;
use crate::scheduler::overview::Overview;
use crate::verdict::problem::Finding;
use crate::verdict::row::Row;
use crate::verdict::sighting::Sighting;

impl Auditor for Kueue {
    fn sight(&self, pod: Pod, raw: &str) -> serde_json::Result<Sighting> {
        self.sight_pod(pod, raw)
    }

    fn verify(&self, pods: &[Sighting], owners: &Owners, namespaces: &[String]) -> (Vec<Row>, Vec<Finding>) {
        self.verify_pods(pods, owners, namespaces)
    }

    fn overview(&self, pods: &[Sighting], namespaces: &[String]) -> Overview {
        status::overview(self, pods, namespaces)
    }
}
