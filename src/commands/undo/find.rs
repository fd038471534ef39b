//! Finds what imports and hand-overs have left in an undo's scope, from the cluster alone.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;

use super::left::Left;
use crate::cli::UndoArgs;
use crate::commands::installed::Wishes;
use crate::commands::session::{self, Session, unrecorded};
use crate::commands::{ending, next_pods, probes};
use crate::handover::proposal::Proposal;
use crate::handover::record as hand_over;
use crate::k8s::object::Meta;
use crate::k8s::owner::{Owner, Owners, is_built_in};
use crate::k8s::resource::Resource;
use crate::k8s::selector::Selector;
use crate::k8s::webhook::Mutators;
use crate::policy::focus::Focus;
use crate::report::{Command, Report};
use crate::scheduler::protocol::Protocol;
use crate::scheduler::writer::{Found, Freed, Imported, Leaving};
use crate::stop::Stop;
use crate::verdict::listed::Gang;
use crate::verdict::marks::LEAVING;
use crate::verdict::problem::{Code, Codes, Finding};
use crate::verdict::record::has_record;
use crate::verdict::row::{Outcome, Row};
use crate::verdict::sighting::Sighting;

/// One thing to take out, and the rows of its running pods. What has none is reported by its title.
pub struct Removal {
    pub title: String,
    pub rows: Vec<usize>,
}

pub struct Surveyed {
    pub session: Session,
    /// The pods of each of its hand-overs are the rows that cannot leave before that is taken back.
    pub report: Report,
    pub removals: Vec<Removal>,
    pub protocols: Vec<Box<dyn Protocol>>,
    pub mutators: Mutators,
    /// The closing line on what stays in the queues, if anything does.
    pub left: Option<String>,
}

/// The kinds of owner that can be in a queue, or name one for their pods.
pub fn owner_kinds(session: &Session) -> Vec<Resource> {
    let makers = session.scheduler.makers().iter().map(|kind| kind.resource());
    session.scheduler.whole_kinds().into_iter().chain(makers).collect()
}

pub fn has_our_mark(owner: &Meta) -> bool {
    has_record(owner) || hand_over::has_record(owner) || owner.annotation(LEAVING).is_some()
}

/// The owners that carry a record or a mark of ours. One that has lost its Workload can be found in no other way.
/// The same lists show which owners are `left` in a queue.
async fn marked_owners(session: &mut Session, selector: &Selector, left: &mut Left) -> Result<Vec<(Resource, Owner)>> {
    let focus = session.focus.clone();
    let is_marked = |kind: &Resource, meta: &Meta, raw: &str| {
        if focus.as_ref().is_none_or(|focus| focus.has_object(kind, meta)) {
            left.note_owner(kind, meta, raw, selector);
        }
        has_our_mark(meta)
    };
    session.owners_that(owner_kinds(session), is_marked, "was handed over or has lost its Workload").await
}

/// Refuses each undo whose patch a webhook would rewrite. A mere refusal is met later, and may only leave a label behind.
async fn rehearse(session: &Session, mutators: &Mutators, all: &mut [Imported]) -> Result<()> {
    let open = all.iter().enumerate().filter_map(|(at, imported)| Some((at, imported.protocol.as_ref().ok()?)));
    for (at, problem) in probes::try_exposed(session, mutators, open).await? {
        if problem.code == Code::WebhookRewrites {
            all[at].protocol = Err(problem);
        }
    }
    Ok(())
}

impl Surveyed {
    /// Adds what the removals free, and what may come of that.
    pub fn weigh(&mut self, allowed: Codes) {
        let pairs = self.protocols.iter().zip(&self.removals);
        let leaving =
            pairs.map(|(way, removal)| Leaving { holder: way.holder(), still_runs: !removal.rows.is_empty() });
        let Freed { quota, warnings } = self.session.scheduler.freed(&Vec::from_iter(leaving));
        self.report.quota = quota;
        self.report
            .findings
            .extend(warnings.into_iter().filter(|problem| !allowed.has(problem.code)).map(Finding::from));
    }

    /// Gives each running pod a row, and keeps the way out if there is one.
    pub fn add(&mut self, imported: Imported, pods: &[Sighting], allowed: Codes) {
        let Imported { title, owner, mut protocol, follows, .. } = imported;
        let first_out =
            follows.and_then(|uid| self.report.hand_overs.iter().position(|proposal| proposal.hand_over.uid == uid));
        if let Some(proposal) = first_out.map(|at| &self.report.hand_overs[at]) {
            let obstacle = proposal.verdict.reported().find(|problem| self.report.counts_against(problem));
            protocol = obstacle.map_or(protocol, |problem| Err((**problem).clone()));
        }
        let first = self.report.rows.len();
        for (seen, placement) in imported.pods.iter().map(|&pod| &pods[pod]).zip(imported.placements) {
            if seen.finished() {
                continue;
            }
            let mut row = Row::of_sighting(seen, &Owners::default(), allowed);
            row.gang = row.gang.or_else(|| owner.as_ref().map(Gang::of));
            row.verdict.problems = Vec::from_iter(protocol.as_ref().err().cloned().map(Arc::new));
            self.report.rows.push(Row { progress: Outcome::Undoable, placement: placement.map(Arc::new), ..row });
        }
        let rows: Vec<usize> = (first..self.report.rows.len()).collect();
        if let Some(at) = first_out {
            self.report.hand_overs[at].pods.extend(&rows);
        }
        match protocol {
            Ok(protocol) => {
                self.removals.push(Removal { title, rows });
                self.protocols.push(protocol);
            }
            Err(problem) if rows.is_empty() => self.report.findings.push(Finding { problem, object: Some(title) }),
            Err(_) => {}
        }
    }
}

/// Tells what the scope and `--run` ask for.
pub struct Choice<'a> {
    pub args: &'a UndoArgs,
    pub session: &'a Session,
    pub pods: &'a [Sighting],
}

impl Choice<'_> {
    /// One pod in scope is enough. An owner that `--for` names needs none.
    fn takes(&self, is_owner_of: impl Fn(&Focus) -> bool, members: &[usize], runs: &[String]) -> bool {
        let UndoArgs { scope, run, .. } = self.args;
        let is_named = scope.selector.is_none() && self.session.focus.as_deref().is_some_and(is_owner_of);
        let selected = !scope.is_partial() || is_named || members.iter().any(|&pod| self.pods[pod].selected);
        selected && run.as_ref().is_none_or(|run| runs.contains(run))
    }

    pub fn takes_unit(&self, unit: &Imported) -> bool {
        self.takes(|focus| unit.owner.as_ref().is_some_and(|owner| focus.has_owner(owner)), &unit.pods, &unit.runs)
    }

    pub fn takes_owner(&self, proposal: &Proposal) -> bool {
        self.takes(|focus| focus.has_maker(proposal), &proposal.pods, proposal.run.as_slice())
    }
}

/// What the flags choose. An owner that is in a queue itself leaves together with all its pods.
fn keep_chosen(all: &mut Vec<Imported>, take_backs: &mut Vec<Proposal>, choice: &Choice) {
    let followed: BTreeSet<&String> =
        all.iter().filter(|unit| choice.takes_unit(unit)).filter_map(|unit| unit.follows.as_ref()).collect();
    take_backs.retain(|proposal| choice.takes_owner(proposal) || followed.contains(&proposal.hand_over.uid));
    let leaving: BTreeSet<&String> = take_backs.iter().map(|proposal| &proposal.hand_over.uid).collect();
    all.retain(|unit| unit.follows.as_ref().map_or(choice.takes_unit(unit), |owner| leaving.contains(owner)));
}

/// `tried` are the take-backs of this run, once it has made them.
pub async fn find(args: &UndoArgs, tried: Option<&[Proposal]>, stop: &Stop) -> Result<Surveyed> {
    let mut scope = args.scope.clone();
    // A run's ID is scope enough: whoever has it need not remember its namespaces.
    scope.all_namespaces |= args.run.is_some() && scope.namespaces.is_empty();
    let wishes = Wishes {
        target: args.target.clone(),
        for_kueue: args
            .wait
            .map(|_| "--wait")
            .into_iter()
            .chain(args.fence_timeout.map(|_| "--fence-timeout"))
            .collect(),
        ..Wishes::default()
    };
    let source = session::open(&args.connection, &[]).await?;
    let mut session = Session::start(source, &args.connection, &scope, &wishes, stop, &mut unrecorded).await?;
    let pods = session.census(&scope).await?;
    let mut left = Left::default();
    let marked = marked_owners(&mut session, &scope.selector.clone().unwrap_or_default(), &mut left).await?;
    let is_followed = session.scheduler.reaches_up()
        || marked.iter().any(|(kind, owner)| !is_built_in(&kind.api_version) || owner.raw.is_some());
    let followed = Vec::from_iter(pods.iter().map(|seen| &seen.pod).filter(|_| is_followed));
    let owners = session.follow(&followed, &mut unrecorded).await?;
    let found = Found { namespaces: &session.namespaces, pods: &pods, owners: &owners, marked: &marked };

    let (mut all, mut take_backs) = (session.scheduler.imported(&found), session.scheduler.take_backs(&found));
    // Whoever names only a run asks about that run, and not about all else in the cluster.
    if args.run.is_some() && args.scope.namespaces.is_empty() && !args.scope.all_namespaces {
        left = Left::default();
    } else {
        left.note_pods(&mut session, &pods, &all, is_followed.then_some(&owners)).await?;
    }
    keep_chosen(&mut all, &mut take_backs, &Choice { args, session: &session, pods: &pods });
    if let Some(tried) = tried {
        take_backs = tried.to_vec();
        all.retain(|unit| {
            unit.follows.as_ref().is_none_or(|owner| tried.iter().any(|proposal| proposal.hand_over.uid == *owner))
        });
    }
    for proposal in &mut take_backs {
        proposal.pods.clear();
        proposal.allow(args.gate.allowed());
    }
    let mutators = session.mutators().await?;
    rehearse(&session, &mutators, &mut all).await?;

    let mut report = Report { hand_overs: take_backs, ..ending::report(Command::Undo, &session, &args.gate) };
    next_pods::rehearse(&session, &mut report).await?;
    probes::explain_refusals(session.cluster()?, &*session.scheduler, &mut report).await;
    if !args.gate.allowed().has(Code::StillQueued) {
        report.findings.extend(left.findings(report.target));
    }
    let left = left.line(report.target);
    let mut surveyed = Surveyed { session, report, removals: Vec::new(), protocols: Vec::new(), mutators, left };
    for imported in all {
        surveyed.add(imported, &pods, args.gate.allowed());
    }
    surveyed.weigh(args.gate.allowed());
    Ok(surveyed)
}
