//! What Kueue would do to each running pod, and whether it counts the pod rightly.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use crate::k8s::owner::{Link, Owners};
use crate::k8s::pod::Phase;
use crate::k8s::quantity::Amounts;
use crate::kueue::api::StopPolicy;
use crate::kueue::charge::covered;
use crate::kueue::charge::flavor::fits_node;
use crate::kueue::check::refusals::already_managed;
use crate::kueue::install::behaviour::Behaviour;
use crate::kueue::owners::group::{is_counted, role_of};
use crate::kueue::workload::conflict::{is_only_for, removal, rescue};
use crate::kueue::workload::{Set, Workload};
use crate::kueue::{Kueue, keys};
use crate::verdict::problem::{Code, Finding, Problem};
use crate::verdict::row::{Gang, Outcome, Row};
use crate::verdict::sighting::Sighting;
use crate::verdict::totals::{misstated, undo_and_import, undo_in, unmanaged};

/// What a group has to be judged by as a whole.
#[derive(Default)]
struct Group<'a> {
    armed: bool,
    has_record: bool,
    /// Whether some member is not Ready, be it one that has succeeded.
    unready: bool,
    total: u32,
    limits: HashSet<Option<i32>>,
    roles: BTreeMap<&'a str, u32>,
}

/// A pod's standing with Kueue.
enum Standing<'a> {
    Outside,
    Waiting,
    Under(&'a Workload),
    /// Kueue will stop it if `armed`; otherwise that waits only on an integration being turned on.
    Doomed {
        why: String,
        hint: String,
        armed: bool,
    },
}

impl Kueue {
    fn reconciles_pods(&self, seen: &Sighting) -> bool {
        let implied = self.settings.has(Behaviour::PodsImplied).maybe()
            && seen.row.owner.is_some()
            && ["deployment", "statefulset"].iter().any(|name| self.settings.config.runs(name))
            && !seen.row.has_record;
        let taken = match seen.queue() {
            "" => self.settings.config.manage_jobs_without_queue_name && self.settings.watches(&seen.row.namespace),
            _ => self.settings.watches_queued(&seen.row.namespace),
        };
        !self.settings.config_known() || ((self.settings.config.runs("pod") || implied) && taken)
    }

    /// Why the workload controller would evict a Workload that is sound now.
    fn threat(&self, workload: &Workload, ready: bool) -> Option<String> {
        let local = self.queues.local(&workload.namespace, &workload.queue).map(|queue| queue.spec.stop_policy);
        let cluster = workload
            .cluster_queue
            .as_ref()
            .and_then(|name| self.queues.cluster.get(name))
            .map(|queue| queue.spec.stop_policy);
        let waits = self.settings.waits_for_pods();
        match () {
            () if workload.finished() => None,
            () if [local, cluster].contains(&Some(StopPolicy::HoldAndDrain)) => {
                Some("its queue is on HoldAndDrain".into())
            }
            // Work that Kueue started itself is only on its way to being ready.
            () if waits && ready && !workload.pods_ready && !self.sets_pods_ready() => {
                Some("its Workload lacks PodsReady, so waitForPodsReady would evict it".into())
            }
            () if waits && !ready && workload.run.is_some() => {
                Some("not all of it is Ready, so waitForPodsReady would evict it".into())
            }
            () => None,
        }
    }

    /// Whether a running controller can be taken to add PodsReady, where it wants it.
    fn sets_pods_ready(&self) -> bool {
        self.signs().is_at_work() && (!self.settings.config_known() || self.settings.config.runs("pod"))
    }

    fn pod_standing(&self, seen: &Sighting, group: Option<&Group>) -> Result<&Workload, String> {
        let row = &seen.row;
        let workload = match group {
            None if seen.unmatchable => {
                return Err("it repeats an env name, so no Workload equals it on some releases".into());
            }
            None => self.ledger().standing(row, seen.names.as_deref())?,
            Some(group) => {
                let found = seen.names.as_ref().and_then(|name| self.workloads.named(&row.namespace, name));
                let workload = found.ok_or("its pod group has no Workload")?;
                if group
                    .roles
                    .iter()
                    .any(|(&role, &count)| workload.set(Some(role)).is_some_and(|set| count > set.count))
                {
                    return Err("its pod group has more members than its Workload".into());
                }
                if group.roles.keys().all(|&role| workload.set(Some(role)).is_none()) {
                    return Err("its pod group's roles differ from its Workload's".into());
                }
                workload.doom().map_or(Ok(workload), |why| Err(format!("its Workload {why}")))?
            }
        };
        if group.map_or(seen.max_seconds != workload.max_seconds, |group| {
            group.limits.iter().any(|limit| *limit != workload.max_seconds)
        }) {
            return Err("its maximum execution time differs from its Workload's".into());
        }
        self.threat(
            workload,
            group.map_or(row.ready, |group| !group.unready && group.roles.values().sum::<u32>() >= group.total),
        )
        .map_or(Ok(workload), Err)
    }

    fn owner_standing(&self, row: &Row, chain: &[Link]) -> Standing<'_> {
        let queued = self.ledger().suspendable(&row.namespace, chain);
        let (link, why) = match (self.ledger().queued_owner(&row.namespace, chain), queued) {
            (None, None) => return Standing::Outside,
            (Some((_, workload)), None) => return Standing::Under(workload),
            (None, Some(link)) => (link, "has no Workload".into()),
            (Some((link, workload)), Some(_)) => {
                let job = link.object.filter(|_| link.reference.is("batch", "Job") && workload.run.is_some());
                let differs = job
                    .is_some_and(|job| !self.job_matches(job, workload))
                    .then(|| "differs from its Workload".to_owned());
                let doom = workload.doom().map(|why| format!("has a Workload that {why}"));
                let threat =
                    || self.threat(workload, row.ready || workload.pods_ready).map(|why| format!("is at risk: {why}"));
                match differs.or(doom).or_else(threat) {
                    Some(why) => (link, why),
                    None => return Standing::Under(workload),
                }
            }
        };
        let watched = self.settings.watches(&row.namespace)
            || (self.ledger().is_queued(&link) && self.settings.watches_queued(&row.namespace));
        let armed = !self.settings.config_known() || (self.settings.config.integrates(link.reference) && watched);
        let hint = match link.reference.is("batch", "Job") {
            true => format!("import it with --jobs, or remove its label or annotation {}", keys::QUEUE),
            false => format!(
                "let it finish first, or keep Kueue from it: no label {}, and manageJobsWithoutQueueName off",
                keys::QUEUE
            ),
        };
        let why = format!("its owner, {} {}/{}, {why}", link.reference.kind, row.namespace, link.reference.name);
        if armed { Standing::Doomed { why, hint, armed } } else { Standing::Outside }
    }

    /// How the charge for one pod differs from what it should be.
    fn miscounted(&self, seen: &Sighting, workload: &Workload, set: &Set) -> Option<String> {
        let name = workload.cluster_queue.as_ref()?;
        let Some(queue) = self.queues.cluster.get(name) else {
            return Some(format!("is charged to ClusterQueue {name}, which does not exist"));
        };
        let node = self.nodes.get(&*seen.row.node);
        for line in set.lines.iter().filter(|line| line.amount > 0) {
            let flavor = self
                .queues
                .flavors
                .get(&line.flavor)
                .filter(|_| queue.flavors().any(|quotas| quotas.name == line.flavor));
            if !flavor.is_some_and(|flavor| node.is_none_or(|node| fits_node(flavor, node))) {
                return Some(format!(
                    "is charged to flavor {} of ClusterQueue {name}, which is not that of its node",
                    line.flavor
                ));
            }
        }
        // Kueue charges its own jobs by their templates, which may differ from the pods for good reasons.
        if seen.claims || (!seen.row.armed && workload.run.is_none()) {
            return None;
        }
        let asked = seen
            .row
            .placement
            .iter()
            .flat_map(|placement| &placement.lines)
            .map(|line| (line.resource.clone(), line.amount));
        let charged: Amounts = set.lines.iter().map(|line| (line.resource.clone(), line.amount)).collect();
        let differs = |asked: Amounts| misstated(&covered(asked, queue).0, &charged);
        differs(asked.collect()).filter(|_| seen.readings.iter().all(|reading| differs(reading.clone()).is_some()))
    }

    fn audit(&self, seen: &Sighting, group: Option<&Group>, chain: &[Link]) -> Row {
        let mut row = seen.row.clone();
        row.state = Outcome::Skipped;
        if row.blocker().is_some() {
            return row;
        }
        let above = self.owner_standing(&row, chain);
        let standing = match above {
            Standing::Doomed { .. } => above,
            _ if seen.gated => Standing::Waiting,
            _ if !group.map_or(row.armed, |group| group.armed) => above,
            _ => match (self.pod_standing(seen, group), above) {
                (Ok(own), Standing::Under(other))
                    if own.name != other.name && own.holds_quota() && other.holds_quota() =>
                {
                    row.insist(Code::WrongCharge.problem(
                        format!("the pod is counted twice: also under Workload {}", other.name),
                        undo_and_import(&row.namespace),
                    ));
                    Standing::Under(own)
                }
                (Ok(own), _) => Standing::Under(own),
                (Err(why), _) => Standing::Doomed {
                    why,
                    hint: rescue(&row.namespace, group.map_or(row.has_record, |group| group.has_record)),
                    armed: self.reconciles_pods(seen),
                },
            },
        };
        match standing {
            Standing::Waiting => row.insist(already_managed()),
            Standing::Doomed { why, hint, armed: true } => {
                row.insist(Code::WouldBeDeleted.problem(format!("Kueue would delete the pod: {why}"), hint));
            }
            Standing::Doomed { why, hint, armed: false } => row.insist(Code::WrongCharge.problem(
                format!("Kueue leaves the pod alone as configured, but would delete it once it reconciles it: {why}"),
                hint,
            )),
            Standing::Outside => match self.stranded(seen) {
                Some(workload) => row.insist(orphan(workload, &seen.row.name)),
                None => unmanaged(&mut row),
            },
            Standing::Under(workload) => self.audit_charge(seen, workload, chain, &mut row),
        }
        row
    }

    fn audit_charge(&self, seen: &Sighting, workload: &Workload, chain: &[Link], row: &mut Row) {
        let by_owner = !seen.row.armed && seen.member.is_none();
        let handed_over = chain.iter().any(|link| link.object.is_none() || self.ledger().is_queued(link));
        if by_owner && workload.run.is_some() && !handed_over {
            return row.insist(orphan(workload, &seen.row.name));
        }
        let role = seen.member.as_ref().map(|member| member.role.as_str());
        row.placement = Some(Arc::new(workload.placement(role)));
        let wrong = match workload.set(role) {
            _ if !workload.holds_quota() => Some("runs under a Workload that holds no quota".into()),
            None if role.is_some() => Some("has a role that its group's Workload lacks, so it is not counted".into()),
            None => {
                row.caveats.push("the charges of jobs with several pod sets that Kueue queued itself were not compared with their pods");
                None
            }
            Some(set) => self.miscounted(seen, workload, set),
        };
        if !self.nodes.contains_key(&*row.node) && !row.node.is_empty() {
            row.caveats.push("some pods' nodes are unknown, so their flavors were not checked");
        }
        if let Some(deadline) = workload.deadline().filter(|_| workload.run.is_some()) {
            row.flag(Code::TimeLimit.problem(
                format!("Kueue will stop the pod at {deadline}, when its maximum execution time is over"),
                "undo its import unless it ends by then",
            ));
        }
        match (wrong, &workload.run) {
            (Some(wrong), Some(_)) => row.insist(Code::WrongCharge.problem(format!("the pod {wrong}"), undo_and_import(&row.namespace))),
            (Some(wrong), None) => row.insist(Code::WrongCharge.problem(
                format!("the pod {wrong}"),
                "a charge cannot be edited, and deleting the Workload would stop the pod; mend the cause, and let the work end",
            )),
            (None, Some(_)) => row.state = Outcome::AlreadyImported,
            (None, None) => row.insist(already_managed()),
        }
    }

    /// The Workload that an unfinished import or undo left beside a pod that Kueue does not manage.
    fn stranded(&self, seen: &Sighting) -> Option<&Workload> {
        let naming = self.workloads.naming(&seen.row.namespace, "Pod", &seen.row.name);
        naming
            .into_iter()
            .find(|workload| workload.owned_by(&seen.row.uid) && (workload.run.is_some() || workload.holds_quota()))
    }

    /// `pods` are all those of `namespaces`. Gives a row for each that counts.
    pub fn verify_pods(&self, pods: &[Sighting], owners: &Owners, namespaces: &[String]) -> (Vec<Row>, Vec<Finding>) {
        let mut groups = HashMap::<(&str, &Gang), Group>::new();
        for (seen, gang) in pods.iter().filter_map(|seen| Some((seen, seen.row.gang.as_deref()?))) {
            let group = groups.entry((&seen.row.namespace, gang)).or_default();
            group.armed |= seen.row.armed;
            group.has_record |= seen.row.has_record;
            group.unready |= !seen.row.ready && seen.phase != Phase::Failed;
            group.total = group.total.max(seen.member.as_ref().and_then(|member| member.total).unwrap_or(0));
            group.limits.insert(seen.max_seconds);
            // Of too many members Kueue drops those that it still holds back first, which harms nothing.
            *group.roles.entry(role_of(seen)).or_default() +=
                u32::from(is_counted(seen) && !seen.gated && !seen.terminating);
        }
        let audit = |seen: &Sighting| {
            let group = seen.row.gang.as_deref().and_then(|gang| groups.get(&(&*seen.row.namespace, gang)));
            let chain =
                seen.row.owner.as_ref().map(|owner| owners.chain(&seen.row.namespace, owner)).unwrap_or_default();
            self.audit(seen, group, &chain)
        };
        let rows = pods.iter().filter(|seen| seen.counts()).map(audit).collect();

        let running = pods.iter().filter(|seen| !seen.finished());
        // A Workload also serves the pods that name it, even if it does not list them yet.
        let named: HashSet<_> =
            running.clone().filter_map(|seen| Some((&*seen.row.namespace, seen.names.as_deref()?))).collect();
        let ended: HashSet<&str> = pods.iter().filter(|seen| seen.finished()).map(|seen| &*seen.row.uid).collect();
        let alive: HashSet<&str> = running
            .flat_map(|seen| [Some(&*seen.row.uid), seen.row.owner.as_ref().map(|owner| &*owner.uid)])
            .flatten()
            .collect();
        let abandoned = |workload: &&Workload| {
            let of_pods = !workload.owners.is_empty() && workload.owners.iter().all(|owner| owner.kind == "Pod");
            // A Job between two pods, or a group between two members, is still Kueue's to look after.
            let tended = self.signs().is_at_work() && (workload.is_group || !of_pods);
            let lingers = (of_pods || workload.run.is_some()) && workload.holds_quota() && !tended;
            workload.is_fence || (lingers && !workload.owners.iter().any(|owner| alive.contains(owner.uid.as_str())))
        };
        let finding = |workload: &Workload| Finding {
            problem: match workload.is_fence {
                true => Code::OrphanWorkload
                    .problem("an interrupted import left its fence behind", "the next import or undo removes it"),
                false => {
                    let problem =
                        |hint| Code::OrphanWorkload.problem("a Workload holds quota, but none of its pods runs", hint);
                    match workload.run {
                        Some(_) => problem(format!("run {}", undo_in(&workload.namespace))),
                        None if named.contains(&(&*workload.namespace, &*workload.name)) => problem("leave it, since other pods name it".into()),
                        None if workload.deleting || workload.owners.iter().all(|owner| ended.contains(&*owner.uid)) => {
                            problem("remove it".into()).with_remedies(removal(workload))
                        }
                        // Pods and Workloads are not listed at the same moment.
                        None => problem("verify again: its pod may have just started, and if it is gone Kubernetes deletes the Workload".into()),
                    }
                }
            },
            object: Some(format!("{}/{}", workload.namespace, workload.name)),
        };
        (
            rows,
            self.workloads
                .within(namespaces)
                .filter(abandoned)
                .map(finding)
                .chain(self.settings.install.exemptions())
                .collect(),
        )
    }
}

/// `pod` is the name of the pod, which Kueue does not manage.
fn orphan(workload: &Workload, pod: &str) -> Problem {
    let message = format!("the pod has a Workload in queue {}, but was never handed to Kueue", workload.queue);
    let problem = |hint: &str| Code::OrphanWorkload.problem(&message, hint);
    match workload.run {
        Some(_) => {
            problem(&format!("run the import again to finish it, or {} to take it out", undo_in(&workload.namespace)))
        }
        None if !workload.is_group && is_only_for(workload, |name| name == pod) => {
            problem("remove that Workload, and import the pod").with_remedies(removal(workload))
        }
        None => problem("import the pods that it is for; the check says whether that Workload can go"),
    }
}
