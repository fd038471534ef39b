//! Finds what imports have left in Kueue, and what of that has to stay.

use std::collections::BTreeMap;

use super::undo::{Freeing, Reach, Undo};
use crate::k8s::blueprint::Life;
use crate::k8s::object::{Meta, OwnerRef};
use crate::k8s::owner::{Link, Owner, Owners};
use crate::k8s::resource::{Key, Resource};
use crate::kueue::owners::adapter::{Adapter, Work};
use crate::kueue::owners::arming::{Arming, cannot_leave, names_own_queue};
use crate::kueue::owners::serving::kinds as serving;
use crate::kueue::owners::{ADAPTERS, kinds};
use crate::kueue::workload::Workload;
use crate::kueue::{Kueue, keys, next_pods};
use crate::scheduler::protocol::Protocol;
use crate::scheduler::writer::{Found, Imported};
use crate::verdict::marks::OF_FORMED_GROUP;
use crate::verdict::problem::{Code, Problem};
use crate::verdict::record::{Record, has_record};
use crate::verdict::sighting::Sighting;
use crate::verdict::target::Target;
use crate::verdict::trust;

/// What one Workload was made for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MadeFor {
    /// Work of the kind that has this position among the adapters.
    Known(usize, Work),
    /// Work that a newer release imported, by its Workload's name.
    Unknown(String),
}

/// All that is left of one import of one unit.
#[derive(Default)]
pub struct Remains<'a> {
    pub workload: Option<&'a Workload>,
    /// Absent unless it is what was armed, and still has our record or mark or, in a release, names a queue.
    pub owner: Option<&'a Owner>,
    /// Positions among the sightings.
    pub pods: Vec<usize>,
    /// The UID of an owner whose hand-over has to be taken back first.
    pub follows: Option<&'a str>,
    pub frees: Option<Freeing>,
}

/// By namespace, and what each is for.
pub type Units<'a> = BTreeMap<(&'a str, MadeFor), Remains<'a>>;

/// `None` for a fence, which has no owner.
pub fn made_for(workload: &Workload) -> Option<MadeFor> {
    let known = ADAPTERS
        .iter()
        .enumerate()
        .find_map(|(kind, adapter)| Some(MadeFor::Known(kind, adapter.recognise(workload)?)));
    known.or_else(|| (!workload.owners.is_empty()).then(|| MadeFor::Unknown(workload.name.clone())))
}

/// The units that a pod may have been imported in: those that arm its owner, or else those that arm the pod.
fn candidates(seen: &Sighting, chain: &[Link], arms_owner: bool) -> Vec<MadeFor> {
    let mut found = Vec::new();
    for (kind, adapter) in
        ADAPTERS.iter().enumerate().filter(|(_, adapter)| adapter.arming().is_of_owner() == arms_owner)
    {
        found.extend(adapter.candidates(seen, chain).into_iter().map(|work| MadeFor::Known(kind, work)));
    }
    found
}

/// The units in which the pod itself may have been armed, the likeliest first. How Kueue reads it may have changed since.
fn own_candidates(seen: &Sighting) -> Vec<MadeFor> {
    let mut found = candidates(seen, &[], false);
    found.extend(seen.group_names().cloned().map(MadeFor::Unknown));
    found
}

/// The unit that the pod would be armed in today: the group that it names, or itself.
fn present_unit(seen: &Sighting) -> Option<MadeFor> {
    let work = match &seen.pod.group {
        Some(group) => Work::new(&group.name, ""),
        None => Work::new(&seen.pod.name, &seen.pod.uid),
    };
    candidates(seen, &[], false).into_iter().find(|unit| matches!(unit, MadeFor::Known(_, own) if *own == work))
}

/// The unit in which Kueue has queued the pod by itself, and its Workload, if that is in this queue.
fn native_unit<'a>(
    kueue: &'a Kueue,
    seen: &Sighting,
    chain: &[Link],
    queue: &str,
) -> Option<(MadeFor, Option<&'a Workload>)> {
    let (pod, workloads) = (&seen.pod, &kueue.workloads);
    let owned = |kind, name, uid| {
        workloads.naming(&pod.namespace, kind, name).into_iter().find(|workload| workload.owned_by(uid))
    };
    if pod.armed && !pod.has_record && seen.asks.queue == queue {
        let workload = pod
            .group
            .as_ref()
            .map_or(owned("Pod", &pod.name, &pod.uid), |group| workloads.named(&pod.namespace, &group.name));
        return Some((present_unit(seen)?, workload));
    }
    let (_, link) = kinds::adoptable(chain)?;
    let OwnerRef { kind, name, uid, .. } = link.reference;
    link.object.filter(|owner| !has_record(&owner.metadata) && keys::queue(&owner.metadata) == Some(queue))?;
    Some((candidates(seen, &[link], true).pop()?, owned(kind, name, uid)))
}

/// Adds the work that came from templates which were handed over, and ties to each owner what cannot leave before it.
fn add_offspring<'a>(kueue: &'a Kueue, all: &Found<'a>, found: &mut Units<'a>) {
    for seen in all.pods.iter().filter(|seen| !seen.finished() && !seen.terminating) {
        let (namespace, chain) = (&*seen.pod.namespace, seen.pod.chain(all.owners));
        let Some((top, Ok(record))) = next_pods::handed_over(&chain) else { continue };
        if let Some((unit, workload)) =
            native_unit(kueue, seen, &chain, &record.queue).filter(|_| record.marks.has(keys::QUEUE))
        {
            let mut keys = trust::keys_of(Target::Kueue).to_vec();
            keys.extend(record.marks.has(keys::PRIORITY_CLASS).then_some(keys::PRIORITY_CLASS));
            keys.extend(OF_FORMED_GROUP.into_iter().filter(|_| record.marks.are_whole()));
            keys.extend(
                (record.marks.has(keys::PARENT) && serving::of(top.reference).is_none()).then_some(keys::PARENT),
            );
            let remains = found.entry((namespace, unit)).or_default();
            remains.workload = remains.workload.or(workload);
            (remains.follows, remains.frees) =
                (Some(top.reference.uid.as_str()), Some(Freeing { run: record.run, keys, reach: Reach::Offspring }));
        } else if let Some(remains) = present_unit(seen).and_then(|unit| found.get_mut(&(namespace, unit))) {
            remains.follows = remains.follows.or(record.marks.are_whole().then_some(&top.reference.uid));
        }
    }
}

/// Adds the unit that the pod would be armed in today, unless the pod is in one that has been found.
pub fn add_unit_of<'a>(seen: &'a Sighting, found: &mut Units<'a>) {
    let namespace = &*seen.pod.namespace;
    let is_found = own_candidates(seen).into_iter().any(|unit| found.contains_key(&(namespace, unit)));
    if let Some(unit) = present_unit(seen).filter(|_| !is_found) {
        found.entry((namespace, unit)).or_default();
    }
}

/// The units that carry a label, a record or a mark of ours, as yet without their pods.
pub fn gather<'a>(kueue: &'a Kueue, all: &Found<'a>) -> Units<'a> {
    let &Found { namespaces, pods, marked, .. } = all;
    let mut found = Units::new();
    for workload in kueue.workloads.within(namespaces).filter(|workload| workload.run.is_some()) {
        if let Some(unit) = made_for(workload) {
            found.entry((&workload.namespace, unit)).or_default().workload = Some(workload);
        }
    }
    // An operator may copy its owner's record to what it makes. No import writes to such a child.
    let is_child = |owner: &Owner| owner.metadata.controller().and_then(kinds::of).is_some();
    for (resource, owner) in marked.iter().filter(|(_, owner)| !is_child(owner)) {
        let Meta { namespace, name, uid, .. } = &owner.metadata;
        if let Some(kind) = ADAPTERS.iter().position(|adapter| adapter.arming().resource() == *resource) {
            found.entry((namespace, MadeFor::Known(kind, Work::new(name, uid)))).or_default().owner = Some(owner);
        }
    }
    // A pod with a record is undone even if its Workload has gone.
    for seen in pods.iter().filter(|seen| seen.imported_with(trust::keys_of(Target::Kueue)) || seen.sealed) {
        add_unit_of(seen, &mut found);
    }
    found
}

/// Puts each pod into the likeliest of the units that have been found.
pub fn assign_pods<'a>(all: &Found<'a>, found: &mut Units<'a>) {
    for (at, seen) in all.pods.iter().enumerate() {
        let mut keys = own_candidates(seen)
            .into_iter()
            .chain(candidates(seen, &seen.pod.chain(all.owners), true))
            .map(|unit| (&*seen.pod.namespace, unit));
        if let Some(key) = keys.find(|key| found.contains_key(key)) {
            found.entry(key).or_default().pods.push(at);
        }
    }
}

pub fn find(kueue: &Kueue, all: &Found) -> Vec<Imported> {
    let mut found = gather(kueue, all);
    add_offspring(kueue, all, &mut found);
    assign_pods(all, &mut found);
    found.into_iter().map(|((namespace, unit), remains)| describe(kueue, namespace, unit, remains, all)).collect()
}

pub fn describe(kueue: &Kueue, namespace: &str, unit: MadeFor, remains: Remains, all: &Found) -> Imported {
    let members: Vec<&Sighting> = remains.pods.iter().map(|&at| &all.pods[at]).collect();
    let of_owner = remains.owner.and_then(|owner| Record::run_of(&owner.metadata));
    let mut runs: Vec<String> = members.iter().filter_map(|seen| seen.run.clone()).chain(of_owner).collect();
    if runs.is_empty() {
        runs.extend(remains.workload.and_then(|workload| workload.run.clone()));
    }
    let owner = whole_owner(&unit);
    let uid = if let MadeFor::Known(_, work) = &unit { work.uid.clone() } else { String::new() };
    let placement = |seen: &&Sighting| {
        let chain = seen.pod.chain(all.owners);
        let set = chain.iter().find(|link| link.reference.uid == uid).and_then(|owner| seen.pod.set_in(owner, &chain));
        Some(remains.workload?.placement(seen.role().or(set)))
    };
    let placements = members.iter().map(placement).collect();
    let (title, protocol) = match unit {
        MadeFor::Known(kind, work) => {
            let child = members.iter().find_map(|seen| queued_child(kueue, seen, &work, all.owners));
            let (title, protocol) = way_out(kueue, namespace, &*ADAPTERS[kind], work, &remains, &members);
            // A release takes the label off such a child first.
            let is_undo = remains.frees.as_ref().is_none_or(|frees| frees.reach == Reach::Offspring);
            (title, child.filter(|_| owner.is_some() && is_undo).map_or(protocol, Err))
        }
        MadeFor::Unknown(name) => {
            let refusal =
                trust::from_newer_release("the Workload is for a kind of work that this release does not import");
            (format!("Workload {namespace}/{name}"), Err(refusal))
        }
    };
    let formed = members.iter().find(|seen| kueue.workloads.formed_for(&seen.pod).is_some());
    let owner = owner.or_else(|| Some(formed?.pod.chain(all.owners).last()?.reference.clone()));
    Imported {
        title,
        owner,
        runs,
        follows: remains.follows.map(String::from),
        placements,
        pods: remains.pods,
        protocol,
    }
}

fn whole_owner(unit: &MadeFor) -> Option<OwnerRef> {
    let MadeFor::Known(kind, work) = unit else { return None };
    let Arming::Owner(kind) = ADAPTERS[*kind].arming() else { return None };
    let Resource { api_version, kind, .. } = kind.resource();
    Some(OwnerRef { api_version, kind, name: work.name.clone(), uid: work.uid.clone(), controller: true })
}

/// An operator may copy an owner's labels to what it makes, as KubeRay does for a cluster that it starts after a
/// preemption. Once the owner has left, Kueue would take such a child for work of its own, with no Workload.
fn queued_child(kueue: &Kueue, seen: &Sighting, work: &Work, owners: &Owners) -> Option<Problem> {
    let chain = seen.pod.chain(owners);
    let below = &chain[..chain.iter().position(|link| link.reference.uid == work.uid)?];
    let child = below.iter().find(|link| kinds::of(link.reference).is_some() && kueue.ledger().is_queued(link))?;
    let OwnerRef { kind, name, .. } = child.reference;
    (!seen.finished()).then(|| names_own_queue(kind, &seen.pod.namespace, name, "label"))
}

/// What to call the unit, and the protocol that takes it out or the reason why none can.
fn way_out(
    kueue: &Kueue,
    namespace: &str,
    adapter: &'static dyn Adapter,
    work: Work,
    remains: &Remains,
    members: &[&Sighting],
) -> (String, Result<Box<dyn Protocol>, Problem>) {
    // The name is known even where no Workload was listed, so one made since is not overlooked.
    let name = remains.workload.map_or_else(|| adapter.workload_name(&work), |workload| workload.name.clone());
    let key = kueue.settings.version.workloads().key(namespace, &name);
    let (title, refusal) = match adapter.arming() {
        Arming::Pods => (key.to_string(), members.iter().find_map(|seen| seen.damage.as_deref().cloned())),
        Arming::Owner(kind) => {
            let (owner, has_pods) =
                (kind.resource().key(namespace, &work.name), members.iter().any(|seen| !seen.finished()));
            (owner.to_string(), must_stay(kueue, &owner, remains, has_pods))
        }
    };
    if let Some(problem) = refusal {
        return (title, Err(problem));
    }
    let tagged = members.iter().filter(|seen| adapter.arming().is_of_owner() && seen.wish.is_some());
    let by_label = members.iter().all(|seen| seen.membership.as_ref().is_some_and(|place| place.by_label));
    (
        title,
        Ok(Box::new(Undo {
            adapter,
            work,
            key,
            by_label,
            behaviours: kueue.settings.behaviours,
            frees: remains.frees.clone(),
            tagged: tagged.map(|seen| seen.pod.uid.clone()).collect(),
        })),
    )
}

/// Kueue suspends an owner that it is asked to queue and that has no Workload.
fn must_stay(kueue: &Kueue, key: &Key, remains: &Remains, has_pods: bool) -> Option<Problem> {
    let (settings, kind, owner) = (&kueue.settings, &key.resource.kind, remains.owner);
    if let Some(damage) = owner.and_then(|owner| trust::read(&kind.to_lowercase(), &owner.metadata).err()) {
        return Some(damage);
    }
    let life = owner.and_then(|owner| Some(owner.blueprint.as_ref()?.life));
    if life.map_or(!has_pods, |life| life == Life::Ended) {
        return None;
    }
    if let Some(problem) = stays_claimed(kueue, key) {
        return Some(problem);
    }
    if remains.frees.is_none() && owner?.gates_pods(keys::GATES[1]) {
        return Some(Code::OwnerQueued.problem(
            format!(
                "Kueue has put a scheduling gate into the templates of {key}, and would not lift it from its next pods"
            ),
            "let it finish in its queue",
        ));
    }
    let meta = &owner?.metadata;
    let claimed = remains.frees.as_ref().map(|frees| frees.claimed(meta));
    cannot_leave(kind, claimed.as_ref().unwrap_or(meta), life?, settings.behaviours)
}

/// Why Kueue may go on minding the owner with that `key` when it names no queue any more.
pub fn stays_claimed(kueue: &Kueue, key: &Key) -> Option<Problem> {
    let (settings, kind) = (&kueue.settings, &key.resource.kind);
    let at_risk = |why: &str, hint: &str| {
        Some(Code::OwnerQueued.problem(format!("{why} suspend {key} if it lost its Workload"), hint))
    };
    if settings.config.manage_jobs_without_queue_name && settings.watches(&key.namespace) {
        return at_risk(
            "under manageJobsWithoutQueueName, Kueue would",
            &format!("turn that setting off, or let the {kind} finish"),
        );
    }
    if kueue.signs().presence().is_live() && !settings.config_known() {
        return at_risk(
            "its configuration is unknown, and with manageJobsWithoutQueueName Kueue would",
            "pass --kueue-config",
        );
    }
    None
}
