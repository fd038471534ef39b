//! Reads Volcano where it is installed beside Kueue, and Kueue is the target.

use anyhow::Result;

use crate::k8s::resource::Resource;
use crate::scheduler::Cache;
use crate::scheduler::need::Stage;
use crate::survey::{Sink, Source};
use crate::volcano::Volcano;

/// Its queues, PodGroups and configuration, as far as they may be read.
pub async fn volcano(source: &Source, namespaces: &[String], record: &mut Sink<'_>) -> Result<Volcano> {
    let mut volcano = Volcano::default();
    for stage in [Stage::Locate, Stage::Main, Stage::Search] {
        let needs = volcano.needs_beside_kueue(stage);
        let mut absorb = |resource: &Resource, raw: &str| match volcano.absorb(&resource.kind, raw) {
            Ok(true) => record(resource, raw),
            // A configuration that is not valid is only unknown here, so that it cannot stand in the way of an undo.
            Err(_) if *resource == Resource::config_maps() => Ok(()),
            result => result.map(drop),
        };
        let gaps = source.load(&needs, namespaces, &mut absorb).await?;
        volcano.gaps.extend(gaps);
    }
    Ok(volcano)
}
