//! What ties one unit to Kueue: which marks a release takes off it, why it may have to stay, and what its next pods will meet.

use super::undo::only_waits;
use crate::k8s::blueprint::Life;
use crate::k8s::owner::{Link, Owner};
use crate::kueue::next_pods::obstacles::has_default_queue;
use crate::kueue::owners::serving::kinds as serving;
use crate::kueue::queues::checks::Checker;
use crate::kueue::workload::Workload;
use crate::kueue::{Kueue, keys};
use crate::text::shell;
use crate::verdict::marks::OF_FORMED_GROUP;
use crate::verdict::problem::{Code, Finding, Problem};
use crate::verdict::sighting::Sighting;
use crate::verdict::target::Target;
use crate::verdict::trust;

pub struct Tied<'a> {
    pub kueue: &'a Kueue,
    pub namespace: &'a str,
    pub workload: Option<&'a Workload>,
    /// The owner that is armed, if it is one that Kueue can suspend.
    pub owner: Option<&'a Owner>,
    pub members: &'a [&'a Sighting],
    /// From the pods' controller up to their top owner.
    pub above: &'a [Link<'a>],
    /// Whether the release takes the queue out of that top owner's templates.
    pub is_followed: bool,
}

/// Says so if Kueue queues new work in the namespace that names no queue.
pub fn catch_all(kueue: &Kueue, namespace: &str) -> Option<Finding> {
    let (message, hint) = if kueue.settings.config.manage_jobs_without_queue_name {
        ("under manageJobsWithoutQueueName, Kueue still holds back all new work here", "turn that setting off")
    } else if has_default_queue(kueue, namespace) {
        ("its LocalQueue default still takes in all new work", "delete that LocalQueue, which stops nothing that runs")
    } else {
        return None;
    };
    let (problem, object) = (Code::StillQueued.problem(message, hint), Some(format!("Namespace {namespace}")));
    kueue.settings.watches(namespace).then_some(Finding { problem, object })
}

impl Tied<'_> {
    fn living(&self) -> impl Iterator<Item = &&Sighting> {
        self.members.iter().filter(|seen| !seen.finished() && !seen.terminating)
    }

    /// Whether the pods name their queue of their own accord, so that their successors will too.
    fn names_own_queue(&self) -> bool {
        let in_template = |link: &Link| link.object.is_some_and(|it| keys::queue(&it.spec.template.metadata).is_some());
        let is_own = |seen: &&Sighting| !seen.asks.queue.is_empty() && !seen.imported_with(&[keys::QUEUE]);
        self.above.iter().any(in_template) || self.living().any(is_own)
    }

    /// Kueue takes every pod that names a group for a member, managed or not, and deletes them all together. So the pods lose
    /// that name wherever a successor may come that Kueue manages.
    fn breaks_up_group(&self) -> bool {
        let is_open = self.names_own_queue() || catch_all(self.kueue, self.namespace).is_some();
        let is_begun = self.members.iter().any(|seen| seen.imported_with(&[keys::GROUP_NAME]));
        self.owner.is_none() && self.members.iter().any(|seen| seen.pod.group.is_some()) && (is_open || is_begun)
    }

    /// An owner that selects its pods by a label disowns one that loses it, and makes another.
    fn selecting_by(&self, key: &str) -> Option<&Link<'_>> {
        self.above.first().filter(|link| self.owner.is_none() && link.object.is_some_and(|owner| owner.selects_by(key)))
    }

    /// The labels, annotations and finalizers to take off.
    pub fn keys(&self) -> Vec<&'static str> {
        let mut keys = trust::keys_of(Target::Kueue).to_vec();
        keys.retain(|key| self.selecting_by(key).is_none());
        keys.extend(OF_FORMED_GROUP.into_iter().filter(|_| self.breaks_up_group()));
        // On the pod of an owner that serves, it shows that the owner has not left yet.
        keys.extend(self.above.iter().all(|link| serving::of(link.reference).is_none()).then_some(keys::PARENT));
        keys
    }

    /// Why there is nothing to release yet.
    pub fn waiting(&self) -> Option<Problem> {
        let life = self.owner.and_then(|owner| Some(owner.blueprint.as_ref()?.life));
        let is_queued = self.owner.is_some_and(|owner| self.kueue.settings.queue_of(&owner.metadata).is_some());
        let are_gated = self.living().next().is_some() && self.living().all(|seen| seen.gated);
        // Whatever has a Workload and no pods yet, be it of a kind that is not known or could not be read.
        let is_unstarted = |workload: &Workload| {
            let is_of_owner = workload.owners.iter().any(|owner| owner.controller && !owner.is("", "Pod"));
            is_of_owner && workload.run.is_none() && !workload.admitted && !workload.finished() && !workload.deleting
        };
        let waits = match life {
            Some(life) => life == Life::Suspended && is_queued,
            None => are_gated || (self.members.is_empty() && self.workload.is_some_and(is_unstarted)),
        };
        waits.then(only_waits)
    }

    /// MultiKueue deletes the copy on the worker cluster when the Workload ends, on either side.
    fn is_of_multikueue(&self, workload: &Workload) -> bool {
        let checks = &self.kueue.queues.checks;
        workload.is_dispatched
            || workload.checks.names().any(|name| matches!(checks.checker(name), Checker::MultiKueue))
    }

    /// `is_crowded` is whether the unit has several Workloads.
    fn odd_workload(&self, is_unknown: bool, is_crowded: bool) -> Option<Problem> {
        let workload = self.workload.filter(|workload| !workload.finished())?;
        let has_variants = !self.kueue.workloads.naming(self.namespace, "Workload", &workload.name).is_empty();
        let is_elastic = self.owner.is_some_and(|owner| owner.metadata.annotation(keys::ELASTIC) == Some("true"));
        let why = if self.is_of_multikueue(workload) {
            "is run by MultiKueue, which would delete it on the worker cluster if it lost its Workload"
        } else if is_elastic {
            "is elastic, so each of its pods has a scheduling gate that only Kueue lifts"
        } else if is_crowded || has_variants {
            "has several Workloads, which cannot be taken out together"
        } else if is_unknown && workload.run.is_none() {
            "is of a kind that this release does not know, so it cannot tell what Kueue would do to it"
        } else {
            return None;
        };
        let hint = "let it finish in its queue, or create it anew with no queue; --keep-going releases the rest";
        Some(Code::Unsupported.problem(format!("{} {why}", workload.title()), hint))
    }

    /// Kueue arms the pods of such an owner again, and gives it a new Workload that has to wait.
    fn kept_by_owner(&self) -> Option<Problem> {
        let is_queued = |link: &&Link| serving::of(link.reference).is_some() && self.kueue.ledger().is_queued(link);
        let link = self.above.iter().rfind(is_queued).filter(|_| !self.is_followed)?;
        let title = link.reference.title(self.namespace);
        let why = match link.object?.metadata.owner_references.first() {
            Some(above) => format!("{above} owns it and would put the label back"),
            None => "its selector has the label too".into(),
        };
        Some(Code::OwnerQueued.problem(
            format!("{title} names a queue and {why}, so Kueue would take its pods up again"),
            "take the queue out of its source with its next planned rollout; --keep-going releases the rest",
        ))
    }

    fn kept_by_selector(&self) -> Option<Problem> {
        let of_group = [keys::QUEUE, keys::GROUP_NAME, keys::PREBUILT].into_iter().filter(|_| self.breaks_up_group());
        let (key, link) = of_group.chain([keys::MANAGED]).find_map(|key| Some((key, self.selecting_by(key)?)))?;
        Some(Code::Unsupported.problem(
            format!(
                "{} selects its pods by {key}, and would replace any that lost it",
                link.reference.title(self.namespace)
            ),
            "create it anew with another selector and no queue; --keep-going releases the rest",
        ))
    }

    /// The API server gives the labels of its template to a Job that is left with none.
    fn would_inherit_queue(&self) -> Option<Problem> {
        let (Owner { metadata, spec, .. }, link) = (self.owner?, self.above.first()?);
        let is_only_label = metadata.labels.keys().eq([keys::QUEUE]) && keys::queue(&spec.template.metadata).is_some();
        let (kind, namespace, name) =
            (link.reference.kind.to_lowercase(), shell(self.namespace), shell(&metadata.name));
        is_only_label.then(|| {
            Code::OwnerQueued.problem(
                format!(
                    "{} has no other label, so it would get the queue back from its template",
                    link.reference.title(self.namespace)
                ),
                format!("run `kubectl -n {namespace} label {kind} {name} released=true`, then the same command again"),
            )
        })
    }

    /// Why it cannot leave, beyond what keeps imported work from being undone.
    pub fn refusal(&self, is_unknown: bool, is_crowded: bool) -> Option<Problem> {
        self.odd_workload(is_unknown, is_crowded)
            .or_else(|| self.kept_by_owner())
            .or_else(|| self.kept_by_selector())
            .or_else(|| self.would_inherit_queue())
    }

    /// Whether Kueue put a scheduling gate into the owner's templates when it started it. Those cannot change while it runs.
    fn has_gated_templates(&self, owner: &Owner) -> bool {
        let runs = owner.blueprint.as_ref().is_some_and(|it| it.life == Life::Running);
        // Some kinds keep what Kueue adds apart from their templates.
        let is_placed = |it: &Workload| !it.reserved_by_us && it.sets.iter().any(|set| set.assignment.is_some());
        keys::GATES.iter().any(|gate| owner.gates_pods(gate)) || (runs && self.workload.is_some_and(is_placed))
    }

    /// Why a pod that is made after the release would never start.
    pub fn held_next_pods(&self) -> Option<Problem> {
        if let Some(owner) = self.owner.filter(|owner| self.has_gated_templates(owner)) {
            let title = self.workload.map_or_else(|| owner.metadata.name.clone(), Workload::title);
            return Some(Code::NextPodsHeld.waivable(
                format!("Kueue has put the scheduling gate {} into the templates of {title}, and would not lift it from its next pods", keys::GATES[1]),
                "let it finish in its queue",
            ));
        }
        let top = self.above.last().filter(|_| !self.is_followed && self.breaks_up_group())?;
        let is_queued = self.names_own_queue() || catch_all(self.kueue, self.namespace).is_some();
        is_queued.then(|| {
            Code::NextPodsHeld.waivable(
                format!(
                    "{} would queue a replacement for any of these pods, and Kueue would hold it back until a whole new group had come",
                    top.reference.title(self.namespace)
                ),
                "let the group finish in its queue",
            )
        })
    }

    /// Says so if the owner's next pods will be queued all the same.
    pub fn queued_next_pods(&self) -> Option<Finding> {
        let top = self.above.last().filter(|_| !self.is_followed && self.living().next().is_some())?;
        let is_made = self.owner.is_some_and(|owner| owner.metadata.uid != top.reference.uid);
        let is_native = self.workload.is_some_and(|workload| workload.run.is_none());
        let problem = Code::StillQueued.problem(
            "what the owner makes names a queue, which release cannot change there, so its next pods will still be queued",
            format!("remove {} from its source, and until it runs from that, keep its queue", keys::QUEUE),
        );
        (self.names_own_queue() || (is_made && is_native))
            .then(|| Finding { problem, object: Some(top.reference.title(self.namespace)) })
    }
}
