//! Work that is in a queue, or was meant to be, gathered by the Workload that stands for it; and what keeps it there.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::k8s::blueprint::Life;
use crate::k8s::owner::{Link, Owner, Owners};
use crate::kueue::owners::adapter::{Adapter, Work};
use crate::kueue::owners::serving::kinds as serving;
use crate::kueue::owners::{ADAPTERS, kinds};
use crate::kueue::protocol::remains::stays_claimed;
use crate::kueue::workload::Workload;
use crate::kueue::workload::conflict::rescue;
use crate::kueue::workload::journey::bridge_name;
use crate::kueue::{Kueue, keys, next_pods};
use crate::scheduler::mover::Audited;
use crate::text::shell;
use crate::verdict::problem::{Code, Problem};
use crate::verdict::record::has_record;
use crate::verdict::row::Row;
use crate::verdict::sighting::Sighting;
use crate::verdict::totals::{repair_in, undo_and_import};

pub struct Home<'a> {
    pub adapter: &'static dyn Adapter,
    pub work: Work,
    pub namespace: &'a str,
    /// That of its Workload, whether or not there is one.
    pub name: String,
    pub title: String,
    pub workload: Option<&'a Workload>,
    pub bridge: Option<&'a Workload>,
    /// The owner, where that is what Kueue queues.
    pub owner: Option<Link<'a>>,
    /// Its pods, finished or not, with the rows of those in scope.
    pub members: Vec<(&'a Sighting, Option<&'a Row>)>,
    /// Whether Kueue has a Workload for it that an import would not have made.
    is_strange: bool,
    owners: &'a Owners,
}

/// The units that the pod may be in, each with its Workload's name: its owners' from the top, and then its own.
fn candidates(seen: &Sighting, chain: &[Link]) -> Vec<(&'static dyn Adapter, Work, String)> {
    let own = seen.pod.group.as_ref().map_or(Work::new(&seen.pod.name, &seen.pod.uid), |it| Work::new(&it.name, ""));
    let mut found = Vec::new();
    for above in chain.iter().rev().map(Some).chain([None]) {
        for adapter in ADAPTERS.iter().filter(|adapter| adapter.arming().is_of_owner() == above.is_some()) {
            let mut works = adapter.candidates(seen, above.map_or(&[], std::slice::from_ref));
            works.retain(|work| above.is_some() || *work == own);
            found.extend(works.into_iter().map(|work| (&**adapter, adapter.workload_name(&work), work)));
        }
    }
    found.into_iter().map(|(adapter, name, work)| (adapter, work, name)).collect()
}

impl<'a> Home<'a> {
    /// `None` for a pod that is outside the queues. `groups` are those with an armed member.
    fn of(kueue: &'a Kueue, seen: &'a Sighting, owners: &'a Owners, groups: &HashSet<(&str, &str)>) -> Option<Self> {
        let (pod, chain) = (&seen.pod, seen.pod.chain(owners));
        let (namespace, mut all) = (&*pod.namespace, candidates(seen, &chain));
        let stored = |name: &str| kueue.workloads.named(namespace, name);
        // A Workload of the right name may be somebody else's.
        let own = |(adapter, work, name): &(&dyn Adapter, Work, String)| {
            stored(name).filter(|workload| adapter.recognise(workload).as_ref() == Some(work))
        };
        let has_workload = all.iter().position(|unit| own(unit).or(stored(&bridge_name(&unit.2))).is_some());
        let is_recorded = |link: &Link| link.object.is_some_and(|owner| has_record(&owner.metadata));
        let adopted = kinds::adoptable(&chain).filter(|(_, link)| is_recorded(link) && kueue.ledger().is_queued(link));
        let of_owner = adopted.and_then(|(_, link)| all.iter().position(|(_, work, _)| work.uid == link.reference.uid));
        let is_owned = kueue.ledger().queued_owner(namespace, &chain).is_some();
        let is_armed = pod.armed || pod.group.as_ref().is_some_and(|group| groups.contains(&(namespace, &group.name)));
        let is_own = is_armed || is_owned || seen.has_dropped_out();
        let at = has_workload.or(of_owner).or(all.len().checked_sub(1).filter(|_| is_own))?;

        let workload = own(&all[at]);
        let (adapter, work, name) = all.swap_remove(at);
        let owner = chain.iter().copied().find(|link| link.reference.uid == work.uid);
        let title = match (owner, &pod.group) {
            (Some(owner), _) => owner.reference.title(namespace),
            (None, Some(group)) => group.title(namespace),
            (None, None) => "the pod".into(),
        };
        let is_named = || !kueue.workloads.naming(namespace, "Pod", &pod.name).is_empty() && pod.armed;
        Some(Self {
            is_strange: workload.is_none() && (is_owned || is_named() || stored(&name).is_some()),
            workload,
            bridge: stored(&bridge_name(&name)),
            members: Vec::new(),
            adapter,
            work,
            namespace,
            name,
            title,
            owner,
            owners,
        })
    }

    pub fn running(&self) -> impl Iterator<Item = &'a Sighting> {
        self.members.iter().map(|&(seen, _)| seen).filter(|seen| !seen.finished() && !seen.terminating)
    }

    pub fn rows(&self) -> impl Iterator<Item = &'a Row> {
        self.members.iter().filter(|(seen, _)| !seen.terminating).filter_map(|&(_, row)| row)
    }

    /// The queue that its label names.
    fn label(&self) -> Option<&'a String> {
        let label = match self.owner {
            Some(owner) => owner.object?.metadata.labels.get(keys::QUEUE),
            None => self.running().map(|seen| &seen.asks.queue).find(|queue| !queue.is_empty()),
        };
        label.filter(|queue| !queue.is_empty())
    }

    pub fn queue(&self) -> Option<&'a String> {
        self.workload.map(|workload| &workload.queue).or(self.label())
    }

    /// The queue that it was in before any move that is still under way.
    pub fn origin(&self) -> Option<&'a String> {
        self.bridge.and_then(Workload::moved_from).or(self.queue())
    }

    /// Whether all of it is armed, and counted in that queue.
    pub fn is_in(&self, queue: &String) -> bool {
        let is_armed =
            if self.owner.is_some() { self.label().is_some() } else { self.running().all(|it| it.pod.armed) };
        let holds = |workload: &Workload| workload.sound() && workload.leaving.is_none() && workload.queue == *queue;
        is_armed && self.workload.is_some_and(holds)
    }

    /// Its Workload, if Kueue's scheduler has admitted that.
    fn kueues_own(&self) -> Option<&'a Workload> {
        self.workload.filter(|workload| workload.cluster_queue.is_some() && !workload.reserved_by_us)
    }

    fn chain(&self) -> Vec<Link<'a>> {
        self.members[0].0.pod.chain(self.owners)
    }

    /// The label that its pods would lose on the way into that queue, and that their owner selects them by.
    fn selected_by(&self, queue: Option<&String>) -> Option<&'static str> {
        let lost = [keys::MANAGED].into_iter().chain((queue != self.label()).then_some(keys::QUEUE));
        let controllers = Vec::from_iter(self.running().filter_map(|seen| seen.pod.chain(self.owners).first()?.object));
        lost.filter(|_| self.owner.is_none()).find(|key| controllers.iter().any(|owner| owner.selects_by(key)))
    }

    /// Whether its next pods start only where a topology assignment lets them.
    pub fn needs_assignment(&self) -> bool {
        self.owner.and_then(|link| link.object).is_some_and(|owner| owner.gates_pods(keys::GATES[1]))
    }

    /// Why its Workload cannot be replaced by one in that queue.
    pub fn obstacle(&self, kueue: &Kueue, queue: Option<&String>) -> Option<Problem> {
        let (title, place) = (&self.title, shell(self.namespace));
        let unsupported = |why: &str, hint: &str| Some(Code::Unsupported.problem(format!("{title} {why}"), hint));
        let is_formed = self.running().any(|seen| seen.imported_with(&[keys::GROUP_NAME]));
        let is_served = serving::on_top(&self.chain()).is_some_and(|(_, top)| kueue.ledger().is_queued(&top));
        let is_armed = self.owner.map_or(self.running().any(|seen| seen.pod.armed), |_| self.label().is_some());
        if self.running().all(|seen| seen.pod.node.is_empty()) {
            Some(
                Code::NotScheduled.problem(
                    format!("{title} has not started"),
                    "change its queue label, which Kueue allows until then",
                ),
            )
        } else if is_formed || is_served {
            let hint = format!("run `importer release -n {place}` with a selector for it, and import it again");
            unsupported("was formed for an owner or a gang, which a move cannot take along", &hint)
        } else if self.is_strange || self.workload.is_some_and(|workload| workload.is_dispatched) {
            unsupported("has a Workload that an import could not make again", "let it finish in its queue")
        } else if let Some(key) = self.selected_by(queue) {
            unsupported(
                &format!("is selected by the label {key}, so its owner would replace it"),
                "let it finish in its queue",
            )
        } else if is_armed && self.workload.is_some_and(Workload::is_stopped) {
            unsupported("is being stopped by Kueue", "leave it out; `importer verify` says why")
        } else {
            self.owner_obstacle(kueue)
        }
    }

    fn owner_obstacle(&self, kueue: &Kueue) -> Option<Problem> {
        let (owner, title) = (self.owner?, &self.title);
        let refuse = |code: Code, why: &str| Some(code.problem(format!("{title} {why}"), "let it finish in its queue"));
        let is_queued_child = |link: &Link| kinds::of(link.reference).is_some() && kueue.ledger().is_queued(link);
        let has_queued_child = self.running().any(|seen| {
            let chain = seen.pod.chain(self.owners);
            chain.iter().take_while(|link| link.reference != owner.reference).any(is_queued_child)
        });
        let inherits_queue = |Owner { metadata, spec, .. }: &Owner| {
            metadata.labels.keys().eq([keys::QUEUE]) && keys::queue(&spec.template.metadata).is_some()
        };
        // Kueue keeps what it changed at the start only in the Workload, and puts that back when it suspends the owner.
        let was_edited = |workload: &Workload| {
            workload.checks.names().next().is_some() || workload.sets.iter().any(|set| set.min_count.is_some())
        };
        if owner.blueprint().is_some_and(|blueprint| blueprint.life != Life::Running) {
            Some(
                Code::Terminating
                    .problem(format!("{title} is suspended, has ended or is being deleted"), "nothing to do"),
            )
        } else if owner.object.is_some_and(|owner| owner.metadata.annotation(keys::QUEUE).is_some()) {
            refuse(
                Code::OwnerQueued,
                "names its queue in an annotation, so Kueue would suspend it without its Workload",
            )
        } else if owner.object.is_some_and(inherits_queue) {
            refuse(Code::OwnerQueued, "has no other label, so the API server would give it its template's queue")
        } else if has_queued_child {
            refuse(Code::OwnerQueued, "has made an object that names a queue too, which Kueue would suspend meanwhile")
        } else if self.kueues_own().is_some_and(was_edited) {
            refuse(
                Code::Unsupported,
                "may have been changed by an admission check or by partial admission, which only its Workload can undo",
            )
        } else {
            stays_claimed(kueue, &kinds::of(owner.reference)?.resource().key(self.namespace, &owner.reference.name))
        }
    }

    /// A move changes no template, since that could restart pods.
    pub fn next_pods_stay(&self, kueue: &Kueue, queue: &str) -> Option<Problem> {
        let chain = self.chain();
        let top = chain.last().filter(|top| self.owner.is_none_or(|owner| owner.reference != top.reference))?;
        let in_template = top.object.and_then(|owner| keys::queue(&owner.spec.template.metadata)).map(String::from);
        let handed_over = next_pods::handed_over(&chain).and_then(|(_, record)| Some(record.ok()?.queue));
        let native = self.kueues_own().map(|workload| workload.queue.clone());
        let own = top.object.and_then(|owner| kueue.settings.queue_of(&owner.metadata)).map(String::from);
        let old = in_template.or(handed_over).or(own).or(native).filter(|old| old != queue)?;
        Some(Code::ReplacementsEscape.problem(
            format!("the next pods of {} will still go to queue {old}", top.reference.title(self.namespace)),
            "change the queue in its template when you next roll it out",
        ))
    }
}

pub fn homes<'a>(kueue: &'a Kueue, audited: &Audited<'a>) -> Vec<Home<'a>> {
    let armed = audited.pods.iter().filter(|seen| seen.pod.armed);
    let groups = armed.filter_map(|seen| Some((&*seen.pod.namespace, &*seen.pod.group.as_ref()?.name))).collect();
    let (mut homes, mut rows) = (BTreeMap::new(), audited.rows.iter());
    for seen in audited.pods {
        let row = if seen.counts() { rows.next() } else { None };
        if let Some(home) = Home::of(kueue, seen, audited.owners, &groups) {
            homes.entry((home.namespace, home.name.clone())).or_insert(home).members.push((seen, row));
        }
    }
    homes.into_values().collect()
}

/// An audit names `repair` for each fault of a kind that it mends. This takes that back where it would refuse the work.
pub fn withdraw_hints(kueue: &Kueue, pods: &[Sighting], owners: &Owners, rows: &mut [Row]) {
    let is_mendable = |row: &Row| row.verdict.problems.iter().any(|problem| problem.is_mendable);
    if !rows.iter().any(is_mendable) {
        return;
    }
    let mut refused = HashMap::new();
    for home in homes(kueue, &Audited { namespaces: &[], pods, owners, rows, only_holders: None }) {
        if home.rows().any(is_mendable) && home.obstacle(kueue, home.queue()).is_some() {
            let is_ours =
                home.workload.is_some_and(|it| it.run.is_some()) || home.running().any(|it| it.pod.has_record);
            refused.extend(home.rows().map(|row| (row.pod.uid.clone(), is_ours)));
        }
    }
    for row in rows {
        let Some(&is_ours) = refused.get(&row.pod.uid) else { continue };
        for problem in row.verdict.problems.iter_mut().filter(|problem| problem.is_mendable) {
            *problem = problem
                .code
                .problem(&problem.message, without_repair(&problem.hint, &row.pod.namespace, is_ours))
                .into();
        }
    }
}

/// What is left to advise in place of that `hint`. `is_ours` is whether an import queued the work.
fn without_repair(hint: &str, namespace: &str, is_ours: bool) -> String {
    let repair = repair_in(namespace);
    match is_ours {
        true => hint.replace(&repair, &undo_and_import(namespace)),
        false if hint.starts_with("at once") => rescue(namespace, false),
        false => {
            hint.replace(&repair, "deleting the Workload would stop the pod; mend the cause, and let the work end")
        }
    }
}
