//! Tries one unit of each kind in each namespace, and lays what is refused on all its like.
//!
//! Across many namespaces, a check lets one stand for its peers. An import never does.

use std::collections::BTreeMap;

use anyhow::Result;
use futures::{StreamExt, future, stream};

use super::Refused;
use crate::cluster::Cluster;
use crate::commands::session::Session;
use crate::execute::probe::{Depth, Probed, probe};
use crate::k8s::peers::Trial;
use crate::scheduler::writer::Run;
use crate::verdict::problem::{Code, Problem};
use crate::verdict::row::Row;
use crate::verdict::unit::Unit;

/// A refusal that this many units in a row meet is taken to hold for all their like.
const MOST_TRIED: usize = 3;
/// Up to this many namespaces, trying each costs no more than finding out which are peers.
const FEW: usize = 10;

/// What a webhook may tell units apart by: it may refuse an owner and not a pod, or a new queue label and no other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Likeness<'u> {
    owner: Option<&'u str>,
    adds_queue_label: bool,
}

impl<'u> Likeness<'u> {
    fn of(unit: &'u Unit) -> Self {
        let owner = unit.whole.as_ref().filter(|whole| whole.arms_owner);
        Self { owner: owner.map(|whole| whole.gang.kind.as_str()), adds_queue_label: unit.adds_queue_label }
    }
}

/// The units of one namespace.
type Kinds<'u> = BTreeMap<Likeness<'u>, Vec<&'u Unit>>;

/// What the dry runs in one namespace came to.
#[derive(Default)]
struct Sampled {
    refused: Vec<Refused>,
    /// Whether a unit of each kind was tried, and accepted.
    has_passed: bool,
}

pub struct Sampler<'a> {
    pub session: &'a Session,
    pub cluster: &'a Cluster,
    pub run: Run<'a>,
    pub rows: &'a [Row],
    pub depth: Depth,
}

impl Sampler<'_> {
    /// A right, or the scheduler's own webhook, is the same for all. Anything else may lie with the one unit that was tried.
    fn is_general(&self, problem: &Problem) -> bool {
        problem.code == Code::CannotWrite || self.session.scheduler.explain(problem, "").is_some()
    }

    async fn try_in(&self, kinds: &Kinds<'_>) -> Sampled {
        let pods = |units: &[&Unit]| units.iter().flat_map(|unit| unit.rows()).collect::<Vec<_>>();
        let (mut refused, mut depth, mut settled) = (Vec::new(), self.depth, 0);
        for units in kinds.values() {
            for (tried, unit) in (1..=MOST_TRIED).zip(units) {
                let (protocol, _) = self.session.scheduler.import(self.run, unit, self.rows);
                let Some(Probed { subject, holder }) = probe(self.cluster, &*protocol, depth).await else { continue };
                if tried < MOST_TRIED && subject.iter().chain(&holder).any(|problem| !self.is_general(problem)) {
                    refused.extend(subject.into_iter().chain(holder).map(|problem| (problem, unit.rows())));
                    continue;
                }
                refused.extend(subject.map(|problem| (problem, pods(units))));
                refused.extend(holder.map(|problem| (problem, kinds.values().flat_map(|units| pods(units)).collect())));
                (depth, settled) = (Depth::Subject, settled + 1);
                break;
            }
        }
        Sampled { has_passed: refused.is_empty() && settled == kinds.len(), refused }
    }

    async fn try_in_each(&self, namespaces: Vec<&Kinds<'_>>) -> Vec<Sampled> {
        stream::iter(namespaces).map(|kinds| self.try_in(kinds)).buffered(self.session.workers).collect().await
    }

    fn trials(&self, kinds: &Kinds) -> Vec<Trial> {
        let mut trials = Vec::new();
        for unit in kinds.values().filter_map(|units| units.first()) {
            let (protocol, _) = self.session.scheduler.import(self.run, unit, self.rows);
            trials.extend([
                ("UPDATE", protocol.subjects().place().resource),
                ("CREATE", protocol.holder().resource.clone()),
            ]);
        }
        trials
    }

    /// Otherwise a Role may grant in one namespace what another lacks.
    async fn has_rights_everywhere(&self, trials: &[Trial]) -> bool {
        let verbs = |operation| if operation == "CREATE" { &["create"][..] } else { &["get", "list", "patch"] };
        let rights = trials.iter().flat_map(|(operation, kind)| verbs(*operation).iter().map(move |verb| (verb, kind)));
        future::join_all(rights.map(|(verb, kind)| self.cluster.may_everywhere(verb, kind)))
            .await
            .into_iter()
            .all(|may| may)
    }

    /// Sorts the namespaces into sets of peers. One that is like no other has a set to itself.
    async fn peers<'k, 'u>(&self, all: &'k BTreeMap<&str, Kinds<'u>>) -> Result<Vec<Vec<&'k Kinds<'u>>>> {
        let may_spare = self.depth == Depth::Creation && all.len() > FEW;
        let Some(gatekeepers) = (if may_spare { self.session.source.gatekeepers().await? } else { None }) else {
            return Ok(all.values().map(|kinds| vec![kinds]).collect());
        };
        let (mut alone, mut alike) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        let mut known = BTreeMap::new();
        for (namespace, kinds) in all {
            let likenesses = Vec::from_iter(kinds.keys().copied());
            if !known.contains_key(&likenesses) {
                let trials = self.trials(kinds);
                known.insert(likenesses.clone(), self.has_rights_everywhere(&trials).await.then_some(trials));
            }
            // Kueue's webhooks for owners look for a default queue in the namespace.
            let arms_only_pods = likenesses.iter().all(|likeness| likeness.owner.is_none());
            let is_even_handed = |hook: &_| arms_only_pods && self.session.scheduler.is_even_handed(hook);
            match known[&likenesses].as_ref().and_then(|trials| gatekeepers.profile(namespace, trials, is_even_handed))
            {
                Some(profile) => alike.entry((profile, likenesses)).or_default().push(kinds),
                None => alone.push(vec![kinds]),
            }
        }
        Ok(alone.into_iter().chain(alike.into_values()).collect())
    }

    /// Gives what was refused, and the number of namespaces that were spared their dry runs.
    pub async fn try_all(&self, units: &[Unit]) -> Result<(Vec<Refused>, usize)> {
        let mut all = BTreeMap::<&str, Kinds>::new();
        for unit in units {
            let kinds = all.entry(&self.rows[unit.first_row()].pod.namespace).or_default();
            kinds.entry(Likeness::of(unit)).or_default().push(unit);
        }
        let sets = self.peers(&all).await?;
        let mut sampled = self.try_in_each(sets.iter().map(|peers| peers[0]).collect()).await;
        // A refusal may lie with one pod, so it says nothing of the other namespaces.
        let (mut doubted, mut spared) = (Vec::new(), 0);
        for (peers, first) in sets.iter().zip(&sampled) {
            if first.has_passed {
                spared += peers.len() - 1;
            } else {
                doubted.extend(&peers[1..]);
            }
        }
        sampled.extend(self.try_in_each(doubted).await);
        Ok((sampled.into_iter().flat_map(|sampled| sampled.refused).collect(), spared))
    }
}
