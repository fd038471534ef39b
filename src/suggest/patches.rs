//! Decides which owners get a patch. Applying all that is printed must cost no pod, so any other is held back.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::family::{Family, Future};
use super::rollout::{Traffic, Way};
use crate::k8s::floor::Floor;
use crate::scheduler::Scheduler;
use crate::scheduler::draft::{Available, Crowding, Manifest, Next, Renewal};
use crate::text::some_of;
use crate::verdict::target::Target;
use crate::verdict::totals::Quota;

#[derive(Default)]
pub struct Patches {
    pub safe: Vec<Manifest>,
    pub held_back: Vec<Manifest>,
    pub notes: Vec<String>,
}

/// The cluster as it will be once the mapping's pods are imported.
pub struct Outlook<'a> {
    pub scheduler: &'a dyn Scheduler,
    pub available: Available,
    /// The same as it is now, for a patch that is applied before the import.
    pub available_now: Available,
    /// That of a check of the mapping.
    pub quota: &'a [Quota],
    pub floor: &'a Floor,
}

/// What pods that change their flavor could do, in words, by the title of the owner.
#[derive(Default)]
struct Moves {
    /// Others could take the quota for its next pods.
    crowded: BTreeMap<String, String>,
    /// Its next pods could take that of pods which are yet to be imported.
    early: BTreeMap<String, String>,
}

fn crowded_out(next: &Next, Crowding { flavor, rivals }: &Crowding, owners: &[&Family]) -> String {
    let rivals = rivals.iter().map(|&at| owners[at]);
    let rivals = some_of(rivals.map(|rival| format!("{} {}/{}", rival.kind, rival.namespace, rival.name)), 3);
    // An owner that reuses its own room lets go of it only for a moment.
    let is_brief = next.extra() == 0 && !matches!(next.renewal, Renewal::Scheduled { .. });
    let (when, other_way) =
        if is_brief { ("if they roll at the same time, ", "roll one after the other, ") } else { ("", "") };
    format!(
        "{when}{rivals} could move to flavor {flavor} and keep the quota that its next pods need. \
         Give those pods a nodeSelector for the nodes that they are on, {other_way}or add nodes and quota"
    )
}

/// The rollouts of the patches so far, which may all be applied at once.
struct Rollouts<'a> {
    traffic: Traffic<'a>,
    /// Those that are safe only while there is room.
    preempting: Vec<Way<'a>>,
}

impl<'a> Rollouts<'a> {
    /// Takes in one more, unless `preemptor` could then delete a pod.
    fn admit(&mut self, way: Way<'a>, preemptor: &str) -> Result<(), String> {
        if !way.outranks_any() {
            self.traffic.add(&way, 1);
            return Ok(());
        }
        if let Some(victims) = way.victims(&Traffic::default()) {
            let why = if way.is_measured() {
                "the nodes lack room for its new pods beside the old"
            } else {
                "the room on the nodes is unknown"
            };
            return Err(format!("{why}, so {preemptor} could PREEMPT pods of lower priority: {victims}"));
        }
        let mut all = self.traffic.clone();
        all.add(&way, 1);
        for each in self.preempting.iter().chain([&way]) {
            all.add(each, -1);
            if let Some(victims) = each.victims(&all) {
                return Err(format!(
                    "while other pods are being placed too, {preemptor} could PREEMPT pods of lower priority: {victims}. Draft again once those run"
                ));
            }
            all.add(each, 1);
        }
        self.traffic = all;
        self.preempting.push(way);
        Ok(())
    }
}

impl<'a> Outlook<'a> {
    fn way(&self, next: &'a Next) -> Result<Way<'a>, String> {
        Way::of(self.scheduler, next, &self.available, self.floor)
    }

    fn moves(&self, families: &'a [Family]) -> Moves {
        let (owners, nexts): (Vec<&Family>, Vec<&Next>) =
            families.iter().filter_map(|family| Some((family, family.next()?))).unzip();
        let (roaming, mut moves) = (self.scheduler.roaming(&nexts, self.quota), Moves::default());
        for (at, crowding) in roaming.crowded {
            moves.crowded.insert(owners[at].title(), crowded_out(nexts[at], &crowding, &owners));
        }
        for (at, flavor) in roaming.early {
            let why = format!(
                "until the running pods are imported, its next pods could take their quota on flavor {flavor}. Import, and draft again"
            );
            moves.early.insert(owners[at].title(), why);
        }
        moves
    }

    /// What would keep the next pods of each owner from running, once they are queued.
    pub fn obstacles(&self, families: &'a [Family]) -> Vec<String> {
        let moves = self.moves(families);
        let obstacle = |family: &'a Family| {
            let why = self.way(family.next()?).map_or_else(Some, |way| way.dead_end());
            let why = why.or_else(|| moves.crowded.get(&family.title()).cloned())?;
            Some(format!("Not decided, for {}: {why}.", family.title()))
        };
        families.iter().filter_map(obstacle).collect()
    }

    fn patch(&self, family: &Family, next: &Next) -> Value {
        let template = self.scheduler.template_patch(next.queue);
        let spec = match (next.renewal, self.scheduler.target()) {
            // Kueue queues each Job whole, by the Job's own label.
            (Renewal::Scheduled { .. }, Target::Kueue) => json!({"jobTemplate": template}),
            (Renewal::Scheduled { .. }, Target::Volcano) => json!({"jobTemplate": {"spec": {"template": template}}}),
            _ => json!({"template": template}),
        };
        let metadata = json!({"name": family.name, "namespace": family.namespace});
        json!({"apiVersion": family.api_version, "kind": family.kind, "metadata": metadata, "spec": spec})
    }

    /// What applying the patch does, or why it is held back.
    fn effect(
        &self,
        way: Way<'a>,
        next: &'a Next,
        restarts: bool,
        contest: Option<&String>,
        rollouts: &mut Rollouts<'a>,
    ) -> Result<String, String> {
        let preemptor = self.scheduler.preemptor().filter(|_| restarts);
        // Of the two, the loss of a pod is the one to tell of.
        let would_preempt = preemptor.is_some() && way.victims(&Traffic::default()).is_some();
        if let Some(why) = way.dead_end().filter(|_| !would_preempt) {
            return Err(why);
        }
        // Until the pods that run are counted, a flavor whose nodes are full still seems to have room.
        let early = Way::of(self.scheduler, next, &self.available_now, self.floor).ok().and_then(|way| way.dead_end());
        if early.is_some() && !would_preempt {
            return Err("until the running pods are imported, its next pods could be given a flavor whose nodes are full. Import, and draft again".into());
        }
        if let Some(why) = contest.filter(|_| !would_preempt) {
            return Err(why.clone());
        }
        let doubt = if way.is_measured() { "" } else { " Not checked: whether the nodes have room for that." };
        if let Some(preemptor) = preemptor {
            rollouts.admit(way, preemptor)?;
        }
        Ok(match next.renewal {
            _ if restarts => format!("RESTARTS PODS: it starts a rollout.{doubt}"),
            Renewal::Scheduled { .. } => "Leaves running pods alone: it applies from the next Job on.".into(),
            _ => "Leaves running pods alone: it applies to pods made from now on.".into(),
        })
    }

    pub fn patches(&self, families: &'a [Family]) -> Patches {
        let (mut patches, mut left_out, mut due) = (Patches::default(), Vec::new(), Vec::new());
        let mut opted_out = Vec::new();
        for family in families {
            let name = || format!("{} {}/{}", family.kind, family.namespace, family.name);
            match &family.future {
                Future::Queued => {}
                Future::LeftOut => left_out.push(name()),
                Future::OptedOut => opted_out.push(name()),
                Future::Undecided(why) => patches.notes.push(format!("Not decided: {} {why}.", family.title())),
                Future::Patchable { next, restarts } => match self.way(next) {
                    Ok(way) => due.push((family, next, *restarts, way)),
                    Err(why) => patches.notes.push(format!("Not decided, for {}: {why}.", family.title())),
                },
            }
        }
        if !left_out.is_empty() {
            patches.notes.push(format!("Left out, as the mapping says: {}.", some_of(left_out, 10)));
        }
        if !opted_out.is_empty() {
            patches.notes.push(format!("Left out, as they have opted out: {}.", some_of(opted_out, 10)));
        }
        // Those that can preempt come last, so that each is judged with all the others under way.
        due.sort_by_cached_key(|(.., way)| way.outranks_any());
        let mut rollouts = Rollouts { traffic: Traffic::waiting(self.scheduler, self.floor), preempting: Vec::new() };
        let moves = self.moves(families);
        for (family, next, restarts, way) in due {
            let (title, object) = (family.title(), self.patch(family, next));
            let contest = moves.crowded.get(&title).or(moves.early.get(&title));
            match self.effect(way, next, restarts, contest, &mut rollouts) {
                Ok(effect) => patches.safe.push(Manifest { comment: vec![format!("{title}. {effect}")], object }),
                Err(why) => patches
                    .held_back
                    .push(Manifest { comment: vec![format!("HELD BACK, for {title}: {why}.")], object }),
            }
        }
        patches
    }
}
