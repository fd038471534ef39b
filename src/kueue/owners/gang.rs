//! Rules for any pods that share one Workload, be they a group or an owner's.

use std::collections::{BTreeMap, BTreeSet};

use crate::k8s::resource::Resource;
use crate::kueue::Kueue;
use crate::kueue::check::refusals::already_managed;
use crate::kueue::install::behaviour::{Answer, Behaviour};
use crate::kueue::install::settings::Settings;
use crate::kueue::workload::conflict::{doomed, in_the_way, is_only_for};
use crate::kueue::workload::{Workload, Workloads};
use crate::text::some_of;
use crate::verdict::judged::Judged;
use crate::verdict::listed::Listed;
use crate::verdict::placement::{Placement, flavors};
use crate::verdict::problem::{Code, Problem};
use crate::verdict::unit::Admission;

pub fn partly_out(title: &str, missing: &[&str]) -> Problem {
    Code::GroupIncomplete.problem(
        format!("{title} is partly out of scope, or skipped: {}", some_of(missing, 3)),
        "widen the scope and the mapping to all its pods, or skip them all",
    )
}

/// The one placement of pods that share a set. Where they differ in size, each is charged as the largest.
pub fn common(title: &str, placements: &[&Placement]) -> Result<Placement, Problem> {
    let queues: BTreeSet<&str> = placements.iter().map(|placement| placement.queue.as_str()).collect();
    if queues.len() > 1 {
        return Err(two_queues(title, queues));
    }
    let mut lines = BTreeMap::new();
    for line in placements.iter().flat_map(|placement| &placement.lines) {
        let largest = lines.entry(&line.resource).or_insert_with(|| line.clone());
        largest.amount = largest.amount.max(line.amount);
        if largest.flavor != line.flavor {
            let used: BTreeSet<_> =
                placements.iter().filter_map(|p| flavors(&p.lines).get(line.resource.as_str()).copied()).collect();
            return Err(Code::NoMatchingFlavor.problem(
                format!(
                    "like pods of {title} run on different flavors ({}), but can be charged to only one",
                    some_of(used, 4)
                ),
                "give the queue a flavor that spans those nodes, or skip these pods with a rule",
            ));
        }
    }
    let first = placements.first().map(|&placement| placement.clone()).unwrap_or_default();
    Ok(Placement { lines: lines.into_values().collect(), ..first })
}

pub fn two_queues(title: &str, queues: BTreeSet<&str>) -> Problem {
    Code::QueueConflict.problem(
        format!("the pods of {title} go to different queues: {}", some_of(queues, 4)),
        "map them all to one queue",
    )
}

/// How many pod sets a Workload holds: `surely`, or `maybe`.
pub fn most_pod_sets(settings: &Settings, holds: fn(Answer) -> bool) -> usize {
    let limits = [(Behaviour::EighteenPodSets, 18), (Behaviour::TenPodSets, 10)];
    limits.into_iter().find(|&(limit, _)| holds(settings.has(limit))).map_or(8, |(_, most)| most)
}

pub fn unread(title: &str, Resource { kind, plural, .. }: &Resource) -> Problem {
    let hint = format!("grant the right to list {plural}; with -f, add the {kind}s to the files");
    Code::Unsupported.problem(format!("{title} could not be read"), hint)
}

/// For a group of which no member is armed, any Workload but one that an interrupted run of this same import left is a conflict.
pub fn check_name_is_free(
    workloads: &Workloads,
    namespace: &str,
    name: &str,
    members: &[&Listed],
    admission: &Admission,
) -> Result<(), Problem> {
    let is_resumable = |workload: &Workload| {
        let is_owned = workload.is_group && members.iter().any(|member| workload.owned_by(&member.uid));
        workload.name == name && workload.is_resumable(Some(admission), is_owned)
    };
    let of_members = members.iter().flat_map(|member| workloads.naming(namespace, "Pod", &member.name));
    let mut rivals = workloads.named(namespace, name).into_iter().chain(of_members);
    let Some(rival) = rivals.find(|workload| !is_resumable(workload)) else { return Ok(()) };
    let is_left_over = if rival.is_group {
        // Only members can run under a group's own Workload.
        rival.name == name && is_only_for(rival, |_| true)
    } else {
        is_only_for(rival, |name| members.iter().any(|member| &*member.name == name))
    };
    Err(in_the_way(rival, is_left_over))
}

/// The sound Workload that an import made for a group of which some member is armed. `has_record` is whether any has one.
pub fn imported_workload<'a>(
    workloads: &'a Workloads,
    namespace: &str,
    name: &str,
    title: &str,
    has_record: bool,
) -> Result<&'a Workload, Problem> {
    let why = match workloads.named(namespace, name) {
        Some(workload) if workload.run.is_some() && workload.sound() => return Ok(workload),
        Some(workload) if workload.run.is_none() && !has_record => return Err(already_managed()),
        Some(workload) => format!("its Workload {}", workload.doom().unwrap_or("is finished".into())),
        None => "it has no Workload".into(),
    };
    Err(doomed(title, namespace, &why, has_record))
}

/// Whether what the Workload charges for a role covers the pod.
pub fn fits(workload: &Workload, role: Option<&str>, judged: &Judged) -> bool {
    let charged = workload.placement(role);
    let merged = judged.placement.as_ref().and_then(|asked| common("", &[&charged, asked]).ok());
    workload.set(role).is_some() && merged == Some(charged)
}

/// Whether the Workload's topology assignments count as many pods as run where members are yet to join it.
pub fn is_assigned_enough<'a>(
    kueue: &Kueue,
    workload: &Workload,
    running: impl Iterator<Item = (&'a str, &'a Listed)>,
) -> bool {
    let mut domains = BTreeMap::<_, (u32, u32, bool)>::new();
    for (role, pod) in running {
        let assignment = workload.set(Some(role)).and_then(|set| set.assignment.as_deref());
        let Some((assignment, node)) = assignment.zip(kueue.nodes.get(&*pod.node)) else { continue };
        let domain = Vec::from_iter(assignment.levels.iter().filter_map(|level| node.labels.get(level).cloned()));
        let room = assignment.count_in(&domain);
        let (_, pods, is_joined) = domains.entry((role, domain)).or_insert((room, 0, false));
        *pods += 1;
        *is_joined |= !pod.armed;
    }
    domains.into_values().all(|(room, pods, is_joined)| !is_joined || pods <= room)
}
