//! Makes one unit of a gang of Volcano's: a new group, or the pods that are to join one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::members::Members;
use crate::k8s::selector::{Operator, Selector};
use crate::kueue::install::behaviour::Answer;
use crate::kueue::owners::gang::{
    check_name_is_free, imported_workload, is_assigned_enough, most_pod_sets, partly_out, two_queues,
};
use crate::kueue::owners::group::members::{is_counted, role_of};
use crate::kueue::workload::{Set, Workload};
use crate::kueue::{Kueue, keys};
use crate::text::count;
use crate::verdict::judged::{Judged, flag_all, spread};
use crate::verdict::layout::Layout;
use crate::verdict::placement::{Placement, Priority, PriorityClass, spots};
use crate::verdict::problem::{Code, Problem};
use crate::verdict::sighting::Sighting;
use crate::verdict::totals::undo_and_import;
use crate::verdict::unit::{Admission, Formed, PodSet, Unit, Whole};

const ONE_BY_ONE: &str = "pass --allow SplitsGang to import its pods one by one";

/// The role of each member, by its UID.
type Roles = HashMap<String, String>;

/// A gang, as far as it is imported.
struct Forming<'a> {
    kueue: &'a Kueue,
    members: &'a Members<'a>,
    /// The positions of its pods in scope that run, and are not armed.
    waiting: Vec<usize>,
    /// The pods that have the group's name.
    named: Vec<&'a Sighting>,
}

pub fn gather(kueue: &Kueue, members: &Members, pods: &mut [Judged]) -> Option<Unit> {
    let is_waiting = |&at: &usize| !pods[at].pod.armed && !pods[at].verdict.has(Code::NotScheduled);
    let waiting = members.in_scope.iter().copied().filter(is_waiting).collect();
    let named = members.seen.iter().copied().filter(|seen| members.is_named(&seen.pod)).collect();
    let forming = Forming { kueue, members, waiting, named };
    let workload = forming.begun(pods).map_err(|problem| flag_all(&members.in_scope, pods, problem)).ok()?;
    if forming.waiting.iter().all(|&at| pods[at].is_left_out()) {
        return None;
    }
    forming.unit(workload, pods).map_err(|problem| flag_all(&forming.waiting, pods, problem)).ok()
}

/// Kueue's webhook never gives these pods a role, so any name will do. One for each charge keeps every charge exact.
fn role_for(placement: &Placement) -> String {
    let mut hash = Sha256::new_with_prefix([u8::from(placement.spot.is_some())]);
    for line in &placement.lines {
        hash.update(format!("{} {} {}\n", line.resource, line.flavor, line.amount));
    }
    format!("{:.8x}", hash.finalize())
}

impl<'a> Forming<'a> {
    /// The Workload that an earlier run has armed some of the gang for.
    fn begun(&self, pods: &mut [Judged]) -> Result<Option<&'a Workload>, Problem> {
        let Members { tie, gang, title, in_scope, .. } = self.members;
        let all = || self.named.iter().map(|seen| &seen.pod).chain(in_scope.iter().map(|&at| &pods[at].pod));
        if !all().any(|pod| pod.armed) {
            return Ok(None);
        }
        let has_record = all().any(|pod| pod.has_record);
        let workload = imported_workload(&self.kueue.workloads, &tie.namespace, &gang.name, title, has_record)?;
        let roles: HashMap<&str, &str> = self.named.iter().map(|seen| (&*seen.pod.uid, role_of(seen))).collect();
        for &at in in_scope {
            if pods[at].pod.armed {
                let role = roles.get(&*pods[at].pod.uid).copied();
                pods[at].already_imported(workload.placement(role));
            }
        }
        Ok(Some(workload))
    }

    fn conflict(&self, why: &str) -> Problem {
        let Members { tie, title, .. } = self.members;
        Code::WorkloadConflict
            .problem(format!("{title} is partly imported, but {why}"), undo_and_import(&tie.namespace))
    }

    /// Whether all its running pods are in scope, and bound for one queue.
    fn check_whole(&self, pods: &[Judged]) -> Result<(), Problem> {
        let title = &self.members.title;
        let waiting = || self.waiting.iter().map(|&at| &pods[at]);
        let left_out = waiting().filter(|judged| judged.is_left_out()).map(|judged| &*judged.pod.name);
        let missing: Vec<&str> = left_out.chain(self.members.hidden()).collect();
        if !missing.is_empty() {
            let problem = partly_out(title, &missing);
            return Err(Problem { hint: format!("{}; or {ONE_BY_ONE}", problem.hint), ..problem });
        }
        let queues: BTreeSet<&str> = waiting().filter_map(Judged::queue).collect();
        if queues.len() > 1 {
            return Err(two_queues(title, queues));
        }
        // Kueue judges a group by whichever member it lists first, and counts every pod that has its name.
        let uids: BTreeSet<&str> = waiting().map(|judged| &*judged.pod.uid).collect();
        if self.named.iter().any(|seen| !seen.pod.armed && !uids.contains(&*seen.pod.uid)) {
            return Err(self.conflict("a member has ended since that run was cut short"));
        }
        let joining = self.members.seen.iter().filter(|seen| uids.contains(&*seen.pod.uid));
        if joining.chain(&self.named).map(|seen| seen.max_seconds).collect::<BTreeSet<_>>().len() > 1 {
            return Err(self.disagree(keys::MAX_SECONDS));
        }
        Ok(())
    }

    fn disagree(&self, key: &str) -> Problem {
        let message = format!("the pods of {} disagree on {key}", self.members.title);
        Code::Unsupported.problem(message, format!("give them all the same label, or {ONE_BY_ONE}"))
    }

    /// One priority serves the gang: that of the label which all have, or else the highest.
    fn priority(&self, placements: &[&Placement]) -> Result<Option<Priority>, Problem> {
        let priorities = || placements.iter().filter_map(|placement| placement.priority.as_ref());
        let highest = priorities().max_by_key(|priority| priority.value);
        let is_labelled = priorities().any(|priority| matches!(priority.class, PriorityClass::Workload(_)));
        if is_labelled && priorities().any(|priority| Some(priority) != highest) {
            return Err(self.disagree(keys::PRIORITY_CLASS));
        }
        Ok(highest.cloned())
    }

    /// A gang of which no pod is armed. Its pods that have ended are no part of the group.
    fn begin(&self, pods: &[Judged]) -> Result<(Admission, Roles), Problem> {
        let Members { tie, gang, title, in_scope, .. } = self.members;
        if self.waiting.len() < in_scope.len() && Some(self.waiting.len() as u32) < tie.min_members {
            let message = format!("only some pods of {title} are on a node yet");
            return Err(Code::GroupIncomplete.problem(message, format!("import it once all run, or {ONE_BY_ONE}")));
        }
        let (mut by_role, mut roles) = (BTreeMap::<String, Vec<&Placement>>::new(), Roles::new());
        for Judged { pod, placement, .. } in self.waiting.iter().map(|&at| &pods[at]) {
            let Some(placement) = placement.as_deref() else { continue };
            let role = role_for(placement);
            roles.insert(pod.uid.to_string(), role.clone());
            by_role.entry(role).or_default().push(placement);
        }
        let most = most_pod_sets(&self.kueue.settings, Answer::maybe);
        if by_role.len() > most {
            let message =
                format!("{title} has pods of {} sizes or flavors, and a Workload holds at most {most}", by_role.len());
            return Err(Code::Unsupported.problem(message, ONE_BY_ONE));
        }
        let mut sets = Vec::new();
        for (name, alike) in &by_role {
            let count = alike.len() as u32;
            let layout = Layout::of(spots(alike), count, |wish| wish.rank);
            sets.push(PodSet { name: name.clone(), count, charged: count, lines: alike[0].lines.clone(), layout });
        }
        let placements: Vec<&Placement> = by_role.into_values().flatten().collect();
        let place = placements.first().map(|&first| first.clone()).unwrap_or_default();
        let admission = Admission::new(Placement { priority: self.priority(&placements)?, ..place }, sets);
        let listed = Vec::from_iter(self.waiting.iter().map(|&at| &pods[at].pod));
        check_name_is_free(&self.kueue.workloads, &tie.namespace, &gang.name, &listed, &admission)?;
        Ok((admission, roles))
    }

    /// Pods that are not armed were cut off by a crash, or have replaced a member. Each needs a free place with just its
    /// charge, since Kueue deletes members that are too many, and counts one that is being deleted until it has gone.
    fn join(&self, workload: &Workload, pods: &[Judged]) -> Result<(Admission, Roles), Problem> {
        let counted = || self.named.iter().filter(|seen| is_counted(seen));
        let mut roles: Roles = counted().map(|seen| (seen.pod.uid.to_string(), role_of(seen).into())).collect();
        let mut taken = HashMap::<&str, u32>::new();
        for seen in counted() {
            *taken.entry(role_of(seen)).or_default() += 1;
        }
        for Judged { pod, placement, .. } in self.waiting.iter().map(|&at| &pods[at]) {
            let charges = |set: &&Set| {
                placement.as_ref().is_some_and(|asked| asked.queue == workload.queue && *asked.lines == *set.lines)
            };
            let own = roles.get(&*pod.uid);
            let is_open = |set: &&Set| match own {
                Some(role) => *role == set.name,
                None => taken.get(&*set.name).copied().unwrap_or(0) < set.count,
            };
            let Some(set) = workload.sets.iter().filter(charges).find(is_open) else {
                return Err(
                    self.conflict("its Workload has no free place in that queue with the charge of its newer pods")
                );
            };
            *taken.entry(&set.name).or_default() += u32::from(own.is_none());
            roles.insert(pod.uid.to_string(), set.name.clone());
        }
        let running = self.members.seen.iter().filter(|seen| !seen.finished());
        let seated = running.filter_map(|seen| Some((roles.get(&*seen.pod.uid)?.as_str(), &seen.pod)));
        if !is_assigned_enough(self.kueue, workload, seated) {
            return Err(self.conflict("its newer pods are not where its topology assignment counts them"));
        }
        Ok((workload.admission(), roles))
    }

    /// Finds all its pods, and perhaps others.
    fn selector(&self, roles: &Roles) -> Selector {
        let seated = Vec::from_iter(self.members.seen.iter().filter(|seen| roles.contains_key(&*seen.pod.uid)));
        match Vec::from_iter(BTreeSet::from_iter(seated.iter().map(|seen| seen.job_label.as_deref())))[..] {
            [Some((key, value))] if seated.len() == roles.len() => Selector::default().and(key, Operator::In, &[value]),
            _ => Selector::default(),
        }
    }

    /// What follows from the pods alone being labelled, and not what makes them.
    fn warn(&self, size: u32, pods: &mut [Judged]) {
        let title = &self.members.title;
        // Its owner has been flagged unless Kueue will queue its next pods, as a LocalQueue named default makes it do.
        let (fate, hint) = match self.waiting.iter().any(|&at| pods[at].verdict.has(Code::ReplacementsEscape)) {
            true => ("starts outside Kueue", "run the import again, which makes it a member".into()),
            false => ("gets a Workload of its own", format!("undo and import the rest again then, or {ONE_BY_ONE}")),
        };
        for &at in &self.waiting {
            pods[at].verdict.problems.retain(|problem| problem.code != Code::ReplacementsEscape);
        }
        if self.waiting.iter().any(|&at| pods[at].pod.controller.is_some()) {
            let message =
                format!("a pod that replaces one of {title} {fate}, while the gang's Workload keeps its place");
            flag_all(&self.waiting, pods, Code::ReplacementsEscape.problem(message, hint));
        }
        // Kueue takes a group to be ready only while all its members are there, and Ready (`PodsReady`).
        if self.kueue.settings.waits_for_pods() {
            let problem = Code::MemberLossEvicts.problem(
                format!(
                    "if one of the {} of {title} ends or is replaced, waitForPodsReady can evict the rest after its recoveryTimeout",
                    count(size as usize, "pod")
                ),
                format!("turn waitForPodsReady off while it runs, or {ONE_BY_ONE}"),
            );
            flag_all(&self.waiting, pods, problem);
        }
    }

    /// Each pod is reported with the charge of its set.
    fn unit(&self, workload: Option<&Workload>, pods: &mut [Judged]) -> Result<Unit, Problem> {
        self.check_whole(pods)?;
        spread(&self.waiting, pods);
        pods[self.waiting[0]].verdict.pass()?;
        let (admission, roles) = workload.map_or_else(|| self.begin(pods), |workload| self.join(workload, pods))?;
        for set in &admission.sets {
            let placement = Arc::new(admission.placement(set));
            for &at in &self.waiting {
                if roles.get(&*pods[at].pod.uid) == Some(&set.name) {
                    pods[at].charge_as(&placement);
                }
            }
        }
        let size: u32 = admission.sets.iter().map(|set| set.count).sum();
        self.warn(size, pods);
        // Kueue would otherwise keep the quota until all have succeeded, and no replacement comes to it by itself.
        let annotations =
            [(keys::GROUP_TOTAL.into(), size.to_string()), (keys::RETRIABLE.into(), "false".into())].into();
        let (uids, selector) = (roles.keys().cloned().collect(), self.selector(&roles));
        let owner_uid = self.members.tie.uid.clone();
        let formed = Formed { owner_uid, selector, specs: Vec::new(), ranks: Vec::new(), roles, annotations };
        let whole =
            Whole { gang: self.members.gang.clone(), arms_owner: false, uids, by_label: false, formed: Some(formed) };
        Ok(Unit { joins: workload.is_some(), ..Unit::new(&self.waiting, pods, Some(whole), Arc::new(admission)) })
    }
}
