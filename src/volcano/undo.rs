//! Finds the PodGroups that imports have made, and takes each pod out again: the pod leaves before its PodGroup goes.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::jiff::Timestamp;
use serde_json::from_str;

use super::api::PodGroup;
use super::judge::placement_in;
use super::{Volcano, api};
use crate::k8s::object::{Bare, Meta};
use crate::k8s::resource::{Key, Resource};
use crate::k8s::write::{Verb, Write};
use crate::scheduler::protocol::{Locator, Observed, Protocol, Step, Subject};
use crate::scheduler::writer::Imported;
use crate::verdict::marks::{PRIORITY_CLASS, RUN, VOLCANO_GROUP};
use crate::verdict::problem::{Code, Problem};
use crate::verdict::row::Outcome;
use crate::verdict::sighting::Sighting;
use crate::verdict::target::Target;
use crate::verdict::{record, trust};

struct Undo {
    uid: String,
    pod: Key,
    group: Key,
}

/// The name of each pod that has a record or a PodGroup of ours, by its namespace and UID.
fn imported_pods<'a>(
    volcano: &'a Volcano,
    pods: &'a [Sighting],
    namespaces: &'a [String],
) -> BTreeMap<(&'a str, &'a str), &'a str> {
    let mut found = BTreeMap::new();
    for Sighting { pod, .. } in pods.iter().filter(|seen| seen.imported_with(trust::keys_of(Target::Volcano))) {
        found.insert((&*pod.namespace, &*pod.uid), &*pod.name);
    }
    for group in volcano.our_groups(namespaces) {
        if let Some((name, uid)) = &group.pod {
            found.insert((&group.namespace, uid), name);
        }
    }
    found
}

fn of_newer_release(group: &PodGroup) -> Imported {
    Imported {
        owner: None,
        follows: None,
        title: api::pod_groups().key(&group.namespace, &group.name).to_string(),
        runs: Vec::from_iter(group.run.clone()),
        pods: Vec::new(),
        placements: Vec::new(),
        protocol: Err(trust::from_newer_release(
            "the PodGroup is for a kind of work that this release does not import",
        )),
    }
}

pub fn find(volcano: &Volcano, pods: &[Sighting], namespaces: &[String]) -> Vec<Imported> {
    let by_uid: HashMap<&str, usize> = pods.iter().enumerate().map(|(at, seen)| (&*seen.pod.uid, at)).collect();
    let mut members = HashMap::<_, Vec<&str>>::new();
    for seen in pods.iter().filter(|seen| !seen.finished()) {
        members.entry((&*seen.pod.namespace, seen.names.as_deref())).or_default().push(&seen.pod.uid);
    }
    let mut found = Vec::new();
    for ((namespace, uid), name) in imported_pods(volcano, pods, namespaces) {
        let key = api::pod_groups().key(namespace, &api::our_name(uid));
        let (at, group) = (by_uid.get(uid).copied(), volcano.group(namespace, &key.name));
        let seen = at.map(|at| &pods[at]);
        let is_shared =
            members.get(&(namespace, Some(&*key.name))).is_some_and(|uids| uids.iter().any(|other| *other != uid));
        found.push(Imported {
            owner: None,
            follows: None,
            title: key.to_string(),
            runs: Vec::from_iter(seen.and_then(|seen| seen.run.clone()).or(group.and_then(|group| group.run.clone()))),
            pods: Vec::from_iter(at),
            placements: vec![group.map(placement_in)],
            protocol: match seen.and_then(|seen| seen.damage.as_deref()) {
                Some(damage) => Err(damage.clone()),
                None if is_shared => Err(Code::WorkloadConflict.problem(
                    format!("other pods have joined {key}"),
                    format!("remove their annotation {VOLCANO_GROUP}, then undo again"),
                )),
                None => Ok(Box::new(Undo {
                    uid: uid.into(),
                    pod: Resource::pods().key(namespace, name),
                    group: key.clone(),
                })),
            },
        });
    }
    found.extend(volcano.our_groups(namespaces).filter(|group| group.pod.is_none()).map(of_newer_release));
    found
}

impl Undo {
    /// The patch that takes the pod out of its PodGroup, and the one that puts the rest back, while each is due.
    fn leave_and_restore(&self, pod: &Meta) -> Result<[Option<Write>; 2], Problem> {
        let is_joined = api::group_name(pod) == Some(&self.group.name);
        let leave = is_joined.then(|| record::annotate(pod, VOLCANO_GROUP, None));
        // The first release let a pod be imported into Kueue as well, and that part is for Kueue's undo.
        let restore =
            trust::read("pod", pod)?.and_then(|record| match record.lists_any(trust::keys_of(Target::Kueue)) {
                true => record.restore(pod, &[trust::keys_of(Target::Kueue), &[PRIORITY_CLASS]].concat()),
                false => record.restore(pod, &[]),
            });
        Ok([leave, restore].map(|body| Some(Write::new(&self.pod, Verb::Patch, body?))))
    }
}

impl Protocol for Undo {
    fn subjects(&self) -> Locator {
        Locator::One(self.pod.clone())
    }

    fn holder(&self) -> &Key {
        &self.group
    }

    fn subject(&self, raw: &str) -> serde_json::Result<Option<Subject>> {
        let Bare { metadata } = from_str(raw)?;
        Ok((metadata.uid == self.uid).then(|| Subject::new(metadata, raw)))
    }

    fn next(&self, observed: &Observed, _now: Timestamp) -> serde_json::Result<Step> {
        let pod = observed.subjects.first().map(|pod| &pod.meta);
        let [leave, restore] = match pod.map(|pod| self.leave_and_restore(pod)).transpose() {
            Ok(patches) => patches.unwrap_or_default(),
            Err(problem) => return Ok(Step::stop(problem)),
        };
        let ours =
            observed.holder.as_ref().filter(|holder| holder.meta.label(RUN).is_some() && !holder.meta.terminating());
        let delete = ours.map(|holder| Write::delete(&self.group, &holder.meta));
        Ok(match leave.or(delete).or(restore) {
            None => Step::done(Outcome::Undone),
            Some(_) if observed.failure.is_some() => observed.stop(),
            Some(write) => Step::Write(write),
        })
    }

    fn patches(&self, subjects: &[Subject]) -> serde_json::Result<Vec<Write>> {
        Ok(subjects.iter().flat_map(|pod| self.leave_and_restore(&pod.meta)).flatten().flatten().collect())
    }
}
