//! The gate of `check -f snapshot -f change`: audits all running work without the change and with it, and finds which
//! changed object each new problem comes from.

use std::sync::Arc;

use anyhow::Result;

use super::installed::Wishes;
use super::session::Session;
use super::verify::{Audit, audit_source};
use crate::cli::Survey;
use crate::cli::flags::{Scope, TargetFlags};
use crate::dump::Dump;
use crate::dump::change::Change;
use crate::k8s::resource::Resource;
use crate::policy::harm::{Complaints, Impact};
use crate::survey::Source;
use crate::text::some_of;
use crate::verdict::problem::{Code, Codes};

/// The change is a row of steps: each changed object in the order of the files, and last the file of `--kueue-config`.
struct Trial<'a> {
    dump: &'a Dump,
    session: &'a Session,
    args: &'a Survey,
    /// What each step lays over the cluster.
    steps: Vec<String>,
}

impl Trial<'_> {
    /// Whether it is to a pod or its owner. The scheduler's own Deployment is not work, but tells its release.
    fn is_to_work(&self, Change { key, .. }: &Change) -> bool {
        let scheduler = &self.session.scheduler;
        let makers = scheduler.makers().iter().map(|maker| maker.resource());
        let mut kinds = makers.chain(scheduler.whole_kinds()).chain([Resource::pods()]);
        key.namespace != scheduler.own_namespace() && kinds.any(|kind| kind.kind == key.resource.kind)
    }

    /// Audits every pod in the files, whatever the check's scope, after so many steps.
    async fn after(&self, steps: usize) -> Result<Complaints> {
        let Survey { target, connection, gate, .. } = self.args;
        let source = Source::Dump(Arc::new(self.dump.with_changes(steps, |change| self.is_to_work(change))?));
        let kueue_config = target.kueue_config.clone().filter(|_| steps == self.steps.len());
        let kind = Some(self.session.scheduler.target());
        let wishes = Wishes {
            options: self.session.scheduler.options().clone(),
            ..Wishes::of(&TargetFlags { kind, kueue_config, ..target.clone() })
        };
        let (everything, stop) = (Scope::default(), &self.session.stop);
        let Audit { session, pods, owners, rows, findings, .. } =
            audit_source(source, &everything, &wishes, connection, gate.allowed(), stop).await?;
        let queues = session.scheduler.overview(&pods, &owners, &session.namespaces).queues;
        Ok(Complaints::of(&rows, findings, queues.into_iter().flat_map(|queue| queue.quota)))
    }

    /// A check with a mapping tells of ResourceQuotas itself, and knows which pods are about to be queued.
    fn untold(&self) -> Codes {
        let told = [Code::ResourceQuotaConflict, Code::WorkloadCountLimited].into_iter();
        told.filter(|_| self.args.mapping.is_given()).fold(self.args.gate.allowed(), Codes::with)
    }

    /// Halves the steps until each new problem is down to the one that brings it about.
    async fn judge(&self) -> Result<Impact> {
        let (before, after) = (self.after(0).await?, self.after(self.steps.len()).await?);
        let mut impact = Impact { objects: self.steps.len(), pods: after.pods, ..Impact::default() };
        let mut open = vec![(0..self.steps.len(), after.since(&before))];
        while let Some((steps, complaints)) = open.pop() {
            if steps.len() == 1 {
                impact.blame(&self.steps[steps.start], complaints, &after, self.untold());
            } else if !complaints.is_empty() {
                let middle = steps.start.midpoint(steps.end);
                let halfway = self.after(middle).await?;
                let (early, late) = complaints.into_iter().partition(|complaint| halfway.is_new(complaint, &before));
                open.extend([(steps.start..middle, early), (middle..steps.end, late)]);
            }
        }
        Ok(impact)
    }
}

/// `None` unless the session reads files, and something is laid over them.
pub async fn judge(session: &Session, args: &Survey) -> Result<Option<Impact>> {
    let Source::Dump(dump) = session.source.clone() else { return Ok(None) };
    let config = args.target.kueue_config.iter().map(|path| format!("Kueue's configuration as in {}", path.display()));
    let steps = Vec::from_iter(dump.changes.iter().map(Change::title).chain(config));
    if steps.is_empty() {
        return Ok(None);
    }
    let trial = Trial { dump: &dump, session, args, steps };
    let to_work = dump.changes.iter().filter(|change| change.replaces() && trial.is_to_work(change));
    let work = some_of(to_work.map(|change| change.key.to_string()), 3);
    let not_checked =
        (!work.is_empty()).then(|| format!("what the change does to the containers, or any other list, of {work}"));
    Ok(Some(Impact { not_checked, ..trial.judge().await? }))
}
