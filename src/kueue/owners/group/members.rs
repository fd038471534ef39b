//! Who is in a pod group, and whether all of them are there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::k8s::pod::Phase;
use crate::kueue::keys;
use crate::kueue::owners::adapter::Around;
use crate::kueue::owners::gang::{partly_out, two_queues};
use crate::text::count;
use crate::verdict::judged::Judged;
use crate::verdict::listed::Gang;
use crate::verdict::problem::{Code, Problem};
use crate::verdict::sighting::Sighting;
use crate::verdict::unit::{Admission, Unit, Whole};

pub fn role_of(member: &Sighting) -> &str {
    member.role().unwrap_or_default()
}

/// Whether Kueue counts the member towards its role (`isPodRunnableOrSucceeded`).
pub fn is_counted(member: &Sighting) -> bool {
    member.phase != Phase::Failed && !(member.terminating && member.pod.node.is_empty())
}

pub struct Group<'a> {
    pub namespace: Box<str>,
    pub gang: Arc<Gang>,
    pub title: String,
    /// Its running pods in scope, by their positions. Never empty.
    pub in_scope: Vec<usize>,
    /// All pods that carry its name, finished or not, in scope or not.
    pub members: Vec<&'a Sighting>,
}

impl<'a> Group<'a> {
    /// Each group that has a pod in scope, but for those that are being formed for an owner or a gang of Volcano's.
    pub fn all(pods: &[Judged], &Around { others, ref claims, .. }: &Around<'a>) -> Vec<Self> {
        let claimed: BTreeSet<usize> = claims.iter().flat_map(|claim| &claim.members).map(|&(at, _)| at).collect();
        let mut found = BTreeMap::<_, (Vec<usize>, Vec<&Sighting>)>::new();
        for (at, judged @ Judged { pod, .. }) in pods.iter().enumerate() {
            if let Some(gang) = pod.group.as_ref().filter(|_| !claimed.contains(&at) && !judged.is_in_formed_gang()) {
                found.entry((&*pod.namespace, gang)).or_default().0.push(at);
            }
        }
        for seen in others {
            if let Some((_, members)) =
                seen.pod.group.as_ref().and_then(|gang| found.get_mut(&(&*seen.pod.namespace, gang)))
            {
                members.push(seen);
            }
        }
        let group = |((namespace, gang), (in_scope, members)): ((&str, &Arc<Gang>), _)| {
            let title = format!("pod group {namespace}/{}", gang.name);
            Self { namespace: namespace.into(), gang: gang.clone(), title, in_scope, members }
        };
        found.into_iter().map(group).collect()
    }

    pub fn counted(&self) -> impl Iterator<Item = &'a Sighting> {
        self.members.iter().copied().filter(|member| is_counted(member))
    }

    /// The counted members of each role. Kueue sorts a group's pod sets by name.
    pub fn roles(&self) -> BTreeMap<&'a str, Vec<&'a Sighting>> {
        let mut roles = BTreeMap::<_, Vec<_>>::new();
        for member in self.counted() {
            roles.entry(role_of(member)).or_default().push(member);
        }
        roles
    }

    /// Kueue makes no Workload for too few members, and deletes those that are too many.
    fn check_size(&self) -> Result<(), Problem> {
        let title = &self.title;
        let totals: BTreeSet<Option<u32>> = self.counted().map(|member| member.membership.as_ref()?.total).collect();
        let [Some(total)] = Vec::from_iter(totals)[..] else {
            let message = format!("the members of {title} lack or disagree on {}", keys::GROUP_TOTAL);
            return Err(Code::GroupIncomplete.problem(message, "give each the same annotation"));
        };
        let staying = self.counted().filter(|member| !member.terminating).count();
        let leaving = if staying < self.counted().count() { ", and more that are being deleted" } else { "" };
        if staying != total as usize || !leaving.is_empty() {
            let message =
                format!("{title} should have {}, but has {staying}{leaving}", count(total as usize, "member"));
            return Err(
                Code::GroupIncomplete.problem(message, "import it when exactly its members run or have succeeded")
            );
        }
        Ok(())
    }

    /// Whether all of it is there, in scope, and bound for one queue.
    pub fn check_whole(&self, pods: &[Judged]) -> Result<(), Problem> {
        self.check_size()?;
        let in_scope = || self.in_scope.iter().map(|&at| &pods[at]);
        let taken: BTreeSet<&str> =
            in_scope().filter(|judged| !judged.is_left_out()).map(|judged| &*judged.pod.name).collect();
        let running = self.counted().filter(|member| !member.finished());
        let missing: Vec<&str> = running.map(|member| &*member.pod.name).filter(|name| !taken.contains(name)).collect();
        if !missing.is_empty() {
            return Err(partly_out(&self.title, &missing));
        }
        let named = self.members.iter().map(|member| member.asks.queue.as_str());
        let queues: BTreeSet<&str> =
            in_scope().filter_map(Judged::queue).chain(named).filter(|queue| !queue.is_empty()).collect();
        if queues.len() > 1 {
            return Err(two_queues(&self.title, queues));
        }
        // Kueue reads this from whichever member it lists first.
        if self.members.iter().any(|member| member.max_seconds != self.members[0].max_seconds) {
            return Err(self.disagree(keys::MAX_SECONDS));
        }
        Ok(())
    }

    pub fn disagree(&self, key: &str) -> Problem {
        Code::Unsupported
            .problem(format!("the members of {} disagree on {key}", self.title), "give them all the same label")
    }

    /// The unit that imports those of its pods which are `waiting`.
    pub fn unit(&self, waiting: &[usize], pods: &[Judged], admission: Admission) -> Unit {
        let whole = Whole {
            gang: self.gang.clone(),
            arms_owner: false,
            uids: self.counted().map(|member| member.pod.uid.to_string()).collect(),
            by_label: self.members.iter().filter_map(|member| member.membership.as_ref()).all(|place| place.by_label),
            formed: None,
        };
        Unit::new(waiting, pods, Some(whole), Arc::new(admission))
    }
}
