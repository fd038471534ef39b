//! The kinds that need no hold, since their templates apply only to what they make from then on.

use k8s_openapi::api::{apps, batch};

use super::Maker;
use crate::k8s::resource::Resource;

/// One that no Deployment controls.
pub struct ReplicaSet;

impl Maker for ReplicaSet {
    fn resource(&self) -> Resource {
        Resource::of::<apps::v1::ReplicaSet>()
    }
}

pub struct CronJob;

impl Maker for CronJob {
    fn resource(&self) -> Resource {
        Resource::of::<batch::v1::CronJob>()
    }

    /// Kueue queues each Job whole, by the Job's own label.
    fn templates(&self) -> &'static [&'static str] {
        &["/spec/jobTemplate"]
    }

    fn queued_by(&self) -> Option<&'static str> {
        Some("batch/job")
    }
}
