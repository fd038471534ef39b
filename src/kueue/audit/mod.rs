//! How things stand in Kueue, for `verify` and `status`: what it would do to each running pod, and whether it counts it rightly.

mod charges;
mod checks;
mod claims;
mod evictions;
mod fit;
pub mod orphans;
mod standing;
mod waiting;

use self::standing::{Inquiry, Standing, Tally};
use super::check::judge::list;
use super::check::refusals::{already_managed, drops_repeated_env};
use super::install::settings::Settings;
use super::moves::home::withdraw_hints;
use super::owners::group::role::role_hash;
use super::owners::tied::members::job_label;
use super::preemption::running::Threats;
use super::queues::catch_all::CatchAlls;
use super::queues::status;
use super::resource_quotas::conflicts;
use super::topology::audit::Census;
use super::topology::request;
use super::workload::Workload;
use super::{Kueue, keys, next_pods, ties};
use crate::k8s::owner::Owners;
use crate::k8s::pod::{Phase, Pod};
use crate::k8s::trouble::Trouble;
use crate::scheduler::overview::Overview;
use crate::scheduler::{Auditor, Cache, Holder};
use crate::verdict::history::Recollection;
use crate::verdict::judged::Judged;
use crate::verdict::listed::Gang;
use crate::verdict::placement::{Placement, flavorless};
use crate::verdict::pool::Shared;
use crate::verdict::problem::{Code, Codes, Finding};
use crate::verdict::row::Row;
use crate::verdict::sighting::{Membership, Sighting};
use crate::verdict::totals::{repair_in, undo_and_import, unmanaged};
use crate::verdict::unit::Unit;

/// `at` is the position that the `row` will have.
fn audit<'a>(inquiry: &Inquiry<'a>, threats: &Threats, census: &mut Census<'a>, at: usize, row: &mut Row) {
    let Inquiry { kueue, seen, .. } = inquiry;
    let served = kueue.workloads.formed_for(&seen.pod).and(inquiry.chain.last().copied());
    row.gang = served.or(inquiry.imported_owner()).map(|owner| Gang::of(owner.reference)).or(row.gang.take());
    let standing = inquiry.standing();
    if matches!(standing, Standing::Under(_) | Standing::Twice { .. }) {
        ties::flag_queued(kueue, &seen.pod, &mut row.verdict);
        row.verdict.caveats.extend(seen.caveat);
    }
    match standing {
        Standing::Waiting => row.verdict.queued(already_managed()),
        Standing::Doomed { why, hint, is_reconciled } => {
            let (code, what) = match is_reconciled {
                true => (Code::WouldBeDeleted, "Kueue would delete the pod"),
                false => (
                    Code::WrongCharge,
                    "Kueue leaves the pod alone as configured, but would delete it once it reconciles it",
                ),
            };
            row.verdict.insist(match hint {
                Some(hint) => code.problem(format!("{what}: {why}"), hint),
                None => code
                    .problem(format!("{what}: {why}"), format!("at once, {}", repair_in(&seen.pod.namespace)))
                    .mendable(),
            });
        }
        Standing::Outside => match orphans::stranded(&kueue.workloads, &seen.pod) {
            Some(workload) => row.verdict.insist(orphans::orphan(&kueue.workloads, workload, &seen.pod, false)),
            None if seen.has_dropped_out() => {
                let message = "the pod was imported, but has lost its Workload and its managed label";
                row.verdict.flag(Code::Unmanaged.problem(message, repair_in(&seen.pod.namespace)).mendable());
            }
            None => row.verdict.flag(unmanaged(&seen.pod)),
        },
        Standing::Under(workload) => {
            charges::audit(inquiry, workload, row);
            checks::flag(kueue, workload, &mut row.verdict);
            threats.flag(workload, &mut row.verdict);
            if let Some(set) = workload.set(charges::role(inquiry)) {
                census.add(kueue, seen, (workload, set), at, row);
            }
        }
        Standing::Twice { own, other } => {
            let message = format!("the pod is counted twice: also under Workload {}", other.name);
            row.verdict.insist(Code::WrongCharge.problem(message, undo_and_import(&seen.pod.namespace)));
            charges::audit(inquiry, own, row);
            checks::flag(kueue, own, &mut row.verdict);
            threats.flag(own, &mut row.verdict);
            threats.flag(other, &mut row.verdict);
        }
    }
}

fn membership(settings: &Settings, pod: Pod, raw: &str) -> serde_json::Result<Membership> {
    let meta = &pod.metadata;
    Ok(Membership {
        role: role_hash(settings, meta, raw)?,
        total: meta.annotation(keys::GROUP_TOTAL).and_then(|total| total.parse().ok()),
        serving: meta.annotation(keys::GROUP_SERVING) == Some("true"),
        by_label: meta.label(keys::GROUP_NAME) == settings.name_in(meta, keys::GROUP_NAME),
        succeeded: (pod.status.phase == Phase::Succeeded).then_some(pod),
    })
}

impl Auditor for Kueue {
    fn holders(&self, namespace: &str) -> Vec<Holder> {
        let holder = |workload: &Workload| {
            let bridged = workload.journey.iter().filter_map(|journey| journey.owner.clone());
            let stands_for = workload.owners.iter().cloned().chain(bridged).collect();
            Holder { kind: "Workload", name: workload.name.to_string(), stands_for }
        };
        self.workloads.within(&[namespace.into()]).map(holder).collect()
    }

    fn sight(&self, mut pod: Pod, raw: &str) -> serde_json::Result<Sighting> {
        self.unqueue(&mut pod.metadata);
        let claimed = self.tariff().claimed(&pod);
        let (settings, meta, charge) = (&self.settings, &pod.metadata, self.tariff().charge(&pod.spec, &claimed));
        let queue = settings.queue_of(meta).unwrap_or_default().into();
        let asks = Placement { queue, lines: flavorless(charge.amounts), ..Placement::default() };
        let mut seen = Sighting::of(&pod, list(self, &pod, raw)?, asks);
        seen.readings = charge.readings;
        seen.unmatchable = drops_repeated_env(settings, &pod.spec).is_some_and(|drops| !drops.surely());
        seen.annotated_group = meta.annotation(keys::GROUP_NAME).map(String::from);
        seen.contested = self.ledger().is_contested(&seen.pod);
        seen.trouble = Trouble::of(&pod, raw)?.map(Box::new);
        seen.gated = keys::is_gated(&pod);
        seen.names =
            settings.name_in(meta, keys::PREBUILT).or(settings.name_in(meta, keys::GROUP_NAME)).map(String::from);
        seen.claims = claims::sight(self.tariff(), &pod, claimed);
        seen.wish = request::wish(meta).map(Box::new);
        seen.is_tagged = meta.annotation(keys::WORKLOAD).is_some();
        seen.job_label = seen.pod.tie.and_then(|_| job_label(meta));
        seen.caveat = ties::unseen(&pod, &seen.pod);
        seen.max_seconds = keys::max_seconds(meta);
        if seen.pod.group.is_some() {
            seen.membership = Some(Box::new(membership(settings, pod, raw)?));
        }
        Ok(seen)
    }

    fn verify(
        &self,
        pods: &[Sighting],
        owners: &Owners,
        namespaces: &[String],
        allowed: Codes,
    ) -> (Vec<Row>, Vec<Finding>) {
        let (groups, threats, mut rows) = (Tally::of_groups(pods), Threats::of(self), Vec::with_capacity(pods.len()));
        let (mut census, mut placements) = (Census::default(), Shared::default());
        for seen in pods.iter().filter(|seen| seen.counts()) {
            let mut row = Row::of_sighting(seen, owners, allowed);
            if row.verdict.blocker().is_none() {
                let group = seen.pod.group.as_deref().and_then(|gang| groups.get(&(&*seen.pod.namespace, gang)));
                audit(
                    &Inquiry { kueue: self, seen, group, chain: seen.pod.chain(owners) },
                    &threats,
                    &mut census,
                    rows.len(),
                    &mut row,
                );
            }
            placements.share(&mut row.placement);
            rows.push(row);
        }
        census.judge(self, &mut rows);
        withdraw_hints(self, pods, owners, &mut rows);
        let mut catch_alls = CatchAlls::new(self);
        for Row { pod, placement, verdict, .. } in &mut rows {
            if let Some(placement) = placement {
                catch_alls.flag_charged(pod, placement, verdict);
            }
        }
        let mut findings = orphans::abandoned(self, pods, owners, namespaces);
        findings.extend(next_pods::unfinished(self, pods, owners));
        findings.extend(waiting::stalls(self, pods, owners, namespaces));
        findings.extend(self.quota_conflicts(namespaces, &[], &[]));
        findings.extend(self.settings.install.exemptions());
        (rows, findings)
    }

    fn quota_conflicts(&self, namespaces: &[String], pods: &[Judged], units: &[Unit]) -> Vec<Finding> {
        conflicts::find(self, namespaces, pods, units)
    }

    fn recall(&self, namespaces: &[String]) -> Recollection {
        evictions::recall(self, namespaces)
    }

    fn overview(&self, pods: &[Sighting], owners: &Owners, namespaces: &[String]) -> Overview {
        status::overview(self, pods, owners, namespaces)
    }
}
