//! Finds all that is in Kueue's queues, whoever put it there, for a release. It leaves by the steps of an undo.

use std::collections::HashMap;

use super::remains::{self, MadeFor, Remains, Units};
use super::ties::{self, Tied};
use super::undo::{Freeing, Reach};
use super::unlabel::Unlabel;
use crate::handover::Goal;
use crate::handover::kinds as makers;
use crate::handover::proposal::{Proposal, State};
use crate::k8s::blueprint::Life;
use crate::k8s::object::{Meta, OwnerRef};
use crate::k8s::owner::{Link, Owner};
use crate::k8s::resource::Resource;
use crate::kueue::owners::kinds;
use crate::kueue::owners::serving::kinds as serving;
use crate::kueue::protocol::order::Finish;
use crate::kueue::workload::Workload;
use crate::kueue::{Kueue, keys, next_pods};
use crate::scheduler::protocol::Protocol;
use crate::scheduler::writer::{Departure, Departures, Found};
use crate::verdict::marks::LEAVING;
use crate::verdict::record::has_record;
use crate::verdict::sighting::Sighting;

/// Whether an owner's text shows that a release may have something to do with it.
pub fn may_be_queued(kind: &Resource, meta: &Meta, raw: &str) -> bool {
    let has_template_marks = makers::served_as(&kind.api_version, &kind.kind).is_some() && raw.contains(keys::GROUP);
    has_template_marks || meta.label(keys::QUEUE).or(meta.annotation(keys::QUEUE)).is_some()
}

/// Kueue has finished it and let go of it, so it holds nothing and waits for nobody.
fn is_over(workload: &Workload) -> bool {
    workload.run.is_none() && workload.finish == Finish::ByKueue && !workload.in_use
}

/// A pod that has Kueue's finalizer can never be deleted without Kueue, even if it has ended.
fn is_in_kueues_hands(seen: &Sighting) -> bool {
    seen.pinned || (seen.pod.armed && !seen.finished())
}

fn has_our_mark(owner: &Meta) -> bool {
    has_record(owner) || owner.annotation(LEAVING).is_some()
}

/// Adds the Workloads that no run of ours made. Gives those of each unit that are not over, if it has several.
fn add_workloads<'a>(kueue: &'a Kueue, all: &Found<'a>, units: &mut Units<'a>) -> Vec<(&'a str, MadeFor)> {
    let mut crowded = Vec::new();
    for workload in kueue.workloads.within(all.namespaces).filter(|workload| workload.run.is_none()) {
        // A variant of another Workload is judged with that one.
        let is_variant = workload.owners.iter().any(|owner| owner.is(keys::GROUP, "Workload"));
        let Some(unit) = remains::made_for(workload).filter(|_| !is_over(workload) && !is_variant) else { continue };
        let slot = &mut units.entry((&workload.namespace, unit.clone())).or_default().workload;
        match *slot {
            Some(_) if workload.finished() => {}
            Some(other) if !other.finished() => crowded.push((&*workload.namespace, unit)),
            _ => *slot = Some(workload),
        }
    }
    crowded
}

/// Adds the pods that Kueue has a hold on, though they have no Workload.
fn add_pods<'a>(all: &Found<'a>, units: &mut Units<'a>) {
    for seen in all.pods.iter().filter(|seen| is_in_kueues_hands(seen)) {
        remains::add_unit_of(seen, units);
    }
}

/// An owner that has ended keeps its label, which does nothing any more.
fn drop_ended(units: &mut Units) {
    let has_ended = |owner: &Owner| {
        !has_our_mark(&owner.metadata) && owner.blueprint.as_ref().is_some_and(|it| it.life == Life::Ended)
    };
    units.retain(|_, remains| remains.workload.is_some() || !remains.owner.is_some_and(has_ended));
}

/// A Workload that is over still goes with work that leaves, or it would be taken for that work's if it came back.
fn add_finished<'a>(kueue: &'a Kueue, all: &Found<'a>, units: &mut Units<'a>) {
    for workload in kueue.workloads.within(all.namespaces).filter(|workload| is_over(workload)) {
        if let Some(remains) = remains::made_for(workload).and_then(|unit| units.get_mut(&(&*workload.namespace, unit)))
        {
            remains.workload.get_or_insert(workload);
        }
    }
}

/// Gives the Workload of an owner that has no adapter its pods, so that it is reported with them.
fn add_pods_of_strangers(all: &Found, units: &mut Units) {
    let mut by_owner = HashMap::new();
    for (_, remains) in units.iter_mut().filter(|((_, unit), _)| matches!(unit, MadeFor::Unknown(_))) {
        if let Some(owner) = remains.workload.and_then(|workload| workload.owners.first()) {
            by_owner.insert(&*owner.uid, remains);
        }
    }
    for (at, seen) in all.pods.iter().enumerate().filter(|(_, seen)| !seen.pod.armed) {
        let chain = if by_owner.is_empty() { Vec::new() } else { seen.pod.chain(all.owners) };
        if let Some(link) = chain.iter().find(|link| by_owner.contains_key(&*link.reference.uid)) {
            by_owner.entry(&link.reference.uid).and_modify(|remains| remains.pods.push(at));
        }
    }
}

/// What all units of one release are judged by.
struct Scene<'a> {
    kueue: &'a Kueue,
    all: &'a Found<'a>,
    run: &'a str,
    /// These two by the owner's UID.
    marked: HashMap<&'a str, &'a Owner>,
    take_backs: HashMap<&'a str, &'a Proposal>,
    /// The owners that Kueue can suspend and that name a queue, by the UID of each owner above them.
    children: HashMap<&'a str, Vec<&'a (Resource, Owner)>>,
}

impl<'a> Scene<'a> {
    fn new(kueue: &'a Kueue, all: &'a Found<'a>, run: &'a str, take_backs: &'a [Proposal]) -> Self {
        let mut children = HashMap::<_, Vec<_>>::new();
        for child @ (resource, Owner { metadata, .. }) in all.marked {
            let is_due = keys::queue(metadata).is_some() || metadata.annotation(LEAVING).is_some();
            let is_due = is_due && kinds::served_as(&resource.api_version, &resource.kind).is_some();
            for controller in metadata.controller().into_iter().filter(|_| is_due) {
                for link in all.owners.chain(&metadata.namespace, controller) {
                    children.entry(&*link.reference.uid).or_default().push(child);
                }
            }
        }
        let changing = take_backs.iter().filter(|proposal| !matches!(proposal.hand_over.goal, Goal::Forget));
        Self {
            kueue,
            all,
            run,
            marked: all.marked.iter().map(|(_, owner)| (&*owner.metadata.uid, owner)).collect(),
            take_backs: changing.map(|proposal| (&*proposal.hand_over.uid, proposal)).collect(),
            children,
        }
    }

    /// The owners above the unit: those of its pods, or with no pods those that its Workload names.
    fn above(&self, members: &[&'a Sighting], remains: &Remains<'a>) -> Vec<Link<'a>> {
        if let Some(seen) = members.iter().find(|seen| seen.pod.controller.is_some()) {
            return seen.pod.chain(self.all.owners);
        }
        let link = |reference: &'a OwnerRef| Link { reference, object: self.marked.get(&*reference.uid).copied() };
        let named = remains.workload.into_iter().flat_map(|workload| &workload.owners);
        let named = named.filter(|owner| serving::of(owner).is_some());
        named.chain(remains.owner.and_then(|owner| owner.metadata.controller())).map(link).collect()
    }

    fn departure(&self, namespace: &str, unit: MadeFor, mut remains: Remains<'a>, is_crowded: bool) -> Departure {
        let (kueue, uid) = (self.kueue, if let MadeFor::Known(_, work) = &unit { work.uid.clone() } else { "".into() });
        remains.owner = remains.owner.or(self.marked.get(&*uid).copied());
        let members: Vec<&Sighting> = remains.pods.iter().map(|&at| &self.all.pods[at]).collect();
        let above = self.above(&members, &remains);
        let of_owner = remains.owner.and_then(|owner| kueue.settings.queue_of(&owner.metadata));
        let named = remains.workload.map(|workload| &*workload.queue).into_iter().chain(of_owner);
        let queue = named.chain(members.iter().map(|seen| &*seen.asks.queue)).find(|name| !name.is_empty());

        let top = above.last().and_then(|top| Some((top, *self.take_backs.get(&*top.reference.uid)?)));
        // The groups that Kueue forms for an owner cannot leave without it, nor it without them.
        let is_formed = uid.is_empty() && top.is_some_and(|(top, _)| serving::of(top.reference).is_some());
        let is_its = |proposal: &Proposal| is_formed || queue.is_none_or(|queue| queue == proposal.hand_over.queue);
        let leaving = top.filter(|(_, proposal)| proposal.state() != State::Skipped && is_its(proposal));
        let tied = Tied {
            kueue,
            namespace,
            workload: remains.workload,
            owner: remains.owner,
            members: &members,
            above: &above,
            is_followed: leaving.is_some(),
        };
        let reach = if is_formed && leaving.is_some() { Reach::All } else { Reach::Running };
        let staying = top.and_then(|(_, proposal)| proposal.verdict.blocker()).filter(|_| members.is_empty());
        let refusal = (tied.waiting().filter(|_| reach == Reach::Running))
            .or(staying.filter(|_| leaving.is_none()).map(|problem| (**problem).clone()))
            .or_else(|| tied.refusal(matches!(unit, MadeFor::Unknown(_)), is_crowded));
        let (risk, note) = (tied.held_next_pods(), tied.queued_next_pods());

        remains.frees = Some(Freeing { run: self.run.into(), keys: tied.keys(), reach });
        remains.follows = leaving.map(|(top, _)| &*top.reference.uid);
        let mut unit = remains::describe(kueue, namespace, unit, remains, self.all);
        unit.protocol = refusal.map_or(unit.protocol, Err);
        let holder = unit.protocol.as_ref().ok().map(|protocol| protocol.holder());
        let unlabel = |(resource, child): &&(Resource, Owner)| {
            Some(Box::new(Unlabel::new(resource, &child.metadata, holder?)) as Box<dyn Protocol>)
        };
        let first = self.children.get(&*uid).into_iter().flatten().filter_map(unlabel).collect();
        Departure { unit, queue: queue.map(String::from), is_formed, first, risk, note }
    }
}

/// `run` is the release's ID.
pub fn find(kueue: &Kueue, all: &Found, run: &str) -> Departures {
    let mut units = remains::gather(kueue, all);
    let crowded = add_workloads(kueue, all, &mut units);
    add_pods(all, &mut units);
    drop_ended(&mut units);
    add_finished(kueue, all, &mut units);
    remains::assign_pods(all, &mut units);
    add_pods_of_strangers(all, &mut units);

    let take_backs = next_pods::release::take_backs(kueue, all);
    let scene = Scene::new(kueue, all, run, &take_backs);
    let mut departures = Vec::new();
    for (key, remains) in units {
        let is_crowded = crowded.contains(&key);
        departures.push(scene.departure(key.0, key.1, remains, is_crowded));
    }
    let notes = all.namespaces.iter().filter_map(|namespace| ties::catch_all(kueue, namespace)).collect();
    let queues = all.namespaces.iter().flat_map(|namespace| kueue.queues.locals_in(namespace));
    let queues = queues.map(|queue| queue.metadata.name.clone()).collect();
    Departures { units: departures, take_backs, notes, queues }
}
