//! Decides which owners get a patch. Applying all that is printed must cost no pod, so any other is held back.

use serde_json::{Value, json};

use super::family::{Family, Future};
use super::rollout::{Traffic, Way};
use crate::k8s::floor::Floor;
use crate::scheduler::Scheduler;
use crate::scheduler::draft::{Available, Manifest, Next, Renewal};
use crate::text::some_of;
use crate::verdict::target::Target;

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
    pub floor: &'a Floor,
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

    /// What would keep the next pods of each owner from running, once they are queued.
    pub fn obstacles(&self, families: &'a [Family]) -> Vec<String> {
        let obstacle = |family: &'a Family| {
            let why = self.way(family.next()?).map_or_else(Some, |way| way.dead_end())?;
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
        for family in families {
            match &family.future {
                Future::Queued => {}
                Future::LeftOut => left_out.push(format!("{} {}/{}", family.kind, family.namespace, family.name)),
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
        // Those that can preempt come last, so that each is judged with all the others under way.
        due.sort_by_cached_key(|(.., way)| way.outranks_any());
        let mut rollouts = Rollouts { traffic: Traffic::waiting(self.scheduler, self.floor), preempting: Vec::new() };
        for (family, next, restarts, way) in due {
            let (title, object) = (family.title(), self.patch(family, next));
            match self.effect(way, next, restarts, &mut rollouts) {
                Ok(effect) => patches.safe.push(Manifest { comment: vec![format!("{title}. {effect}")], object }),
                Err(why) => patches
                    .held_back
                    .push(Manifest { comment: vec![format!("HELD BACK, for {title}: {why}.")], object }),
            }
        }
        patches
    }
}
