//! Finds what a release takes out, holds that to the flags and the plan, and tries its writes.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use futures::{StreamExt, stream};

use crate::cli::ReleaseArgs;
use crate::commands::installed::Wishes;
use crate::commands::session::{self, Session, unrecorded};
use crate::commands::undo::find::{Choice, Surveyed, has_our_mark, owner_kinds};
use crate::commands::{ending, next_pods, probes};
use crate::execute::probe::{Depth, Probed, probe, rehearse_all};
use crate::handover::proposal::Proposal;
use crate::k8s::object::Meta;
use crate::k8s::resource::Resource;
use crate::k8s::webhook::Mutators;
use crate::kueue::protocol::departures::may_be_queued;
use crate::kueue::protocol::undo::label_left_behind;
use crate::policy::release_plan::ReleasePlan;
use crate::report::{Command, Report};
use crate::scheduler::protocol::{Locator, Protocol};
use crate::scheduler::writer::{Departure, Departures, Found};
use crate::stop::Stop;
use crate::terminal;
use crate::text::did_you_mean;
use crate::verdict::problem::{Code, Codes, Problem};
use crate::verdict::sighting::Sighting;
use crate::verdict::target::Target;

/// What stays the same each time that a release reads the cluster.
pub struct Order<'a> {
    pub args: &'a ReleaseArgs,
    pub plan: Option<ReleasePlan>,
    pub id: String,
    pub stop: &'a Stop,
}

pub struct Planned {
    pub surveyed: Surveyed,
    /// What has to be done before the units can leave, each with the title of its unit.
    pub first: Vec<(String, Box<dyn Protocol>)>,
}

fn members<'a>(departure: &Departure, pods: &'a [Sighting]) -> Vec<&'a Sighting> {
    departure.unit.pods.iter().map(|&pod| &pods[pod]).collect()
}

/// Keeps the first reason why it cannot leave.
fn refuse(departure: &mut Departure, problem: Problem) {
    if departure.unit.protocol.is_ok() {
        departure.unit.protocol = Err(problem);
    }
}

/// What the flags choose. An owner leaves together with its pods. What is half-way out names no queue, and is in any.
fn keep_chosen(all: &mut Departures, args: &ReleaseArgs, choice: &Choice) {
    let is_from = |queue: &str| {
        args.from_queue.is_empty() || queue.is_empty() || args.from_queue.iter().any(|name| name == queue)
    };
    all.units.retain(|departure| is_from(departure.queue.as_deref().unwrap_or_default()));
    let chosen = all.units.iter().map(|departure| &departure.unit).filter(|unit| choice.takes_unit(unit));
    let followed: BTreeSet<&String> = chosen.filter_map(|unit| unit.follows.as_ref()).collect();
    all.take_backs.retain(|proposal @ Proposal { hand_over, .. }| {
        is_from(&hand_over.queue) && (choice.takes_owner(proposal) || followed.contains(&hand_over.uid))
    });
    all.units.retain(|Departure { unit, .. }| unit.follows.is_some() || choice.takes_unit(unit));
}

/// A queue that is misspelt would only look empty. One that has been deleted is still named by its work.
fn check_queues(session: &Session, all: &Departures, wanted: &[String]) -> Result<()> {
    let of_owners = all.take_backs.iter().map(|proposal| &*proposal.hand_over.queue);
    let of_units = all.units.iter().filter_map(|departure| departure.queue.as_deref());
    let known: BTreeSet<&str> = of_owners.chain(of_units).chain(all.queues.iter().map(String::as_str)).collect();
    if let Some(name) = wanted.iter().find(|name| !known.contains(name.as_str())) {
        let place = if let [only] = &session.namespaces[..] { format!("namespace {only}") } else { "scope".into() };
        bail!("there is no LocalQueue {name} in {place}{}; check --from-queue", did_you_mean(name, known.into_iter()));
    }
    Ok(())
}

/// Tries the write that each unit cannot leave without, and in each namespace the rights to its Workloads.
async fn rehearse(session: &Session, mutators: &Mutators, units: &mut [Departure]) -> Result<()> {
    let (cluster, bar) = (session.cluster()?, terminal::progress("Trying", None));
    let open = || units.iter().enumerate().filter_map(|(at, it)| Some((at, it.unit.protocol.as_ref().ok()?)));
    let samples: BTreeMap<&str, usize> = open().map(|(at, protocol)| (&*protocol.holder().namespace, at)).collect();
    let try_one = async |at: usize, protocol: &dyn Protocol| {
        let depth = if samples[&*protocol.holder().namespace] == at { Depth::Everything } else { Depth::Subject };
        let Probed { mut subject, holder } = probe(cluster, protocol, depth).await.unwrap_or_default();
        for first in &units[at].first {
            subject = subject.or(rehearse_all(cluster, &**first).await.err());
        }
        bar.inc(1);
        let neighbours = |problem: Problem| {
            let near = open().filter(|(_, other)| other.holder().namespace == protocol.holder().namespace);
            Vec::from_iter(near.map(|(other, _)| (other, problem.clone())))
        };
        Vec::from_iter(subject.map(|problem| (at, problem)).into_iter().chain(holder.into_iter().flat_map(neighbours)))
    };
    let tries = stream::iter(open()).map(|(at, protocol)| try_one(at, &**protocol));
    let mut refused = tries.buffered(session.workers).concat().await;
    bar.finish_and_clear();
    for (at, problem) in probes::try_exposed(session, mutators, open()).await? {
        refused.extend((problem.code == Code::WebhookRewrites).then_some((at, problem)));
    }
    // An outage says nothing about what is allowed, and the write itself is tried again and again.
    for (at, problem) in refused.into_iter().filter(|(_, problem)| problem.code != Code::WriteFailed) {
        refuse(&mut units[at], problem);
    }
    Ok(())
}

/// The namespace of a unit that is a lone pod, and can leave.
fn lone_pod(departure: &Departure) -> Option<(&str, &dyn Protocol)> {
    let protocol = departure.unit.protocol.as_deref().ok().filter(|_| departure.queue.is_some())?;
    let is_lone = matches!(protocol.subjects(), Locator::One(key) if key.resource == Resource::pods());
    is_lone.then_some((&*protocol.holder().namespace, protocol))
}

/// The namespaces in which a lone pod can leave, but has to keep its queue's name. One pod stands for all.
async fn keeping_labels(session: &Session, units: &[Departure]) -> Result<BTreeSet<String>> {
    let (cluster, samples) = (session.cluster()?, BTreeMap::from_iter(units.iter().filter_map(lone_pod)));
    let try_one = async |(namespace, protocol): (&str, &dyn Protocol)| {
        let is_refused = rehearse_all(cluster, protocol).await.is_err_and(|it| it.code == Code::WebhookRefuses);
        Vec::from_iter(is_refused.then(|| namespace.to_owned()))
    };
    Ok(stream::iter(samples).map(try_one).buffered(session.workers).concat().await.into_iter().collect())
}

/// An owner whose pods Kueue forms into groups does not leave without them, and no unit leaves without its owner.
fn bind_to_owners(units: &mut [Departure], take_backs: &mut [Proposal], may_hold_back: bool) {
    let mut owners: BTreeMap<String, &mut Proposal> =
        take_backs.iter_mut().map(|proposal| (proposal.hand_over.uid.clone(), proposal)).collect();
    for Departure { unit, .. } in units.iter().filter(|departure| departure.is_formed && may_hold_back) {
        if let (Some(proposal), Err(problem)) =
            (unit.follows.as_ref().and_then(|uid| owners.get_mut(uid)), &unit.protocol)
        {
            proposal.verdict.insist(problem.clone());
        }
    }
    for departure in units {
        let proposal = departure.unit.follows.as_ref().and_then(|uid| owners.get(uid));
        if let Some(problem) = proposal.and_then(|proposal| proposal.verdict.blocker()) {
            refuse(departure, (**problem).clone());
        }
    }
}

impl Order<'_> {
    async fn open(&self) -> Result<Session> {
        let args = &self.args.undo;
        let mut scope = args.scope.clone();
        scope.all_namespaces |= args.run.is_some() && scope.namespaces.is_empty() && self.plan.is_none();
        let wishes = Wishes {
            namespaces: self.plan.as_ref().map(ReleasePlan::namespaces),
            cluster: self.plan.as_ref().map(|plan| plan.cluster.clone()).unwrap_or_default(),
            ..Wishes::of(&args.target)
        };
        let source = session::open(&args.connection, &[]).await?;
        let session = Session::start(source, &args.connection, &scope, &wishes, self.stop, &mut unrecorded).await?;
        if session.scheduler.target() == Target::Volcano {
            bail!(
                "release is for Kueue, but the target is Volcano; `importer undo --target volcano` takes out what was imported, and a pod that Volcano scheduled itself cannot leave it alive"
            );
        }
        Ok(session)
    }

    /// The codes that are allowed for the unit. One that the plan or a risk stands against is refused.
    fn permit(&self, departure: &mut Departure, pods: &[Sighting]) -> Codes {
        let mut allowed = self.args.undo.gate.allowed();
        let (title, queue) = (&departure.unit.title, departure.queue.as_deref());
        match self.plan.as_ref().map(|plan| plan.permit(title, &members(departure, pods), queue)) {
            Some(Ok(reviewed)) => allowed = allowed.union(reviewed),
            Some(Err(problem)) if problem.code == Code::NotInPlan => departure.unit.protocol = Err(problem),
            Some(Err(problem)) => refuse(departure, problem),
            None => {}
        }
        if let Some(risk) = departure.risk.clone().filter(|risk| !allowed.has(risk.code)) {
            refuse(departure, risk);
        }
        allowed
    }

    /// `tried` are the take-backs of this run, once it has made them and all else that comes first.
    pub async fn find(&self, tried: Option<&[Proposal]>) -> Result<Planned> {
        let (args, mut session) = (&self.args.undo, self.open().await?);
        let pods = session.census(&args.scope).await?;
        let is_wanted = |kind: &Resource, meta: &Meta, raw: &str| has_our_mark(meta) || may_be_queued(kind, meta, raw);
        let marked = session.owners_that(owner_kinds(&session), is_wanted, "names a queue").await?;
        let owners = session.follow(&Vec::from_iter(pods.iter().map(|seen| &seen.pod)), &mut unrecorded).await?;
        let found = Found { namespaces: &session.namespaces, pods: &pods, owners: &owners, marked: &marked };
        let mut all = session.scheduler.departures(&found, &self.id);
        if tried.is_none() {
            check_queues(&session, &all, &self.args.from_queue)?;
        }
        keep_chosen(&mut all, self.args, &Choice { args, session: &session, pods: &pods });

        let Departures { mut units, take_backs, mut notes, .. } = all;
        let mut take_backs = tried.map_or(take_backs, <[Proposal]>::to_vec);
        let leaving: BTreeSet<&String> = take_backs.iter().map(|proposal| &proposal.hand_over.uid).collect();
        units.retain(|departure| departure.unit.follows.as_ref().is_none_or(|owner| leaving.contains(owner)));
        for proposal in &mut take_backs {
            proposal.pods.clear();
            // To allow that an owner is skipped is to hear no more of it, and never to have it changed.
            if !proposal.verdict.has(Code::Waiting) && !proposal.verdict.has(Code::StillQueued) {
                proposal.allow(args.gate.allowed());
                self.plan.iter().for_each(|plan| plan.hold(proposal));
            }
        }
        let allowed = Vec::from_iter(units.iter_mut().map(|departure| self.permit(departure, &pods)));
        for departure in units.iter_mut().filter(|departure| tried.is_some() && !departure.first.is_empty()) {
            let message = format!("what {} has made still names a queue", departure.unit.title);
            let hint = "run the same command again; if its operator puts the label back, let it finish in its queue";
            refuse(departure, Code::OwnerQueued.problem(message, hint));
        }
        let mutators = session.mutators().await?;
        rehearse(&session, &mutators, &mut units).await?;
        let mut report = Report { hand_overs: take_backs, ..ending::report(Command::Release, &session, &args.gate) };
        next_pods::rehearse(&session, &mut report).await?;
        bind_to_owners(&mut units, &mut report.hand_overs, tried.is_none());

        let (removals, protocols, mut first) = (Vec::new(), Vec::new(), Vec::new());
        let mut surveyed = Surveyed { session, report, removals, protocols, mutators, left: None };
        let keeping = keeping_labels(&surveyed.session, &units).await?;
        for (departure, allowed) in units.into_iter().zip(allowed) {
            let left =
                lone_pod(&departure).filter(|(namespace, _)| keeping.contains(*namespace)).map(|_| label_left_behind());
            let Departure { unit, first: due, risk, note, .. } = departure;
            let (title, rows, removals) = (unit.title.clone(), surveyed.report.rows.len(), surveyed.removals.len());
            surveyed.add(unit, &pods, allowed);
            if surveyed.removals.len() > removals {
                surveyed.report.rows[rows..]
                    .iter_mut()
                    .for_each(|row| row.verdict.flag_each(risk.iter().chain(&left).cloned()));
                first.extend(due.into_iter().map(|protocol| (title.clone(), protocol)));
                notes.extend(note);
            }
        }
        notes.sort_by(|a, b| a.object.cmp(&b.object));
        notes.dedup_by(|a, b| a.object == b.object);
        let Surveyed { session, report, removals, .. } = &mut surveyed;
        report.findings.extend(notes);
        report.findings.retain(|finding| !args.gate.allowed().has(finding.problem.code));
        report.leftovers = removals.iter().filter(|it| it.rows.is_empty()).map(|it| it.title.clone()).collect();
        probes::explain_refusals(session.cluster()?, &*session.scheduler, report).await;
        surveyed.weigh(args.gate.allowed());
        Ok(Planned { surveyed, first })
    }
}
