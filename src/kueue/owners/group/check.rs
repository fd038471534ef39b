//! Makes one unit of a pod group: a new one, or the rest of one that is half imported.

use std::collections::HashMap;
use std::sync::Arc;

use super::members::{Group, role_of};
use crate::k8s::names;
use crate::k8s::pod::Phase;
use crate::kueue::charge::place;
use crate::kueue::install::behaviour::{Answer, Behaviour};
use crate::kueue::install::settings::Settings;
use crate::kueue::owners::gang::{
    check_name_is_free, common, fits, imported_workload, is_assigned_enough, most_pod_sets,
};
use crate::kueue::workload::Workload;
use crate::kueue::{Kueue, keys};
use crate::verdict::Verdict;
use crate::verdict::judged::{Judged, flag_all, spread};
use crate::verdict::layout::Layout;
use crate::verdict::placement::{Placement, Priority, PriorityClass, spots};
use crate::verdict::problem::{Code, Problem};
use crate::verdict::totals::undo_and_import;
use crate::verdict::unit::{Admission, PodSet, Unit};

pub fn gather(kueue: &Kueue, group: &Group, pods: &mut [Judged]) -> Option<Unit> {
    if group.in_scope.iter().all(|&at| pods[at].is_left_out() || pods[at].verdict.has(Code::AlreadyManaged)) {
        return None;
    }
    let gathered = if group.members.iter().any(|member| member.pod.armed) {
        let has_record = group.members.iter().any(|member| member.pod.has_record);
        imported_workload(&kueue.workloads, &group.namespace, &group.gang.name, &group.title, has_record)
            .map(|workload| join(kueue, workload, group, pods))
    } else {
        begin(kueue, group, pods).map(Some)
    };
    gathered.unwrap_or_else(|problem| {
        flag_all(&group.in_scope, pods, problem);
        None
    })
}

/// A group of which no member is armed.
fn begin(kueue: &Kueue, group: &Group, pods: &mut [Judged]) -> Result<Unit, Problem> {
    let settings = &kueue.settings;
    group.check_whole(pods)?;
    spread(&group.in_scope, pods);
    pods[group.in_scope[0]].verdict.pass()?;
    check_roles(settings, group)?;
    let admission = admission(kueue, group, pods)?;
    place_members(&admission, group, pods);
    let members: Vec<_> = group.members.iter().map(|member| &member.pod).collect();
    check_name_is_free(&kueue.workloads, &group.namespace, &group.gang.name, &members, &admission)?;

    if group.members.iter().any(|member| member.phase == Phase::Succeeded) && settings.waits_for_pods() {
        flag_all(&group.in_scope, pods, finished_members(settings, &group.title));
    }
    // The API server holds a Workload to its limit, so trying costs nothing.
    if admission.sets.len() > most_pod_sets(settings, Answer::surely) {
        let caveat = "a group has more roles than some releases of Kueue take: 8 before 0.18, and 10 before 0.19";
        pods[group.in_scope[0]].verdict.caveats.push(caveat);
    }
    Ok(group.unit(&group.in_scope, pods, admission))
}

/// Kueue takes a group to be ready only while every member is Ready, which one that has succeeded never is again.
fn finished_members(settings: &Settings, title: &str) -> Problem {
    let message = format!(
        "a member of {title} has succeeded, so waitForPodsReady would evict the rest after its recoveryTimeout"
    );
    match settings.config_known() {
        true => Code::NotReady.waivable(message, "turn waitForPodsReady off, let the group finish"),
        false => Code::FinishedMembers
            .problem(message, "pass --kueue-config to find out whether that is on; from Kueue 0.19 it is by default"),
    }
}

fn check_roles(settings: &Settings, group: &Group) -> Result<(), Problem> {
    let unsupported =
        |why: &str| Err(Code::Unsupported.problem(format!("{} {why}", group.title), "skip its pods with a rule"));
    let (roles, most) = (group.roles(), most_pod_sets(settings, Answer::maybe));
    if roles.len() > most {
        return unsupported(&format!("has {} roles, and a Workload holds at most {most}", roles.len()));
    }
    if !names::is_subdomain(&group.gang.name) || roles.keys().any(|role| names::namespace(role).is_err()) {
        return unsupported("has a name or a role that a Workload cannot have");
    }
    Ok(())
}

fn admission(kueue: &Kueue, group: &Group, pods: &[Judged]) -> Result<Admission, Problem> {
    let first = &pods[group.in_scope[0]];
    let placed: HashMap<&str, &Placement> =
        group.in_scope.iter().filter_map(|&at| Some((&*pods[at].pod.name, pods[at].placement.as_deref()?))).collect();
    let (mut sets, mut places) = (Vec::new(), Vec::new());
    for (role, members) in group.roles() {
        let running: Vec<&Placement> =
            members.iter().filter_map(|member| placed.get(&*member.pod.name).copied()).collect();
        let membership = members[0].membership.as_deref();
        let placement = match membership.and_then(|place| place.succeeded.as_ref()) {
            // A role whose members have all succeeded still needs flavors.
            Some(succeeded) if running.is_empty() => {
                let mut verdict = Verdict::allowing(first.verdict.allowed);
                let placement = place(kueue, succeeded, first.queue().unwrap_or_default(), &mut verdict);
                verdict.pass().map(|()| placement)?
            }
            _ => common(&group.title, &running)?,
        };
        // A serving group's members are replaced when they end, so their quota is kept.
        let frees =
            kueue.settings.has(Behaviour::ReclaimsPods).surely() && !membership.is_some_and(|place| place.serving);
        let charged = members.iter().filter(|member| !(frees && member.finished())).count() as u32;
        let count = members.len() as u32;
        let layout = Layout::of(spots(&running), count, |wish| wish.rank);
        sets.push(PodSet { name: role.into(), count, charged, lines: placement.lines.clone(), layout });
        places.push(placement);
    }
    let priority = one_priority(&places, placed.into_values()).ok_or_else(|| group.disagree(keys::PRIORITY_CLASS))?;
    Ok(Admission::new(Placement { priority, ..places.into_iter().next().unwrap_or_default() }, sets))
}

/// One priority serves the group: its label's, or else that of the first role with a class. `None` if the labels disagree.
fn one_priority<'a>(roles: &[Placement], members: impl Iterator<Item = &'a Placement>) -> Option<Option<Priority>> {
    let of_roles: Vec<&Priority> = roles.iter().filter_map(|role| role.priority.as_ref()).collect();
    let is_labelled = of_roles.iter().any(|priority| matches!(priority.class, PriorityClass::Workload(_)));
    let differs = |priority: &Priority| priority != of_roles[0];
    if is_labelled
        && (of_roles.iter().copied().any(differs) || members.filter_map(|m| m.priority.as_ref()).any(differs))
    {
        return None;
    }
    let with_class = of_roles.iter().find(|priority| priority.class != PriorityClass::None);
    Some(with_class.or(of_roles.first()).copied().cloned())
}

/// Each pod is reported with the charge of its role.
fn place_members(admission: &Admission, group: &Group, pods: &mut [Judged]) {
    let of_role: HashMap<&str, Arc<Placement>> =
        admission.sets.iter().map(|set| (&*set.name, Arc::new(admission.placement(set)))).collect();
    let roles: HashMap<&str, &str> = group.counted().map(|member| (&*member.pod.name, role_of(member))).collect();
    for &at in &group.in_scope {
        match roles.get(&*pods[at].pod.name).and_then(|role| of_role.get(role)) {
            Some(placement) => pods[at].charge_as(placement),
            None => pods[at].placement = None,
        }
    }
}

/// Members that are not armed were cut off by a crash, or have joined since. They go in only where the Workload has room.
fn join(kueue: &Kueue, workload: &Workload, group: &Group, pods: &mut [Judged]) -> Option<Unit> {
    let roles: HashMap<&str, &str> = group.members.iter().map(|member| (&*member.pod.name, role_of(member))).collect();
    let role = |judged: &Judged| roles.get(&*judged.pod.name).copied();
    let (armed, waiting): (Vec<usize>, Vec<usize>) = group.in_scope.iter().partition(|&&at| pods[at].pod.armed);
    for at in armed {
        let placement = workload.placement(role(&pods[at]));
        pods[at].already_imported(placement);
    }
    spread(&waiting, pods);
    if waiting.is_empty() || waiting.iter().any(|&at| !pods[at].importable()) {
        return None;
    }
    let running = group.members.iter().filter(|member| !member.finished() && !member.terminating);
    if has_room(workload, group)
        && running.clone().filter(|member| !member.pod.armed).count() == waiting.len()
        && is_assigned_enough(kueue, workload, running.map(|member| (role_of(member), &member.pod)))
        && waiting.iter().all(|&at| fits(workload, role(&pods[at]), &pods[at]))
    {
        return Some(Unit { joins: true, ..group.unit(&waiting, pods, workload.admission()) });
    }
    let problem = Code::WorkloadConflict.problem(
        format!(
            "{} is imported, but its newer members are out of scope, too many, or do not fit its queue and charge",
            group.title
        ),
        format!("Kueue deletes surplus members, so at once, {}", undo_and_import(&group.namespace)),
    );
    flag_all(&waiting, pods, problem);
    None
}

fn has_room(workload: &Workload, group: &Group) -> bool {
    let roles = group.roles();
    workload.sets.iter().all(|set| roles.get(&*set.name).map_or(0, Vec::len) <= set.count as usize)
        && group.members.iter().all(|member| member.max_seconds == workload.max_seconds)
}
