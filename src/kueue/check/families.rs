//! What their owners mean for pods: counted already, to be imported whole, or imported one by one with a warning.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::handover::kinds as makers;
use crate::k8s::object::OwnerRef;
use crate::k8s::owner::{Link, Owners, is_built_in};
use crate::kueue::install::behaviour::Behaviour;
use crate::kueue::ledger::Ledger;
use crate::kueue::owners::adapter::Claim;
use crate::kueue::owners::kinds;
use crate::kueue::owners::serving::kinds as serving;
use crate::kueue::preemption::importing::safe_queues;
use crate::kueue::workload::conflict::doomed;
use crate::kueue::{Kueue, keys};
use crate::verdict::judged::{Judged, flag_all};
use crate::verdict::listed::Gang;
use crate::verdict::problem::{Code, Problem};
use crate::verdict::record::has_record;
use crate::verdict::sighting::Sighting;
use crate::verdict::totals::{replacements_escape, undo_and_import, undo_in};
use crate::verdict::trust;

/// The positions of the pods that have one controller, by its namespace and reference.
pub type Families = BTreeMap<(Arc<str>, Arc<OwnerRef>), Vec<usize>>;

pub fn by_controller(pods: &[Judged]) -> Families {
    let mut families = Families::new();
    for (at, Judged { pod, .. }) in pods.iter().enumerate() {
        if let Some(controller) = &pod.controller {
            families.entry((pod.namespace.clone(), controller.clone())).or_default().push(at);
        }
    }
    families
}

/// The names of the running pods that are out of scope, by the UID of each owner above them.
fn hidden<'a>(others: &'a [Sighting], owners: &'a Owners) -> HashMap<&'a str, Vec<&'a str>> {
    let mut hidden = HashMap::<_, Vec<&str>>::new();
    for seen in others.iter().filter(|seen| !seen.selected && !seen.finished() && !seen.terminating) {
        for link in seen.pod.chain(owners).into_iter().filter(|_| seen.pod.group.is_none()) {
            hidden.entry(&*link.reference.uid).or_default().push(&seen.pod.name);
        }
    }
    hidden
}

/// Flags what each family's owners mean for it, and returns the owners that are to be imported whole.
pub fn settle<'a>(
    kueue: &Kueue,
    families: &'a Families,
    pods: &mut [Judged],
    others: &'a [Sighting],
    owners: &'a Owners,
) -> Vec<Claim<'a>> {
    let (ledger, hidden) = (kueue.ledger(), hidden(others, owners));
    let (mut claims, mut split) = (BTreeMap::new(), BTreeMap::<_, Vec<usize>>::new());
    for ((namespace, controller), members) in families {
        let chain = owners.chain(namespace, controller);
        if settle_adopted(namespace, &chain, members, pods) || settle_queued(ledger, namespace, &chain, members, pods) {
            continue;
        }
        let has_groups = members.iter().any(|&at| pods[at].pod.group.is_some());
        let lifted = chain.iter().copied().find(|link| kueue.lifted.has(&link.reference.uid));
        if let Some(owner) = lifted.or_else(|| wanted(ledger, &chain, has_groups)) {
            let claim = claims.entry((namespace, owner.reference)).or_insert_with(|| Claim {
                namespace,
                owner,
                members: Vec::new(),
                hidden: hidden.get(&*owner.reference.uid).cloned().unwrap_or_default(),
            });
            claim.members.extend(members.iter().map(|&at| (at, pods[at].pod.set_in(&owner, &chain))));
            take_with(owner.reference, members, pods);
            continue;
        }
        let waiting: Vec<usize> = members.iter().copied().filter(|&at| !pods[at].pod.armed).collect();
        // A move takes work in the units that it is in, and says for itself where the next pods go.
        if kueue.lifted.has(&pods[members[0]].pod.uid) {
            owner_queued(ledger, namespace, &chain, None).into_iter().for_each(|it| flag_all(&waiting, pods, it));
            continue;
        }
        for problem in warnings(kueue, namespace, &chain) {
            flag_all(&waiting, pods, problem);
        }
        if let Some(link) = chain.iter().rev().find(|link| may_be_gang(link.reference)) {
            let apart = waiting.into_iter().filter(|&at| pods[at].pod.group.is_none());
            let flag = whole_flag(&chain);
            split.entry((namespace, link.reference, flag)).or_default().extend(apart);
        }
    }
    let safe = LazyCell::new(|| safe_queues(kueue));
    for ((namespace, owner, flag), members) in split.into_iter().filter(|(_, members)| members.len() > 1) {
        let queue = |&at: &usize| pods[at].placement.as_ref()?.cluster_queue.as_deref();
        let is_safe = || members.iter().filter_map(queue).all(|queue| safe.contains(queue));
        let problem = splits_gang(namespace, owner, flag, is_safe);
        flag_all(&members, pods, problem);
    }
    claims.into_values().collect()
}

/// The owner that the user has asked to import whole. `has_groups` is whether some of these pods of it name a group.
fn wanted<'a>(ledger: Ledger, chain: &[Link<'a>], has_groups: bool) -> Option<Link<'a>> {
    let options = &ledger.settings.options;
    let served =
        serving::on_top(chain).filter(|(kind, top)| options.whole.contains(&kind.word()) && !ledger.is_queued(top));
    served.map(|(_, top)| top).or(kinds::wanted(chain, options).filter(|_| !has_groups))
}

/// The flag that would import one of these owners whole.
fn whole_flag(chain: &[Link]) -> Option<String> {
    let served = || serving::on_top(chain).map(|(kind, _)| format!("--whole {}", kind.word()));
    kinds::adoptable(chain).map(|(kind, _)| kind.flag()).or_else(served)
}

/// Leaves the pods of an owner that was imported as groups to be judged as groups. Says whether they are such.
fn settle_adopted(namespace: &str, chain: &[Link], members: &[usize], pods: &mut [Judged]) -> bool {
    let Some(top) = chain.last().filter(|top| serving::is_adopted(top)) else { return false };
    take_with(top.reference, members, pods);
    let strays: Vec<usize> = members.iter().copied().filter(|&at| pods[at].pod.group.is_none()).collect();
    let message = format!("{} is imported whole, but the pod is in none of its groups", top.reference.title(namespace));
    flag_all(&strays, pods, Code::WorkloadConflict.problem(message, undo_and_import(namespace)));
    true
}

fn take_with(owner: &OwnerRef, members: &[usize], pods: &mut [Judged]) {
    let gang = Gang::of(owner);
    for &at in members {
        pods[at].taken_with = Some(gang.clone());
    }
}

/// Whether the owner's pods may need each other, unlike the replicas of a Deployment.
fn may_be_gang(owner: &OwnerRef) -> bool {
    kinds::of(owner).is_some() || !is_built_in(&owner.api_version)
}

/// `is_safe` is whether nothing can preempt in the pods' queues.
fn splits_gang(namespace: &str, owner: &OwnerRef, flag: Option<String>, is_safe: impl Fn() -> bool) -> Problem {
    let apart = format!("the pods of {} get a Workload each", owner.title(namespace));
    let preemptible = format!("{apart}, so Kueue can preempt them one by one");
    match flag {
        Some(flag) => Code::SplitsGang.problem(preemptible, format!("pass {flag} to import it whole")),
        None if is_safe() => Code::SplitsGang.problem(
            format!("{apart}; nothing preempts in their queue now, but anything that does later takes them one by one"),
            "keep preemption off in that queue and its cohort, and pass --allow SplitsGang",
        ),
        None => Code::SplitsGang
            .problem(preemptible, "put them in a queue without preemption, and then pass --allow SplitsGang"),
    }
}

/// Settles the pods of an owner that has a Workload, so that nothing is counted twice. Says whether it did.
fn settle_queued(ledger: Ledger, namespace: &str, chain: &[Link], members: &[usize], pods: &mut [Judged]) -> bool {
    let Some((link, workload)) = ledger.queued_owner(namespace, chain) else { return false };
    if workload.run.is_some() && serving::of(link.reference).is_some() {
        return false;
    }
    let title = link.reference.title(namespace);
    let imported = link.object.filter(|_| workload.run.is_some());
    let is_armed = imported.is_some_and(|owner| ledger.is_queued(&link) && has_record(&owner.metadata));
    let problem = match (kinds::of(link.reference), workload.doom()) {
        _ if imported.is_none() => {
            Code::AlreadyManaged.problem(format!("Kueue already has a Workload for {title}"), "nothing to do")
        }
        (_, Some(why)) if is_armed => doomed(&title, namespace, &format!("its Workload {why}"), true),
        (_, None) if is_armed => {
            take_with(link.reference, members, pods);
            for &at in members {
                let placement = workload.placement(pods[at].pod.set_in(&link, chain));
                pods[at].already_imported(placement);
            }
            return true;
        }
        (Some(_), _) if kinds::wanted(chain, &ledger.settings.options).is_some() => return false,
        (Some(kind), _) => Code::WorkloadConflict.problem(
            format!("an import of {title} was interrupted, and left its Workload"),
            format!("finish it by passing {}, or run {}", kind.flag(), undo_in(namespace)),
        ),
        (None, _) => trust::from_newer_release(&format!(
            "an import made a Workload for {title}, a kind that this release does not import"
        )),
    };
    flag_all(members, pods, problem);
    true
}

/// What the user has to know about pods that go in one by one, without their owner.
fn warnings(kueue: &Kueue, namespace: &str, chain: &[Link]) -> Vec<Problem> {
    let (settings, ledger) = (&kueue.settings, kueue.ledger());
    let Some(top) = chain.last() else { return Vec::new() };
    let flag = kinds::adoptable(chain).map(|(kind, _)| kind.flag());
    if let Some(problem) = owner_queued(ledger, namespace, chain, flag.as_deref()) {
        return vec![problem];
    }
    let mut problems = Vec::new();
    let has_default =
        kueue.queues.local(namespace, "default").is_some() && settings.has(Behaviour::DefaultLocalQueue).maybe();
    let template_has_queue =
        |link: &Link| link.object.is_some_and(|owner| keys::queue(&owner.spec.template.metadata).is_some());
    let can_hand_over = flag.is_none() && makers::on_top(chain).is_some_and(|(kind, _)| kind.queued_by().is_some());
    let are_queued =
        has_default || settings.config.manage_jobs_without_queue_name || chain.iter().any(template_has_queue);
    if !(are_queued || (can_hand_over && settings.options.hand_over)) {
        let hint = match can_hand_over {
            true => Some("pass --hand-over, which queues them and restarts nothing".into()),
            false => {
                whole_flag(chain).map(|flag| format!("pass {flag}, which keeps its later pods under the same quota"))
            }
        };
        problems.push(replacements_escape(namespace, top.reference, hint));
    }
    let is_serving = top.reference.is("apps", "Deployment") || top.reference.is("apps", "StatefulSet");
    if has_default && is_serving && !ledger.is_queued(top) {
        let title = top.reference.title(namespace);
        problems.push(Code::DefaultQueueBlocksEdits.problem(
            format!(
                "while there is a LocalQueue named default, Kueue's webhook refuses every edit of the running {title}"
            ),
            "give that LocalQueue another name",
        ));
    }
    problems
}

/// An owner that Kueue will take up by itself. `flag` is the one that would import it whole.
fn owner_queued(ledger: Ledger, namespace: &str, chain: &[Link], flag: Option<&str>) -> Option<Problem> {
    if let Some(link) = ledger.suspendable(namespace, chain) {
        let hint = match flag {
            Some(flag) => format!("pass {flag} to adopt it whole"),
            None if ledger.is_queued(&link) => {
                format!("remove its label or annotation {} before Kueue sees it, or let it finish first", keys::QUEUE)
            }
            None => "let it finish before turning manageJobsWithoutQueueName on".into(),
        };
        let title = link.reference.title(namespace);
        return Some(
            Code::OwnerQueued
                .problem(format!("{title} has no Workload, so Kueue would suspend it, which deletes its pods"), hint),
        );
    }
    let top = chain.last().filter(|top| top.reference.is("apps", "StatefulSet") && ledger.is_queued(top))?;
    Some(Code::OwnerQueued.problem(
        format!(
            "{} names a queue, so Kueue would make a Workload for it and count its pods twice",
            top.reference.title(namespace)
        ),
        format!(
            "remove its label {}, and leave its pod template alone, since a change there restarts its pods",
            keys::QUEUE
        ),
    ))
}
