//! What was preempted or evicted, pieced together from what the cluster still holds. It keeps no lasting record of that.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::jiff::Timestamp;

use super::problem::{Code, Finding};
use super::sighting::Sighting;
use crate::k8s::event::{Actor, Event};
use crate::k8s::trouble::{Remark, Trouble};

/// How far the history reaches, as a line under "Not checked".
pub const REACH: &str =
    "evictions whose pods and Workloads are gone, once their Events have expired, which by default takes an hour";
pub const REACH_OF_FILES: &str = "evictions whose pods and Workloads are gone, unless the files hold their Events";
pub const NO_EVENTS: &str = "Events could not be read, so an eviction whose pod and Workload are gone would be missed";
const UID_LENGTH: usize = 36;

#[derive(Clone, Debug)]
pub struct Eviction {
    /// As in "Pod team-a/web-0".
    pub object: String,
    /// Those of the pods or the owner that were stopped, by which two accounts of one eviction are matched.
    pub uids: Vec<String>,
    pub actor: Actor,
    /// In the actor's own words.
    pub message: String,
    /// The work that it made room for, if that is still known.
    pub preemptor: Option<String>,
    /// Of the last time.
    pub time: Option<Timestamp>,
    pub times: u32,
}

/// What a scheduler's holders tell.
#[derive(Debug, Default)]
pub struct Recollection {
    pub evictions: Vec<Eviction>,
    /// The work that each holder or owner stands for, by UID.
    pub titles: HashMap<String, String>,
}

fn actor_of(mark: &Remark) -> Actor {
    match mark.reason.as_str() {
        _ if mark.kind == "TerminationTarget" => Actor::Kueue,
        "PreemptionByScheduler" if mark.message.starts_with("volcano") => Actor::Volcano,
        "PreemptionByScheduler" => Actor::KubeScheduler,
        "TerminationByKubelet" => Actor::Kubelet,
        "DeletionByTaintManager" | "DeletionByPodGC" => Actor::ControllerManager,
        _ => Actor::Client,
    }
}

/// Kueue and kube-scheduler name a preemptor only by its UID.
fn uids_in(message: &str) -> impl Iterator<Item = &str> {
    message.split(|c: char| !c.is_ascii_hexdigit() && c != '-').filter(|word| word.len() == UID_LENGTH)
}

fn title(seen: &Sighting) -> String {
    format!("Pod {}/{}", seen.pod.namespace, seen.pod.name)
}

fn once(object: String, uid: &str, actor: Actor, message: &str, time: Option<Timestamp>) -> Eviction {
    Eviction { object, uids: vec![uid.into()], actor, message: message.into(), preemptor: None, time, times: 1 }
}

/// One entry for each object that was stopped, the latest first.
pub fn evictions(pods: &[Sighting], events: &[Event], held: Recollection) -> Vec<Eviction> {
    let mut accounts = Vec::new();
    for seen in pods {
        if let Some(Trouble::Stopped(mark)) = seen.trouble.as_deref() {
            accounts.push(once(title(seen), &seen.pod.uid, actor_of(mark), &mark.message, mark.last_transition_time));
        }
    }
    // Events come last, and the latest last of all, since they say most.
    let mut events = Vec::from_iter(events);
    events.sort_by_key(|event| (event.time(), &event.message));
    for event in events {
        let Some(actor) = event.actor() else { continue };
        let about = &event.involved_object;
        let object = format!("{} {}/{}", about.kind, about.namespace, about.name);
        accounts.push(once(object, &about.uid, actor, &event.message, event.time()));
    }
    let mut by_uid: BTreeMap<String, Eviction> = accounts.into_iter().map(|one| (one.uids.concat(), one)).collect();

    let mut all = Vec::new();
    for of_holder in held.evictions {
        let mut is_told = false;
        for uid in &of_holder.uids {
            if let Some(told) = by_uid.get_mut(uid).filter(|told| told.actor == of_holder.actor) {
                is_told = true;
                // A group's count is not that of each member.
                told.times = if of_holder.uids.len() == 1 { of_holder.times } else { 1 };
            }
        }
        all.extend((!is_told).then_some(of_holder));
    }
    all.extend(by_uid.into_values());
    if !all.is_empty() {
        let pods: HashMap<&str, &Sighting> = pods.iter().map(|seen| (&*seen.pod.uid, seen)).collect();
        let name = |uid: &str| held.titles.get(uid).cloned().or_else(|| pods.get(uid).map(|seen| title(seen)));
        for eviction in &mut all {
            eviction.preemptor = uids_in(&eviction.message).find_map(name);
        }
    }
    all.sort_by(|a, b| b.time.cmp(&a.time).then_with(|| a.object.cmp(&b.object)));
    all
}

impl Eviction {
    pub fn by(&self) -> &'static str {
        match self.actor {
            Actor::Kueue => "Kueue",
            Actor::Volcano => "Volcano",
            Actor::KubeScheduler => "kube-scheduler",
            Actor::Kubelet => "the kubelet",
            Actor::ControllerManager => "kube-controller-manager",
            Actor::Client => "a drain or another eviction request",
        }
    }

    /// The message, with the preemptor's name where that is known.
    pub fn why(&self) -> String {
        let Some(preemptor) = &self.preemptor else { return self.message.clone() };
        let cause = self.message.split_once(" due to ").and_then(|(_, rest)| rest.split(';').next());
        format!("preempted for {preemptor}{}", cause.map(|cause| format!(", due to {cause}")).unwrap_or_default())
    }

    pub fn finding(&self) -> Finding {
        let hint = match self.actor {
            Actor::Kueue | Actor::Volcano if self.message.starts_with("Preempted") => {
                "if that was not meant, change the queue's preemption policy, its quota, or the work's priority"
            }
            Actor::Kueue | Actor::Volcano => "if that was not meant, mend the cause before the work runs again",
            Actor::KubeScheduler => {
                "it goes by PriorityClass when nodes are full, whatever the queues say; keep quota within what the nodes hold"
            }
            Actor::Kubelet | Actor::ControllerManager | Actor::Client => "no queue caused this; look at the pod's node",
        };
        let mut when = Vec::from_iter((self.times > 1).then(|| format!("{} times, the last", self.times)));
        when.push(self.time.map_or("at an unknown time".into(), |time| format!("at {time}")));
        Finding {
            problem: Code::Evicted.problem(format!("stopped by {}: {}", self.by(), self.why()), hint),
            object: Some(format!("{} ({})", self.object, when.join(" "))),
        }
    }
}
