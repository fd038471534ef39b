//! A pod group as one unit. Kueue deletes all members together, so it is imported whole or not at all.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use crate::k8s::names;
use crate::k8s::pod::Phase;
use crate::kueue::charge::place;
use crate::kueue::check::refusals::already_managed;
use crate::kueue::check::settle::flag_all;
use crate::kueue::install::behaviour::{Answer, Behaviour};
use crate::kueue::workload::Workload;
use crate::kueue::workload::conflict::{doomed, in_the_way, is_only_for};
use crate::kueue::{Kueue, keys};
use crate::text::{count, some_of};
use crate::verdict::problem::{Code, Problem};
use crate::verdict::row::{Gang, Placement, PodSet, PriorityClass, Row, Unit, Whole, flavors, spread};
use crate::verdict::sighting::Sighting;
use crate::verdict::totals::undo_and_import;

pub fn role_of(member: &Sighting) -> &str {
    member.member.as_ref().map_or("", |member| &member.role)
}

/// Whether Kueue counts the member towards its role (`isPodRunnableOrSucceeded`).
pub fn is_counted(member: &Sighting) -> bool {
    member.phase != Phase::Failed && !(member.terminating && member.row.node.is_empty())
}

/// Whether the user's own choice leaves the pod out.
pub fn left_out(row: &Row) -> bool {
    row.has(Code::SkippedByRule) || row.has(Code::NotInPlan)
}

pub fn partly_out(title: &str, missing: &[&str]) -> Problem {
    Code::GroupIncomplete.problem(
        format!("{title} is partly out of scope, or skipped: {}", some_of(missing, 3)),
        "widen the scope and the mapping to all its pods, or skip them all",
    )
}

/// The one placement of pods that share a set. Where they differ in size, each is charged as the largest.
pub fn common(title: &str, placements: &[&Placement]) -> Result<Placement, Problem> {
    let queues: BTreeSet<&str> = placements.iter().map(|placement| placement.queue.as_str()).collect();
    if queues.len() > 1 {
        return Err(two_queues(title, queues));
    }
    let mut lines = BTreeMap::new();
    for line in placements.iter().flat_map(|placement| &placement.lines) {
        let largest = lines.entry(&line.resource).or_insert_with(|| line.clone());
        largest.amount = largest.amount.max(line.amount);
        if largest.flavor != line.flavor {
            let used: BTreeSet<_> =
                placements.iter().filter_map(|p| flavors(&p.lines).get(line.resource.as_str()).copied()).collect();
            return Err(Code::NoMatchingFlavor.problem(
                format!(
                    "like pods of {title} run on different flavors ({}), but can be charged to only one",
                    some_of(used, 4)
                ),
                "give the queue a flavor that spans those nodes, or skip these pods with a rule",
            ));
        }
    }
    let first = placements.first().map(|&placement| placement.clone()).unwrap_or_default();
    Ok(Placement { lines: lines.into_values().collect(), ..first })
}

fn two_queues(title: &str, queues: BTreeSet<&str>) -> Problem {
    Code::QueueConflict.problem(
        format!("the pods of {title} go to different queues: {}", some_of(queues, 4)),
        "map them all to one queue",
    )
}

struct Group<'a> {
    title: String,
    pods: &'a [usize],
    members: &'a [&'a Sighting],
}

impl Group<'_> {
    fn counted(&self) -> impl Iterator<Item = &Sighting> {
        self.members.iter().copied().filter(|member| is_counted(member))
    }

    fn check_whole(&self, rows: &[Row]) -> Result<(), Problem> {
        let title = &self.title;
        let incomplete = |message: String, hint: &str| Err(Code::GroupIncomplete.problem(message, hint));
        let totals: BTreeSet<Option<u32>> = self.counted().map(|member| member.member.as_ref()?.total).collect();
        let [Some(total)] = Vec::from_iter(totals)[..] else {
            return incomplete(
                format!("the members of {title} lack or disagree on {}", keys::GROUP_TOTAL),
                "give each the same annotation",
            );
        };
        let staying = self.counted().filter(|member| !member.terminating).count();
        if staying != total as usize || staying != self.counted().count() {
            let leaving = if staying < self.counted().count() { ", and more that are being deleted" } else { "" };
            let message =
                format!("{title} should have {}, but has {staying}{leaving}", count(total as usize, "member"));
            return incomplete(message, "import it when exactly its members run or have succeeded");
        }
        let in_scope: BTreeSet<&str> =
            self.pods.iter().map(|&pod| &rows[pod]).filter(|row| !left_out(row)).map(|row| &*row.name).collect();
        let running = self.counted().filter(|member| !member.finished());
        let missing: Vec<&str> =
            running.map(|member| &*member.row.name).filter(|name| !in_scope.contains(name)).collect();
        if !missing.is_empty() {
            return Err(partly_out(title, &missing));
        }
        let mapped =
            self.pods.iter().filter_map(|&pod| rows[pod].placement.as_ref()).map(|placement| placement.queue.as_str());
        let queues: BTreeSet<&str> =
            mapped.chain(self.members.iter().map(|member| member.queue())).filter(|queue| !queue.is_empty()).collect();
        if queues.len() > 1 {
            return Err(two_queues(title, queues));
        }
        // Kueue reads these from whichever member it lists first.
        if self.members.iter().any(|member| member.max_seconds != self.members[0].max_seconds) {
            return Err(self.disagree(keys::MAX_SECONDS));
        }
        Ok(())
    }

    fn disagree(&self, key: &str) -> Problem {
        Code::Unsupported
            .problem(format!("the members of {} disagree on {key}", self.title), "give them all the same label")
    }

    fn whole(&self, gang: Arc<Gang>, sets: Vec<PodSet>) -> Option<Box<Whole>> {
        let by_label = self.members.iter().filter_map(|seen| seen.member.as_ref()).all(|member| member.by_label);
        Some(Box::new(Whole {
            gang,
            by_label,
            uids: self.counted().map(|member| member.row.uid.to_string()).collect(),
            sets,
        }))
    }
}

impl Kueue {
    /// `pods` are the group's rows, and `members` all pods that carry its name.
    pub fn fold_group(&self, gang: Arc<Gang>, pods: &[usize], members: &[&Sighting], rows: &mut [Row]) -> Option<Unit> {
        let Gang::Group(name) = &*gang else { return None };
        let namespace = rows[*pods.first()?].namespace.clone();
        let group = Group { title: format!("pod group {namespace}/{name}"), pods, members };
        let existing = self.workloads.named(&namespace, name);
        if pods.iter().all(|&pod| left_out(&rows[pod]) || rows[pod].has(Code::AlreadyManaged)) {
            return None;
        }
        if members.iter().any(|member| member.row.armed) {
            return Self::fold_armed(gang.clone(), &group, existing, rows);
        }
        let planned = self.plan_group(name, &group, rows).and_then(|sets| {
            let owned = |w: &Workload| w.is_group && members.iter().any(|member| w.owned_by(&member.row.uid));
            let of_members =
                members.iter().flat_map(|member| self.workloads.naming(&namespace, "Pod", &member.row.name));
            let mut rivals = existing.into_iter().chain(of_members.filter(|workload| workload.name != *name));
            match rivals.find(|w| w.name != *name || !w.state(&sets, owned(w), true).resumable()) {
                // No member is armed, and only members can run under a group's own Workload.
                Some(rival) if rival.is_group => {
                    Err(in_the_way(rival, rival.name == *name && is_only_for(rival, |_| true)))
                }
                Some(rival) => Err(in_the_way(
                    rival,
                    is_only_for(rival, |name| members.iter().any(|member| &*member.row.name == name)),
                )),
                None => Ok(sets),
            }
        });
        let sets = planned.map_err(|problem| flag_all(pods, rows, problem)).ok()?;
        if members.iter().any(|member| member.phase == Phase::Succeeded) && self.settings.waits_for_pods() {
            flag_all(pods, rows, self.finished_members(&group.title));
        }
        // The API server holds a Workload to its limit, so trying costs nothing.
        if sets.len() > self.most_pod_sets(Answer::surely) {
            rows[pods[0]]
                .caveats
                .push("a group has more roles than some releases of Kueue take: 8 before 0.18, and 10 before 0.19");
        }
        Some(Unit { rows: pods.to_vec(), whole: group.whole(gang, sets) })
    }

    /// How many roles a Workload holds: `surely`, or `maybe`.
    fn most_pod_sets(&self, holds: fn(Answer) -> bool) -> usize {
        let limits = [(Behaviour::EighteenPodSets, 18), (Behaviour::TenPodSets, 10)];
        limits.into_iter().find(|&(limit, _)| holds(self.settings.has(limit))).map_or(8, |(_, most)| most)
    }

    /// Kueue takes a group to be ready only while every member is Ready, which one that has succeeded never is again.
    fn finished_members(&self, title: &str) -> Problem {
        let message = format!(
            "a member of {title} has succeeded, so waitForPodsReady would evict the rest after its recoveryTimeout"
        );
        match self.settings.config_known() {
            true => Code::NotReady.waivable(message, "turn waitForPodsReady off, let the group finish"),
            false => Code::FinishedMembers.problem(
                message,
                "pass --kueue-config to find out whether that is on; from Kueue 0.19 it is by default",
            ),
        }
    }

    /// A group of which Kueue already manages some member: imported, half imported, or its own.
    fn fold_armed(gang: Arc<Gang>, group: &Group, existing: Option<&Workload>, rows: &mut [Row]) -> Option<Unit> {
        let namespace = rows[group.pods[0]].namespace.clone();
        let has_record = group.members.iter().any(|member| member.row.has_record);
        let workload = match existing {
            Some(workload) if workload.run.is_some() && workload.sound() => Ok(workload),
            Some(workload) if workload.run.is_none() && !has_record => Err(already_managed()),
            Some(workload) => Err(doomed(
                &group.title,
                &namespace,
                &format!("its Workload {}", workload.doom().unwrap_or("is finished".into())),
                has_record,
            )),
            None => Err(doomed(&group.title, &namespace, "it has no Workload", has_record)),
        };
        let workload = workload.map_err(|problem| flag_all(group.pods, rows, problem)).ok()?;
        let roles: HashMap<&str, &str> =
            group.members.iter().map(|member| (&*member.row.name, role_of(member))).collect();
        let placement = |row: &Row| workload.placement(roles.get(&*row.name).copied());
        let (armed, waiting): (Vec<usize>, Vec<usize>) = group.pods.iter().partition(|&&pod| rows[pod].armed);
        for pod in armed {
            let placement = placement(&rows[pod]);
            rows[pod].already_imported(placement);
        }
        // The rest were cut off by a crash, or have joined since. They go in only where the Workload has room for them.
        spread(&waiting, rows);
        if waiting.iter().any(|&pod| !rows[pod].importable()) {
            return None;
        }
        let fits = |row: &Row| {
            let charged = placement(row);
            let merged = row.placement.as_ref().and_then(|asked| common(&group.title, &[&charged, asked]).ok());
            workload.set(roles.get(&*row.name).copied()).is_some() && merged.is_some_and(|merged| merged == charged)
        };
        let has_room = workload
            .sets
            .iter()
            .all(|set| group.counted().filter(|member| role_of(member) == set.name).count() <= set.count as usize);
        let same_limit = group.members.iter().all(|member| member.max_seconds == workload.max_seconds);
        let unarmed =
            group.members.iter().filter(|member| !member.row.armed && !member.finished() && !member.terminating);
        if !(has_room && same_limit && unarmed.count() == waiting.len() && waiting.iter().all(|&pod| fits(&rows[pod])))
        {
            let problem = Code::WorkloadConflict.problem(
                format!("{} is imported, but its newer members are out of scope, too many, or do not fit its queue and charge", group.title),
                format!("Kueue deletes surplus members, so at once, {}", undo_and_import(&namespace)),
            );
            flag_all(&waiting, rows, problem);
            return None;
        }
        let sets = workload.sets.iter().map(|set| PodSet {
            name: set.name.clone(),
            count: set.count,
            charged: set.count.saturating_sub(set.reclaimed),
            placement: Arc::new(workload.placement(Some(&set.name))),
        });
        (!waiting.is_empty()).then(|| Unit { rows: waiting, whole: group.whole(gang, sets.collect()) })
    }

    fn plan_group(&self, name: &str, group: &Group, rows: &mut [Row]) -> Result<Vec<PodSet>, Problem> {
        let title = &group.title;
        let unsupported = |why: &str| Code::Unsupported.problem(format!("{title} {why}"), "skip its pods with a rule");
        group.check_whole(rows)?;
        spread(group.pods, rows);
        let first = &rows[group.pods[0]];
        if let Some(blocker) = first.blocker() {
            return Err((**blocker).clone());
        }
        let queue = first.placement.as_ref().map(|placement| placement.queue.as_str()).unwrap_or_default();
        let placed: HashMap<&str, &Arc<Placement>> =
            group.pods.iter().filter_map(|&pod| Some((&*rows[pod].name, rows[pod].placement.as_ref()?))).collect();
        let mut roles = BTreeMap::<&str, Vec<&Sighting>>::new();
        group.counted().for_each(|member| roles.entry(role_of(member)).or_default().push(member));
        let most = self.most_pod_sets(Answer::maybe);
        if roles.len() > most {
            return Err(unsupported(&format!("has {} roles, and a Workload holds at most {most}", roles.len())));
        }
        if !names::is_subdomain(name) || roles.keys().any(|role| names::namespace(role).is_err()) {
            return Err(unsupported("has a name or a role that a Workload cannot have"));
        }
        let mut sets = Vec::new();
        for (role, members) in roles {
            let running: Vec<&Placement> =
                members.iter().filter_map(|member| placed.get(&*member.row.name)).map(|&p| &**p).collect();
            let detail = members[0].member.as_deref();
            let placement = match detail.and_then(|detail| detail.pod.as_ref()).filter(|_| running.is_empty()) {
                None => common(title, &running)?,
                Some(succeeded) => {
                    let mut row = Row { allowed: first.allowed, ..Row::of(succeeded) };
                    let placement = place(self, succeeded, queue, &mut row);
                    row.blocker().map_or(Ok(placement), |blocker| Err((**blocker).clone()))?
                }
            };
            let frees =
                self.settings.has(Behaviour::ReclaimsPods).surely() && !detail.is_some_and(|detail| detail.serving);
            let keeps_quota = |member: &&&Sighting| !member.finished() || !frees;
            let charged = members.iter().filter(keeps_quota).count() as u32;
            sets.push((role, members.len() as u32, charged, placement));
        }
        // One priority serves the group: its label's, or else that of the first role with a class.
        let priorities: Vec<_> = sets.iter().filter_map(|set| set.3.priority.clone()).collect();
        let labelled = priorities.iter().any(|priority| matches!(priority.class, PriorityClass::Workload(_)));
        if labelled
            && priorities.iter().chain(placed.values().filter_map(|p| p.priority.as_ref())).any(|p| *p != priorities[0])
        {
            return Err(group.disagree(keys::PRIORITY_CLASS));
        }
        let priority = priorities.iter().find(|priority| priority.class != PriorityClass::None).or(priorities.first());
        let sets: Vec<PodSet> = sets
            .into_iter()
            .map(|(role, count, charged, placement)| PodSet {
                name: role.into(),
                count,
                charged,
                placement: Arc::new(Placement { priority: priority.cloned(), ..placement }),
            })
            .collect();
        let set_of: HashMap<&str, _> =
            group.counted().map(|m| (&*m.row.name, sets.iter().find(|set| set.name == role_of(m)))).collect();
        for &pod in group.pods {
            rows[pod].placement = set_of.get(&*rows[pod].name).copied().flatten().map(|set| set.placement.clone());
        }
        Ok(sets)
    }
}
