//! Makes a unit of each group of an owner's pods. What stands against the owner itself is found with its hand-over.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;

use super::kinds::{Role, Serving};
use crate::k8s::blueprint::{PodTemplate, Ranks};
use crate::k8s::names;
use crate::k8s::object::{Labels, Meta};
use crate::k8s::owner::Owners;
use crate::k8s::pod::PodSpec;
use crate::kueue::check::refusals::half_formed;
use crate::kueue::owners::adapter::Claim;
use crate::kueue::owners::gang::{
    check_name_is_free, common, fits, imported_workload, is_assigned_enough, partly_out, two_queues, unread,
};
use crate::kueue::topology::taints;
use crate::kueue::workload::Workload;
use crate::kueue::{Kueue, keys};
use crate::verdict::Verdict;
use crate::verdict::judged::{Judged, flag_all, spread};
use crate::verdict::layout::Layout;
use crate::verdict::listed::Gang;
use crate::verdict::placement::{Placement, Priority, spots};
use crate::verdict::problem::{Code, Problem};
use crate::verdict::totals::{undo_and_import, undo_in};
use crate::verdict::unit::{Admission, Formed, PodSet, Unit, Whole};

/// An owner that could be read.
struct Served<'a> {
    kueue: &'a Kueue,
    kind: &'static dyn Serving,
    title: String,
    meta: &'a Meta,
    owner: Value,
    roles: Vec<Role>,
}

/// One of its groups.
struct Replica {
    number: u32,
    name: String,
    /// The position of each pod, with its role.
    members: Vec<(usize, &'static str)>,
}

pub fn gather(
    kueue: &Kueue,
    kind: &'static dyn Serving,
    claim: &Claim,
    owners: &Owners,
    pods: &mut [Judged],
) -> Vec<Unit> {
    let members: Vec<usize> =
        claim.members.iter().map(|&(at, _)| at).filter(|&at| !pods[at].verdict.has(Code::Terminating)).collect();
    if members.iter().all(|&at| pods[at].is_left_out()) {
        return Vec::new();
    }
    let planned = Served::of(kueue, kind, claim).and_then(|served| {
        served.check_whole(&members, &claim.hidden, pods)?;
        let replicas = served.replicas(&members, owners, pods)?;
        served.units(&replicas, pods)
    });
    planned.map_err(|problem| flag_all(&members, pods, problem)).unwrap_or_default()
}

impl<'a> Served<'a> {
    fn of(kueue: &'a Kueue, kind: &'static dyn Serving, claim: &Claim<'a>) -> Result<Self, Problem> {
        let title = claim.owner.reference.title(claim.namespace);
        let Some((object, owner)) = claim.owner.object.and_then(|object| Some((object, object.whole()?))) else {
            return Err(unread(&title, &kind.resource()));
        };
        if object.metadata.terminating() {
            return Err(Code::Terminating.problem(format!("{title} is being deleted"), "nothing to do"));
        }
        Ok(Self { kueue, kind, title, meta: &object.metadata, roles: kind.roles(&owner), owner })
    }

    /// Whether all its pods are in scope, and bound for one queue.
    fn check_whole(&self, members: &[usize], hidden: &[&str], pods: &[Judged]) -> Result<(), Problem> {
        let left_out = members.iter().filter(|&&at| pods[at].is_left_out()).map(|&at| &*pods[at].pod.name);
        let missing: Vec<&str> = left_out.chain(hidden.iter().copied()).collect();
        let queues: BTreeSet<&str> = members.iter().filter_map(|&at| pods[at].queue()).collect();
        match (missing.is_empty(), queues.len()) {
            (false, _) => Err(partly_out(&self.title, &missing)),
            (true, 2..) => Err(two_queues(&self.title, queues)),
            _ => Ok(()),
        }
    }

    /// Its groups, if each has exactly the pods that it should.
    fn replicas(&self, members: &[usize], owners: &Owners, pods: &[Judged]) -> Result<Vec<Replica>, Problem> {
        let incomplete = || {
            let message = format!("{} does not run exactly the pods that its spec asks for", self.title);
            Code::GroupIncomplete.problem(message, "import it once it has finished scaling or restarting")
        };
        let mut seated = BTreeMap::<u32, Vec<_>>::new();
        for &at in members {
            let pod = &pods[at].pod;
            let (number, role) = self.kind.seat(&self.owner, &pod.name, &pod.chain(owners)).ok_or_else(incomplete)?;
            seated.entry(number).or_default().push((at, role));
        }
        let is_full = |members: &Vec<(usize, &str)>| {
            self.roles
                .iter()
                .all(|role| members.iter().filter(|(_, own)| *own == role.name).count() == role.count as usize)
        };
        if !seated.keys().copied().eq(0..self.kind.groups(&self.owner)) || !seated.values().all(is_full) {
            return Err(incomplete());
        }
        let name_of = |number| self.kind.group_name(&self.owner, number, self.kueue.settings.behaviours);
        Ok(seated.into_iter().map(|(number, members)| Replica { number, name: name_of(number), members }).collect())
    }

    /// The Workload that an earlier run has armed some of the group for.
    fn begun(&self, replica: &Replica, pods: &mut [Judged]) -> Result<Option<&'a Workload>, Problem> {
        let (title, namespace) = (&self.title, &self.meta.namespace);
        if names::label_value(&replica.name).is_err() {
            let message = format!("the name of {title} is too long for a label to name its pod group");
            return Err(Code::Unsupported.problem(message, "import its pods one by one"));
        }
        let members = || replica.members.iter().map(|&(at, _)| &pods[at].pod);
        if members().any(|pod| pod.group.as_ref().map_or(pod.armed, |group| group.name != replica.name)) {
            return Err(Code::WorkloadConflict.problem(
                format!("some pods of {title} have a Workload or a group of their own"),
                format!(
                    "if an import gave them that, run {} first; or leave {} out of --whole",
                    undo_in(namespace),
                    self.kind.word()
                ),
            ));
        }
        let (is_armed, has_record) = (members().any(|pod| pod.armed), members().any(|pod| pod.has_record));
        let workloads = &self.kueue.workloads;
        let workload =
            is_armed.then(|| imported_workload(workloads, namespace, &replica.name, title, has_record)).transpose()?;
        for &(at, role) in &replica.members {
            match workload {
                Some(workload) if pods[at].pod.armed => pods[at].already_imported(workload.placement(Some(role))),
                _ => pods[at].verdict.problems.retain(|problem| **problem != half_formed()),
            }
        }
        Ok(workload)
    }

    fn template(&self, role: &Role) -> PodTemplate {
        PodTemplate::of(self.owner.pointer(role.template).unwrap_or_default())
    }

    /// The owner's label gives the priority, or else the first template with a class (`ExtractPriority`). A label in a
    /// template counts as well, since Kueue would move the Workload to the class that its pods name.
    fn priority(&self, verdict: &mut Verdict) -> Option<Priority> {
        let Kueue { settings, priorities, gaps, .. } = self.kueue;
        let templates: Vec<PodTemplate> = self.roles.iter().map(|role| self.template(role)).collect();
        let mut metas = [self.meta].into_iter().chain(templates.iter().map(|template| &template.metadata));
        let labelled = metas.find(|meta| meta.label(keys::PRIORITY_CLASS).is_some()).unwrap_or(self.meta);
        let deciding =
            templates.iter().map(PodTemplate::spec::<PodSpec>).find(|spec| !spec.priority_class_name.is_empty());
        priorities.of(labelled, &deciding.unwrap_or_default(), settings, gaps, verdict)
    }

    fn screen_nodes(&self, replicas: &[Replica], pods: &mut [Judged]) {
        for role in &self.roles {
            let PodSpec { tolerations, .. } = self.template(role).spec();
            for &(at, _) in replicas.iter().flat_map(|replica| &replica.members).filter(|(_, own)| *own == role.name) {
                taints::screen(self.kueue, &mut pods[at], &tolerations);
            }
        }
    }

    /// Kueue gives the owner a waiting Workload for any group that lacks one, so all go in or none.
    fn units(&self, replicas: &[Replica], pods: &mut [Judged]) -> Result<Vec<Unit>, Problem> {
        let begun = replicas.iter().map(|replica| self.begun(replica, pods)).collect::<Result<Vec<_>, _>>()?;
        let all = replicas.iter().flat_map(|replica| &replica.members).map(|&(at, _)| at);
        let waiting: Vec<usize> = all.filter(|&at| !pods[at].pod.armed).collect();
        let Some(&first) = waiting.first() else { return Ok(Vec::new()) };
        let priority = self.priority(&mut pods[first].verdict);
        self.screen_nodes(replicas, pods);
        spread(&waiting, pods);
        if !pods[first].importable() {
            return Ok(Vec::new());
        }
        let mut units = Vec::new();
        for (replica, workload) in replicas.iter().zip(begun) {
            let admission = match workload {
                Some(workload) => self.room_in(workload, replica, pods)?,
                None => self.admission(replica, priority.clone(), pods)?,
            };
            units.extend(self.unit(replica, admission, workload.is_some(), pods));
        }
        Ok(units)
    }

    fn admission(&self, replica: &Replica, priority: Option<Priority>, pods: &[Judged]) -> Result<Admission, Problem> {
        let placed = |&(at, _): &(usize, &str)| pods[at].placement.as_deref();
        let mut sets = Vec::new();
        for &Role { name, count, index, .. } in &self.roles {
            let running: Vec<&Placement> =
                replica.members.iter().filter(|(_, role)| *role == name).filter_map(placed).collect();
            let layout = Layout::of(spots(&running), count, |wish| wish.ordinal?.checked_sub(index?.1));
            let lines = common(&self.title, &running)?.lines;
            sets.push(PodSet { name: name.into(), count, charged: count, lines, layout });
        }
        let place = replica.members.iter().find_map(placed).cloned().unwrap_or_default();
        let admission = Admission::new(Placement { priority, ..place }, sets);
        let members: Vec<_> = replica.members.iter().map(|&(at, _)| &pods[at].pod).collect();
        check_name_is_free(&self.kueue.workloads, &self.meta.namespace, &replica.name, &members, &admission)?;
        Ok(admission)
    }

    /// Members that are not armed were cut off by a crash, or have replaced one since.
    fn room_in(&self, workload: &Workload, replica: &Replica, pods: &[Judged]) -> Result<Admission, Problem> {
        let has_same_sets = workload
            .sets
            .iter()
            .map(|set| (&*set.name, set.count))
            .eq(self.roles.iter().map(|role| (role.name, role.count)));
        let members = replica.members.iter();
        if has_same_sets
            && members.clone().all(|&(at, role)| fits(workload, Some(role), &pods[at]))
            && is_assigned_enough(self.kueue, workload, members.map(|&(at, role)| (role, &pods[at].pod)))
        {
            return Ok(workload.admission());
        }
        let message = format!("{} is partly imported, but its size or its newer pods no longer fit that", self.title);
        Err(Code::WorkloadConflict.problem(message, undo_and_import(&self.meta.namespace)))
    }

    /// `None` if all of the group is armed. Each pod is reported with the charge of its set.
    fn unit(&self, replica: &Replica, admission: Admission, joins: bool, pods: &mut [Judged]) -> Option<Unit> {
        let mut waiting = Vec::new();
        for &(at, role) in &replica.members {
            if !pods[at].pod.armed {
                let set = admission.sets.iter().find(|set| set.name == role)?;
                pods[at].charge_as(&Arc::new(admission.placement(set)));
                waiting.push(at);
            }
        }
        let mut annotations: Labels =
            self.kind.annotations().iter().map(|&(key, value)| (key.into(), value.into())).collect();
        annotations.insert(keys::GROUP_TOTAL.into(), replica.members.len().to_string());
        let formed = Formed {
            owner_uid: self.meta.uid.clone(),
            selector: self.kind.selector(&self.owner, replica.number),
            specs: self.roles.iter().map(|role| self.template(role).spec()).collect(),
            ranks: self
                .roles
                .iter()
                .map(|role| role.index.map(|(label, _)| Ranks::by(label)).unwrap_or_default())
                .collect(),
            roles: replica.members.iter().map(|&(at, role)| (pods[at].pod.uid.to_string(), role.into())).collect(),
            annotations,
        };
        let gang = Arc::new(Gang { kind: Gang::GROUP.into(), name: replica.name.clone() });
        let uids = formed.roles.keys().cloned().collect();
        let whole = Whole { gang, arms_owner: false, uids, by_label: false, formed: Some(formed) };
        // The webhook that guards the queue's name also guards the Workload's.
        (!waiting.is_empty()).then(|| Unit {
            joins,
            adds_queue_label: true,
            ..Unit::new(&waiting, pods, Some(whole), Arc::new(admission))
        })
    }
}
