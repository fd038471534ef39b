//! The result of a run, grouped by problem, and the forms in which it is written.

pub mod address;
pub mod exemption;
pub mod explanation;
mod hand_overs;
mod json;
mod junit;
mod left_out;
mod markdown;
pub mod moves;
mod owners;
pub mod plan;
pub mod prometheus;
pub mod status;
mod table;
mod text;
mod topology;
pub mod usage;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{
    Write, {self},
};

use serde::Serialize;

use self::address::Address;
use self::moves::Leg;
use self::prometheus::Timing;
use crate::handover::proposal::Proposal;
use crate::k8s::cluster_name::ClusterName;
use crate::policy::harm::{Impact, Victim};
use crate::policy::left_out::LeftOut;
use crate::scheduler::options::Options;
use crate::scheduler::presence::Installation;
use crate::text::{clean, count, some_of};
use crate::verdict::problem::{Code, Finding, Problem, Severity};
use crate::verdict::row::{Outcome, Row};
use crate::verdict::target::Target;
use crate::verdict::totals::Quota;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Wide,
    Json,
    Junit,
    Markdown,
    Prometheus,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Command {
    #[default]
    Check,
    Import,
    HandOver,
    Move,
    Repair,
    Verify,
    Undo,
    Release,
}

impl Command {
    pub fn name(self) -> &'static str {
        match self {
            Self::Check => "check",
            Self::Import => "import",
            Self::HandOver => "hand-over",
            Self::Move => "move",
            Self::Repair => "repair",
            Self::Verify => "verify",
            Self::Undo => "undo",
            Self::Release => "release",
        }
    }
}

#[derive(Debug, Default)]
pub struct Report {
    pub command: Command,
    pub target: Target,
    pub options: Options,
    pub kueue: Option<Installation>,
    pub cluster: ClusterName,
    pub address: Address,
    /// Whether the run went on to write.
    pub executed: bool,
    /// Whether it stopped before it had seen, or reached, every pod.
    pub interrupted: bool,
    /// Only for a `verify` that reached its end.
    pub timing: Option<Timing>,
    pub run: Option<String>,
    pub strict: bool,
    pub rows: Vec<Row>,
    /// In an undo, those that are taken back.
    pub hand_overs: Vec<Proposal>,
    /// What a release removes that has no running pod.
    pub leftovers: Vec<String>,
    pub moves: Vec<Leg>,
    pub findings: Vec<Finding>,
    /// What the files that are laid over a snapshot do to running work.
    pub change: Option<Impact>,
    pub left_out: Vec<LeftOut>,
    pub quota: Vec<Quota>,
    pub not_checked: BTreeSet<String>,
    /// The last lines: what happened, and what to run next.
    pub closing: Vec<String>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub total: usize,
    pub importable: usize,
    pub imported: usize,
    pub already_imported: usize,
    pub undoable: usize,
    pub undone: usize,
    pub skipped: usize,
    /// Those of the skipped that `verify` found the scheduler to have queued itself.
    pub queued: usize,
    pub failed: usize,
}

/// One distinct problem, and everything that it was seen on.
struct Grouped<'a> {
    problem: Problem,
    /// As `namespace/name`. A change may put pods at risk that have no row.
    pods: Vec<String>,
    objects: Vec<&'a str>,
}

impl Grouped<'_> {
    fn count(&self) -> usize {
        self.pods.len() + self.objects.len()
    }

    fn names(&self) -> impl Iterator<Item = String> {
        self.pods.iter().cloned().chain(self.objects.iter().map(|&object| object.into()))
    }

    /// "3 pods", or nothing for a problem of the run itself.
    fn extent(&self) -> String {
        match (self.pods.len(), self.objects.len()) {
            (0, 0) => String::new(),
            (pods, 0) => count(pods, "pod"),
            _ => count(self.count(), "object"),
        }
    }
}

impl Summary {
    fn of(outcomes: impl Iterator<Item = Outcome>) -> Self {
        let mut summary = Self::default();
        for outcome in outcomes {
            summary.total += 1;
            *match outcome {
                Outcome::Importable => &mut summary.importable,
                Outcome::Imported => &mut summary.imported,
                Outcome::AlreadyImported => &mut summary.already_imported,
                Outcome::Undoable => &mut summary.undoable,
                Outcome::Undone => &mut summary.undone,
                Outcome::Skipped => &mut summary.skipped,
                Outcome::Failed => &mut summary.failed,
            } += 1;
        }
        summary
    }
}

impl Report {
    pub fn summary(&self) -> Summary {
        let queued = self.rows.iter().filter(|row| row.is_queued()).count();
        Summary { queued, ..Summary::of(self.rows.iter().map(Row::outcome)) }
    }

    fn harms(&self) -> impl Iterator<Item = (&Problem, &BTreeSet<Victim>)> {
        self.change.iter().flat_map(|change| &change.harms)
    }

    /// Worst first, then most frequent; ties keep the order of codes and messages, so every run agrees.
    fn groups(&self) -> Vec<Grouped<'_>> {
        let mut seen = BTreeMap::<&Problem, (Vec<String>, Vec<&str>)>::new();
        for row in &self.rows {
            for problem in row.verdict.reported() {
                seen.entry(problem).or_default().0.push(row.pod.title());
            }
        }
        for proposal in &self.hand_overs {
            for problem in proposal.verdict.reported() {
                let (pods, objects) = seen.entry(problem).or_default();
                // A problem that it shares with its pods is told of them alone.
                objects.extend(pods.is_empty().then_some(proposal.title.as_str()));
            }
        }
        for finding in &self.findings {
            seen.entry(&finding.problem).or_default().1.extend(finding.object.as_deref());
        }
        for (problem, victims) in self.harms() {
            let (pods, objects) = seen.entry(problem).or_default();
            for victim in victims {
                match victim {
                    Victim::Pod(name) => pods.push(name.clone()),
                    Victim::Object(name) => objects.push(name),
                }
            }
        }
        let group = |(problem, (pods, objects))| Grouped { problem: self.address.apply(problem), pods, objects };
        let mut groups: Vec<Grouped> = seen.into_iter().map(group).collect();
        groups.sort_by_key(|group| (group.problem.severity(), Reverse(group.count())));
        groups
    }

    /// The first groups of each code, so that hundreds of owners do not bury everything else, and a line for each code's rest.
    fn shortened(&self, most: usize) -> (Vec<Grouped<'_>>, Vec<String>) {
        let mut seen = BTreeMap::<Code, usize>::new();
        let within = |group: &Grouped| *seen.entry(group.problem.code).and_modify(|n| *n += 1).or_insert(1) <= most;
        let shown = self.groups().into_iter().filter(within).collect();
        let rest = seen
            .into_iter()
            .filter(|&(_, n)| n > most)
            .map(|(code, n)| format!("{} with {code} left out", count(n - most, "more problem")));
        (shown, rest.collect())
    }

    pub fn counts_against(&self, problem: &Problem) -> bool {
        // Nobody can mend a tie, and the first release passed such pods.
        let is_mendable = problem.severity() == Severity::Warning && problem.code != Code::TiedToVolcano;
        problem.severity() == Severity::Error || (self.strict && is_mendable)
    }

    pub fn row_fails(&self, row: &Row) -> bool {
        row.verdict.reported().any(|problem| self.counts_against(problem))
    }

    pub fn fails(&self) -> bool {
        self.rows.iter().any(|row| self.row_fails(row))
            || self
                .hand_overs
                .iter()
                .flat_map(|proposal| proposal.verdict.reported())
                .any(|problem| self.counts_against(problem))
            || self.findings.iter().any(|finding| self.counts_against(&finding.problem))
            || self.harms().any(|(problem, _)| self.counts_against(problem))
    }

    fn unchecked(&self) -> BTreeSet<&str> {
        let judged =
            self.rows.iter().filter(|row| self.command == Command::Verify || row.outcome() != Outcome::Skipped);
        self.not_checked
            .iter()
            .chain(self.change.iter().flat_map(|change| &change.not_checked))
            .map(String::as_str)
            .chain(judged.flat_map(|row| row.verdict.caveats.iter().copied()))
            .collect()
    }

    /// "12 pods: 9 importable, 2 skipped, 1 failed".
    pub fn headline(&self) -> String {
        self.change_line().filter(|_| self.rows.is_empty()).unwrap_or_else(|| self.tally(self.summary(), "pod"))
    }

    fn change_line(&self) -> Option<String> {
        let change = self.change.as_ref()?;
        let (objects, pods) = (count(change.objects, "object"), count(change.pods, "pod"));
        Some(format!("The change of {objects} puts {} of {pods} at risk", change.pods_at_risk().len()))
    }

    /// The lines under the headline, each of which is there only if it has something to count.
    fn sublines(&self) -> impl Iterator<Item = String> {
        let change = self.change_line().filter(|_| !self.rows.is_empty());
        let leftovers = (!self.leftovers.is_empty()).then(|| {
            format!(
                "{} with no running pod: {}",
                count(self.leftovers.len(), "leftover"),
                clean(&some_of(&self.leftovers, 3))
            )
        });
        [self.owners_line(), hand_overs::line(self), leftovers, change].into_iter().flatten()
    }

    /// The headline for the owners that are taken whole, if there are any.
    fn owners_line(&self) -> Option<String> {
        let owners = owners::of(&self.rows);
        (!owners.is_empty()).then(|| self.tally(Summary::of(owners.iter().map(|owner| owner.outcome)), "whole owner"))
    }

    fn tally(&self, summary: Summary, noun: &str) -> String {
        let Summary { total, importable, imported, already_imported, undoable, undone, skipped, queued, failed } =
            summary;
        let by_scheduler = format!("queued by {}", self.target);
        let (to_undo, was_undone) =
            if self.command == Command::Release { ("to release", "released") } else { ("to undo", "undone") };
        let verifying = self.command == Command::Verify;
        let [done, due, already] = match self.command {
            Command::Move => ["moved", "to move", "already there"],
            Command::Repair => ["repaired", "to repair", "already there"],
            Command::Verify => ["imported", "importable", "imported and sound"],
            _ => ["imported", "importable", "already imported"],
        };
        let parts = [
            (imported, done),
            (undone, was_undone),
            (importable, if self.executed { "not reached" } else { due }),
            (undoable, if self.executed { "not reached" } else { to_undo }),
            (already_imported, already),
            (queued, &by_scheduler),
            (skipped - queued, if verifying { "not imported" } else { "skipped" }),
            (failed, "failed"),
        ];
        let parts: Vec<String> = parts.iter().filter(|(n, _)| *n > 0).map(|(n, what)| format!("{n} {what}")).collect();
        format!("{}{}{}", count(total, noun), if parts.is_empty() { "" } else { ": " }, parts.join(", "))
    }

    pub fn write(&self, format: Format, colour: bool, out: &mut dyn Write) -> io::Result<()> {
        match format {
            Format::Text => text::write(self, false, colour, out),
            Format::Wide => text::write(self, true, colour, out),
            Format::Json => json::write_report(self, out),
            Format::Junit => junit::write(self, out),
            Format::Markdown => markdown::write(self, out),
            Format::Prometheus => prometheus::write(self, out),
        }
    }
}
