//! Makes one unit of an owner and its pods. The owner says how many pods there are, and the pods what each costs.

use std::sync::Arc;

use crate::k8s::blueprint::{Blueprint, Life, Replicas};
use crate::k8s::object::{Meta, OwnerRef};
use crate::k8s::owner::Owner;
use crate::k8s::pod::PodSpec;
use crate::k8s::resource::{Resource, group_of};
use crate::kueue::check::refusals::{not_ready, refusals, time_limit, unmatchable};
use crate::kueue::install::behaviour::Behaviour;
use crate::kueue::owners::adapter::Claim;
use crate::kueue::owners::gang::{common, partly_out, two_queues};
use crate::kueue::owners::kinds::Suspendable;
use crate::kueue::workload::conflict::in_the_way;
use crate::kueue::workload::{Workload, Workloads};
use crate::kueue::{Kueue, keys};
use crate::verdict::judged::{Judged, flag_all, spread};
use crate::verdict::listed::{Gang, Listed};
use crate::verdict::placement::Placement;
use crate::verdict::problem::{Code, Problem};
use crate::verdict::totals::undo_in;
use crate::verdict::trust;
use crate::verdict::unit::{Admission, PodSet, Unit, Whole};

/// An owner that runs, and that could be read.
struct Running<'a> {
    kueue: &'a Kueue,
    title: String,
    meta: &'a Meta,
    blueprint: &'a Blueprint,
    /// Its pods in scope that are not being deleted, by their positions. Never empty.
    members: &'a [usize],
}

pub fn gather(
    kueue: &Kueue,
    kind: &dyn Suspendable,
    claim: &Claim,
    workload_name: &str,
    pods: &mut [Judged],
) -> Option<Unit> {
    let reference = claim.owner.reference;
    let gang = Arc::new(Gang { kind: reference.kind.clone(), name: reference.name.clone() });
    let members: Vec<usize> =
        claim.members.iter().copied().filter(|&at| !pods[at].verdict.has(Code::Terminating)).collect();
    if members.iter().all(|&at| pods[at].is_left_out() || pods[at].pod.armed) {
        return None;
    }
    let planned = Running::of(kueue, kind, claim, &members).and_then(|owner| {
        owner.check_whole(kind, &claim.hidden, pods)?;
        let admission = owner.admission(&reference.kind, pods)?;
        check_name_is_free(&kueue.workloads, claim, workload_name, &admission)?;
        owner.place_members(&admission, pods);
        Ok((keys::queue(owner.meta).is_none(), admission))
    });
    let (adds_queue_label, admission) = planned.map_err(|problem| flag_all(&members, pods, problem)).ok()?;
    let whole = Whole { gang, arms_owner: true, uids: vec![reference.uid.clone()], by_label: false };
    Some(Unit { adds_queue_label, ..Unit::new(&members, pods, Some(whole), Arc::new(admission)) })
}

/// A pod that names no set is in its owner's only one.
fn is_in(pod: &Listed, set: &str, sets: usize) -> bool {
    sets == 1 || pod.set.as_deref().is_some_and(|name| name == set)
}

impl<'a> Running<'a> {
    fn of(kueue: &'a Kueue, kind: &dyn Suspendable, claim: &Claim<'a>, members: &'a [usize]) -> Result<Self, Problem> {
        let title = claim.owner.reference.title(claim.namespace);
        let Some(Owner { metadata: meta, blueprint: Some(blueprint), .. }) = claim.owner.object else {
            let Resource { kind, plural, .. } = kind.resource();
            let hint = format!("grant the right to list {plural}; with -f, add the {kind}s to the files");
            return Err(Code::Unsupported.problem(format!("{title} could not be read"), hint));
        };
        if blueprint.life != Life::Running || blueprint.sets.iter().all(|set| set.count == 0) {
            return Err(Code::Terminating
                .problem(format!("{title} is suspended, has ended or is being deleted"), "nothing to do"));
        }
        if let Some(obstacle) = blueprint.obstacle {
            return Err(Code::Unsupported.problem(format!("{title} {obstacle}"), "skip its pods with a rule"));
        }
        Ok(Self { kueue, title, meta, blueprint, members })
    }

    fn members_of<'p>(&self, set: &str, pods: &'p [Judged]) -> Vec<&'p Judged> {
        let members = self.members.iter().map(|&at| &pods[at]);
        members.filter(|judged| is_in(&judged.pod, set, self.blueprint.sets.len())).collect()
    }

    /// Whether all its pods are in scope, and none is counted in some other way.
    fn check_whole(&self, kind: &dyn Suspendable, hidden: &[&str], pods: &[Judged]) -> Result<(), Problem> {
        let (title, namespace) = (&self.title, &self.meta.namespace);
        let members = self.members.iter().map(|&at| &pods[at]);
        let has_own = |pod: &Listed| pod.armed || !self.kueue.workloads.naming(namespace, "Pod", &pod.name).is_empty();
        if members.clone().any(|judged| has_own(&judged.pod)) {
            return Err(Code::WorkloadConflict.problem(
                format!("some pods of {title} have Workloads of their own, and would be counted twice"),
                format!("run {} first, or leave {} out", undo_in(namespace), kind.names().flag),
            ));
        }
        let left_out = members.filter(|judged| judged.is_left_out()).map(|judged| &*judged.pod.name);
        let missing: Vec<&str> = left_out.chain(hidden.iter().copied()).collect();
        if !missing.is_empty() {
            return Err(partly_out(title, &missing));
        }
        // Only a running pod tells a set's flavor, and a pod in no set would go uncounted.
        let sizes: Vec<usize> = self.blueprint.sets.iter().map(|set| self.members_of(&set.name, pods).len()).collect();
        if sizes.contains(&0) || sizes.iter().sum::<usize>() != self.members.len() {
            let message = format!("the running pods of {title} do not match its pod sets");
            return Err(Code::GroupIncomplete.problem(message, "import it when each of its pod sets has a running pod"));
        }
        Ok(())
    }

    /// What stands against the owner itself, as opposed to its pods.
    fn problems(&self, kind: &str, specs: &[PodSpec], pods: &[Judged]) -> Vec<Problem> {
        let (settings, title) = (&self.kueue.settings, &self.title);
        let mut problems = Vec::new();
        for refusal in
            pods[self.members[0]].queue().map(|queue| refusals(settings, self.meta, queue)).unwrap_or_default()
        {
            problems.push(refusal.code.problem(format!("{title}: {}", refusal.message), refusal.hint));
        }
        problems.extend(trust::read(&kind.to_lowercase(), self.meta).err());
        problems.extend(specs.iter().filter_map(|spec| unmatchable(settings, spec)));
        let is_ready = |set: &Replicas| {
            let ready = self.members_of(&set.name, pods).iter().filter(|judged| judged.pod.ready).count();
            ready as u32 + set.succeeded >= set.count
        };
        if settings.waits_for_pods() && !self.blueprint.sets.iter().all(is_ready) {
            problems.push(not_ready(title));
        }
        problems
    }

    /// Only the owner's own limit counts, and not one in its template.
    fn flag_time_limit(&self, pods: &mut [Judged]) {
        for &at in self.members {
            pods[at].verdict.problems.retain(|problem| problem.code != Code::TimeLimit);
        }
        if let Some(seconds) = keys::max_seconds(self.meta) {
            flag_all(self.members, pods, time_limit(&self.title, seconds));
        }
    }

    fn admission(&self, kind: &str, pods: &mut [Judged]) -> Result<Admission, Problem> {
        let Kueue { settings, priorities, gaps, .. } = self.kueue;
        let specs: Vec<PodSpec> = self.blueprint.sets.iter().map(|set| set.template.spec()).collect();
        let problems = self.problems(kind, &specs, pods);
        let verdict = &mut pods[self.members[0]].verdict;
        // The first pod set with a class gives the priority (`extractPriorityFromPodSets`).
        let deciding = specs.iter().find(|spec| !spec.priority_class_name.is_empty()).unwrap_or(&specs[0]);
        let priority = priorities.of(self.meta, deciding, settings, gaps, verdict);
        verdict.flag_each(problems);
        self.flag_time_limit(pods);
        spread(self.members, pods);
        pods[self.members[0]].verdict.pass()?;

        // The pods say what the template cannot: the defaults that they were given, and where they run.
        let (mut sets, mut place) = (Vec::new(), Placement::default());
        for Replicas { name, count, reclaimable, .. } in &self.blueprint.sets {
            let placements: Vec<&Placement> =
                self.members_of(name, pods).iter().filter_map(|judged| judged.placement.as_deref()).collect();
            let before = std::mem::replace(&mut place, common(&self.title, &placements)?);
            if !sets.is_empty() && before.queue != place.queue {
                return Err(two_queues(&self.title, [&*before.queue, &place.queue].into()));
            }
            let freed = if settings.has(Behaviour::ReclaimsPods).surely() { *reclaimable } else { 0 };
            sets.push(PodSet {
                name: name.clone(),
                count: *count,
                charged: count.saturating_sub(freed),
                lines: place.lines.clone(),
            });
        }
        Ok(Admission::new(Placement { priority, ..place }, sets))
    }

    /// Each pod is reported with the charge of its set.
    fn place_members(&self, admission: &Admission, pods: &mut [Judged]) {
        for set in &admission.sets {
            let placement = Arc::new(admission.placement(set));
            for &at in self.members {
                if is_in(&pods[at].pod, &set.name, admission.sets.len()) {
                    pods[at].placement = Some(placement.clone());
                }
            }
        }
    }
}

/// Kueue finds an owner's Workloads by its name alone, so one of an earlier owner of that name is a conflict too.
fn check_name_is_free(workloads: &Workloads, claim: &Claim, name: &str, admission: &Admission) -> Result<(), Problem> {
    let owner = claim.owner.reference;
    let is_resumable = |workload: &Workload| {
        workload.name == name && workload.is_resumable(Some(admission), workload.owned_by(&owner.uid))
    };
    let mut rivals = workloads
        .naming(claim.namespace, &owner.kind, &owner.name)
        .into_iter()
        .chain(workloads.named(claim.namespace, name));
    let Some(rival) = rivals.find(|workload| !is_resumable(workload)) else { return Ok(()) };
    let is_namesake = |other: &OwnerRef| {
        other.is(group_of(&owner.api_version), &owner.kind) && other.name == owner.name && other.uid != owner.uid
    };
    Err(in_the_way(rival, matches!(&rival.owners[..], [other] if is_namesake(other))))
}
