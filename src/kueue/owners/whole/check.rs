//! Makes one unit of an owner and its pods. The owner says how many pods there are, and the pods what each costs.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::obstacles;
use crate::k8s::blueprint::{Blueprint, Life, Replicas};
use crate::k8s::object::{Meta, OwnerRef};
use crate::k8s::owner::Owner;
use crate::k8s::pod::{Pod, PodSpec, PodStatus};
use crate::k8s::resource::group_of;
use crate::kueue::charge::place;
use crate::kueue::check::refusals::{not_ready, refusals, time_limit};
use crate::kueue::install::behaviour::Behaviour;
use crate::kueue::owners::adapter::Claim;
use crate::kueue::owners::gang::{common, partly_out, two_queues, unread};
use crate::kueue::owners::kinds::Suspendable;
use crate::kueue::topology::taints;
use crate::kueue::workload::conflict::in_the_way;
use crate::kueue::workload::{Workload, Workloads};
use crate::kueue::{Kueue, keys};
use crate::verdict::Verdict;
use crate::verdict::judged::{Judged, flag_all, spread};
use crate::verdict::layout::Layout;
use crate::verdict::listed::{Gang, Listed};
use crate::verdict::placement::{Placement, Priority, spots};
use crate::verdict::problem::{Code, Problem};
use crate::verdict::totals::undo_in;
use crate::verdict::trust;
use crate::verdict::unit::{Admission, PodSet, Unit, Whole};

/// An owner that runs, and that could be read.
struct Running<'a> {
    kueue: &'a Kueue,
    kind: &'static dyn Suspendable,
    title: String,
    meta: &'a Meta,
    blueprint: &'a Blueprint,
    /// Its pods in scope that are not being deleted, by their positions. Never empty.
    members: &'a [usize],
    /// The same, for each of its sets in turn.
    by_set: Vec<Vec<usize>>,
}

pub fn gather(
    kueue: &Kueue,
    kind: &'static dyn Suspendable,
    claim: &Claim,
    workload_name: &str,
    pods: &mut [Judged],
) -> Option<Unit> {
    let reference = claim.owner.reference;
    let mut members: Vec<usize> =
        claim.members.iter().map(|&(at, _)| at).filter(|&at| !pods[at].verdict.has(Code::Terminating)).collect();
    members.sort_unstable();
    if members.iter().all(|&at| pods[at].is_left_out() || pods[at].pod.armed) {
        return None;
    }
    let planned = Running::of(kueue, kind, claim, &members).and_then(|owner| {
        owner.check_whole(&claim.hidden, pods)?;
        owner.check_sizes()?;
        let admission = owner.admission(pods)?;
        check_name_is_free(&kueue.workloads, claim, workload_name, &admission)?;
        owner.place_members(&admission, pods);
        Ok((keys::queue(owner.meta).is_none(), admission))
    });
    let (adds_queue_label, admission) = planned.map_err(|problem| flag_all(&members, pods, problem)).ok()?;
    let whole = Whole {
        gang: Gang::of(reference),
        arms_owner: true,
        uids: vec![reference.uid.clone()],
        by_label: false,
        formed: None,
    };
    Some(Unit { adds_queue_label, ..Unit::new(&members, pods, Some(whole), Arc::new(admission)) })
}

impl<'a> Running<'a> {
    fn of(
        kueue: &'a Kueue,
        kind: &'static dyn Suspendable,
        claim: &Claim<'a>,
        members: &'a [usize],
    ) -> Result<Self, Problem> {
        let title = claim.owner.reference.title(claim.namespace);
        let Some(Owner { metadata: meta, blueprint: Some(blueprint), .. }) = claim.owner.object else {
            return Err(unread(&title, &kind.resource()));
        };
        let wants_none = blueprint.obstacle.is_none() && blueprint.sets.iter().all(|set| set.count == 0);
        if blueprint.life != Life::Running || wants_none {
            return Err(Code::Terminating
                .problem(format!("{title} is suspended, has ended or is being deleted"), "nothing to do"));
        }
        obstacles::unsupported(&kueue.settings, &title, blueprint).map_or(Ok(()), Err)?;
        let members_of = |set: &Replicas| {
            let is_in =
                |&&(at, name): &&(usize, Option<&str>)| name == Some(&set.name) && members.binary_search(&at).is_ok();
            claim.members.iter().filter(is_in).map(|&(at, _)| at).collect()
        };
        Ok(Self {
            kueue,
            kind,
            title,
            meta,
            blueprint,
            members,
            by_set: blueprint.sets.iter().map(members_of).collect(),
        })
    }

    fn sets(&self) -> impl Iterator<Item = (&Replicas, &Vec<usize>)> {
        self.blueprint.sets.iter().zip(&self.by_set)
    }

    /// Whether all its pods are in scope, and none is counted in some other way.
    fn check_whole(&self, hidden: &[&str], pods: &[Judged]) -> Result<(), Problem> {
        let (title, namespace) = (&self.title, &self.meta.namespace);
        let members = self.members.iter().map(|&at| &pods[at]);
        let has_own = |pod: &Listed| pod.armed || !self.kueue.workloads.naming(namespace, "Pod", &pod.name).is_empty();
        if members.clone().any(|judged| has_own(&judged.pod)) {
            return Err(Code::WorkloadConflict.problem(
                format!("some pods of {title} have Workloads of their own, and would be counted twice"),
                format!("run {} first, or leave {} out", undo_in(namespace), self.kind.flag()),
            ));
        }
        let left_out = members.filter(|judged| judged.is_left_out()).map(|judged| &*judged.pod.name);
        let missing: Vec<&str> = left_out.chain(hidden.iter().copied()).collect();
        if missing.is_empty() { Ok(()) } else { Err(partly_out(title, &missing)) }
    }

    /// A pod in no set would go uncounted, and so would one too many. A Job sheds those by itself.
    fn check_sizes(&self) -> Result<(), Problem> {
        let has_room = |(set, members): (&Replicas, &Vec<usize>)| members.len() <= set.count as usize;
        let placed: usize = self.by_set.iter().map(Vec::len).sum();
        if placed == self.members.len() && (self.kind.is_of_first_release() || self.sets().all(has_room)) {
            return Ok(());
        }
        Err(Code::GroupIncomplete.problem(
            format!("{} runs pods that its spec does not ask for, which its Workload would not count", self.title),
            "import it once it has finished scaling or restarting; if they stay, import its pods one by one",
        ))
    }

    fn is_ready(&self, pods: &[Judged]) -> bool {
        let has_all = |(set, members): (&Replicas, &Vec<usize>)| {
            members.iter().filter(|&&at| pods[at].pod.ready).count() as u32 + set.succeeded >= set.count
        };
        self.blueprint.is_ready.unwrap_or_else(|| self.sets().all(has_all))
    }

    fn problems(&self, pods: &[Judged]) -> Vec<Problem> {
        let (settings, title) = (&self.kueue.settings, &self.title);
        let mut problems = Vec::new();
        for refusal in
            pods[self.members[0]].queue().map(|queue| refusals(settings, self.meta, queue)).unwrap_or_default()
        {
            problems.push(refusal.code.problem(format!("{title}: {}", refusal.message), refusal.hint));
        }
        problems.extend(trust::read(&self.kind.resource().kind.to_lowercase(), self.meta).err());
        problems.extend(obstacles::mismatches(settings, self.kind, title, self.blueprint));
        problems.extend(obstacles::integration_off(settings, self.kind));
        if settings.waits_for_pods() && !self.is_ready(pods) {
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

    /// Unless the owner names a class itself, the first pod set with one gives the priority (`ExtractPriority`).
    fn priority(&self, verdict: &mut Verdict) -> Option<Priority> {
        let Kueue { settings, priorities, gaps, .. } = self.kueue;
        let named = self.blueprint.priority_class.clone();
        let own = named.map(|priority_class_name| PodSpec { priority_class_name, ..PodSpec::default() });
        let mut specs = own.into_iter().chain(self.blueprint.sets.iter().map(|set| set.template.spec::<PodSpec>()));
        let deciding = specs.find(|spec| !spec.priority_class_name.is_empty()).unwrap_or_default();
        priorities.of(self.meta, &deciding, settings, gaps, verdict)
    }

    /// A set whose pods are yet to come is charged by its template, if that leaves them only one flavor to run on.
    fn place_template(&self, set: &Replicas, first: &Judged) -> Result<Placement, Problem> {
        let metadata = Meta { namespace: self.meta.namespace.clone(), ..Meta::default() };
        let pod = Pod { metadata, spec: set.template.spec(), status: PodStatus::default() };
        let mut verdict = Verdict::allowing(first.verdict.allowed);
        let placement = place(self.kueue, &pod, first.queue().unwrap_or_default(), &mut verdict);
        if verdict.has(Code::NoMatchingFlavor) {
            return Err(Code::GroupIncomplete.problem(
                format!(
                    "no pod of {} runs for its set {}, and its template does not tell their flavor",
                    self.title, set.name
                ),
                "import it when that set has a running pod",
            ));
        }
        verdict.pass().map(|()| placement)
    }

    fn admission(&self, pods: &mut [Judged]) -> Result<Admission, Problem> {
        let problems = self.problems(pods);
        let priority = self.priority(&mut pods[self.members[0]].verdict);
        for problem in problems {
            flag_all(self.members, pods, problem);
        }
        self.flag_time_limit(pods);
        for (set, members) in self.sets() {
            let PodSpec { tolerations, .. } = set.template.spec();
            members.iter().for_each(|&at| taints::screen(self.kueue, &mut pods[at], &tolerations));
        }
        spread(self.members, pods);
        let first = &pods[self.members[0]];
        first.verdict.pass()?;
        let queues: BTreeSet<&str> = self.members.iter().filter_map(|&at| pods[at].queue()).collect();
        if queues.len() > 1 {
            return Err(two_queues(&self.title, queues));
        }

        // The pods say what the template cannot: the defaults that they were given, and where they run.
        let (reclaims, mut sets) = (self.kueue.settings.has(Behaviour::ReclaimsPods).surely(), Vec::new());
        for (set, members) in self.sets() {
            let charged = set.count.saturating_sub(if reclaims { set.reclaimable } else { 0 });
            let running: Vec<&Placement> = members.iter().filter_map(|&at| pods[at].placement.as_deref()).collect();
            let is_awaited = running.is_empty() && charged > 0;
            let place = if is_awaited { self.place_template(set, first)? } else { common(&self.title, &running)? };
            let layout = Layout::of(spots(&running), set.count, |_| None);
            sets.push(PodSet { name: set.name.clone(), count: set.count, charged, lines: place.lines, layout });
        }
        Ok(Admission::new(Placement { priority, ..first.placement.as_deref().cloned().unwrap_or_default() }, sets))
    }

    /// Each pod is reported with the charge of its set.
    fn place_members(&self, admission: &Admission, pods: &mut [Judged]) {
        for (set, members) in admission.sets.iter().zip(&self.by_set) {
            let placement = Arc::new(admission.placement(set));
            for &at in members {
                pods[at].charge_as(&placement);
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
