//! The command line as it is typed. Nothing here reads a file or a cluster.

pub mod flags;
mod values;

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::{ArgAction, Args, CommandFactory, FromArgMatches, Parser, Subcommand};

use self::flags::{
    Canary, ConnectionFlags, Consent, Files, Gate, Import, MappingFlags, Pending, Predecessor, Scope, TargetFlags,
};
use crate::k8s::names;
use crate::report::Format;
use crate::verdict::target::Target;

const EXIT_CODES: &str = "Exit codes:
  0    no errors
  1    errors were found, and nothing was written
  2    could not run, or could not see everything
  3    something was written, and something failed
  4    with --detailed-exitcode: no errors, and there is work to do
  130  interrupted";

/// Puts running pods into Kueue or Volcano queues without disturbing them
#[derive(Parser)]
#[command(name = "importer", version, after_help = EXIT_CODES, max_term_width = 120)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,

    /// Log more: -v for stages, -vv or -v=2 for every request
    #[arg(short, long, global = true, value_name = "N", action = ArgAction::Append, num_args = 0..=1, require_equals = true, default_missing_value = "1", help_heading = "Output")]
    verbose: Vec<u8>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show what an import would do, and write nothing
    Check(CheckArgs),
    /// Check, then import exactly the pods that were checked
    Import(ImportArgs),
    /// Queue the next pods of the owners whose pods are imported, with no restart
    HandOver(HandOverArgs),
    /// Judge every running pod: would it be stopped, is it charged rightly, is it outside all queues?
    Verify(VerifyArgs),
    /// Show how the verdict on one pod comes about, and all that could stop the pod
    Explain(ExplainArgs),
    /// Take imported pods out of their queues again, alive
    Undo(UndoArgs),
    /// Take running work out of Kueue's queues alive, whoever admitted it
    Release(ReleaseArgs),
    /// Put running work into another queue, with no restart
    Move(MoveArgs),
    /// Mend what `verify` finds, and adopt what Kueue's own importer left, with no restart
    Repair(Rebuild),
    /// Show queues, capacity, use by team, what is stuck or was evicted, and past runs
    Status(StatusArgs),
    /// Let a queue admit new work, or stop that
    #[command(subcommand)]
    Queue(QueueCommand),
    /// Draft a mapping, queues or owner patches from the running pods
    Suggest(SuggestArgs),
    /// Print the patches that exempt you from the webhooks that would refuse an import, and apply none
    Exempt(ExemptArgs),
    /// Print all that a check reads, without env values, arguments or commands
    Snapshot(SnapshotArgs),
    /// Print shell completions
    Completions { shell: clap_complete::Shell },
}

/// What `check` and `import` have in common.
#[derive(Args)]
pub struct Survey {
    #[command(flatten)]
    pub scope: Scope,
    #[command(flatten)]
    pub mapping: MappingFlags,
    #[command(flatten)]
    pub import: Import,
    #[command(flatten)]
    pub target: TargetFlags,
    #[command(flatten)]
    pub gate: Gate,
    #[command(flatten)]
    pub connection: ConnectionFlags,
}

#[derive(Args)]
pub struct CheckArgs {
    /// Show this saved output of `check -o json`, and say whether it still holds
    #[arg(long, value_name = "FILE")]
    pub plan: Option<PathBuf>,

    #[command(flatten)]
    pub survey: Survey,
    #[command(flatten)]
    pub canary: Canary,
    #[command(flatten)]
    pub pending: Pending,
    #[command(flatten)]
    pub files: Files,
}

#[derive(Args)]
pub struct ExplainArgs {
    /// The pod's name, or NAMESPACE/NAME
    pub pod: String,

    #[command(flatten)]
    pub survey: Survey,
    #[command(flatten)]
    pub files: Files,
}

#[derive(Args)]
pub struct ImportArgs {
    #[command(flatten)]
    pub survey: Survey,
    #[command(flatten)]
    pub canary: Canary,
    #[command(flatten)]
    pub consent: Consent,

    /// Import only what this output of `check -o json` shows, and only as it shows it
    #[arg(long, value_name = "FILE", help_heading = "Writing")]
    pub plan: Option<PathBuf>,

    /// How long to wait for Kueue's controller to catch up with a batch, or to come back if it goes down [default: 2m]
    #[arg(long, value_name = "DURATION", value_parser = values::duration, help_heading = "Writing")]
    pub fence_timeout: Option<Duration>,
}

#[derive(Args)]
pub struct HandOverArgs {
    #[command(flatten)]
    pub scope: Scope,
    #[command(flatten)]
    pub consent: Consent,

    /// Hand over only what this output of `hand-over -o json` shows, and only as it shows it
    #[arg(long, value_name = "FILE", help_heading = "Writing")]
    pub plan: Option<PathBuf>,

    /// How long to wait for an owner's controller to act on each step [default: 2m]
    #[arg(long, value_name = "DURATION", value_parser = values::duration, help_heading = "Writing")]
    pub fence_timeout: Option<Duration>,

    #[command(flatten)]
    pub target: TargetFlags,
    #[command(flatten)]
    pub gate: Gate,
    #[command(flatten)]
    pub connection: ConnectionFlags,
}

#[derive(Args)]
pub struct ExemptArgs {
    /// The saved output of `check -o json`, in place of that check's flags
    #[arg(long, value_name = "FILE")]
    pub plan: Option<PathBuf>,

    /// Print only the patches that end the exemption; this needs no plan or mapping
    #[arg(long)]
    pub remove: bool,

    /// Who will import, such as system:serviceaccount:NAMESPACE:NAME [default: you]
    #[arg(long, value_name = "USER", value_parser = NonEmptyStringValueParser::new())]
    pub for_user: Option<String>,

    #[command(flatten)]
    pub survey: Survey,
    #[command(flatten)]
    pub files: Files,
}

#[derive(Args)]
#[command(mut_arg("output", |arg| arg.value_parser(clap::value_parser!(Format))))]
pub struct VerifyArgs {
    #[command(flatten)]
    pub scope: Scope,
    #[command(flatten)]
    pub target: TargetFlags,
    #[command(flatten)]
    pub gate: Gate,
    #[command(flatten)]
    pub connection: ConnectionFlags,
    #[command(flatten)]
    pub files: Files,
}

#[derive(Args)]
pub struct UndoArgs {
    #[command(flatten)]
    pub scope: Scope,
    #[command(flatten)]
    pub consent: Consent,

    /// Undo only this run, which for a move means moving back; every import prints its ID, and `status` lists them
    #[arg(long, value_name = "ID", value_parser = names::label_value, help_heading = "Writing")]
    pub run: Option<String>,

    /// How long Kueue's controller gets to notice that pods are no longer managed [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = values::duration, help_heading = "Writing")]
    pub wait: Option<Duration>,

    /// How long to wait for Kueue's controller to answer, or to come back if it goes down [default: 2m]
    #[arg(long, value_name = "DURATION", value_parser = values::duration, help_heading = "Writing")]
    pub fence_timeout: Option<Duration>,

    #[command(flatten)]
    pub target: TargetFlags,
    #[command(flatten)]
    pub gate: Gate,
    #[command(flatten)]
    pub connection: ConnectionFlags,
}

#[derive(Args)]
#[command(mut_arg("run", |arg| arg.help("Release only what this run imported; `status` lists the IDs")))]
pub struct ReleaseArgs {
    /// Only work in these LocalQueues
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', value_parser = names::queue, help_heading = "Scope")]
    pub from_queue: Vec<String>,

    /// Release only what this output of `release --dry-run -o json` shows
    #[arg(long, value_name = "FILE", help_heading = "Writing")]
    pub plan: Option<PathBuf>,

    #[command(flatten)]
    pub undo: UndoArgs,
}

#[derive(Args)]
pub struct MoveArgs {
    /// The LocalQueue that the work goes to, in its own namespace
    #[arg(long, value_name = "NAME", value_parser = names::queue, conflicts_with_all = ["file", "queuelabel"])]
    pub to_queue: Option<String>,

    /// Move only what is in these LocalQueues
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', value_parser = names::queue)]
    pub from_queue: Vec<String>,

    #[command(flatten)]
    pub mapping: MappingFlags,
    #[command(flatten)]
    pub rebuild: Rebuild,
}

/// What `move` and `repair` have in common.
#[derive(Args)]
pub struct Rebuild {
    #[command(flatten)]
    pub scope: Scope,
    #[command(flatten)]
    pub consent: Consent,

    /// Do only what this command's saved `-o json` shows, and only as it shows it
    #[arg(long, value_name = "FILE", help_heading = "Writing")]
    pub plan: Option<PathBuf>,

    /// How long Kueue's controller gets to notice that work has left its old Workload [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = values::duration, help_heading = "Writing")]
    pub wait: Option<Duration>,

    /// How long to wait for Kueue's controller to answer, or to come back if it goes down [default: 2m]
    #[arg(long, value_name = "DURATION", value_parser = values::duration, help_heading = "Writing")]
    pub fence_timeout: Option<Duration>,

    #[command(flatten)]
    pub target: TargetFlags,
    #[command(flatten)]
    pub gate: Gate,
    #[command(flatten)]
    pub connection: ConnectionFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum StatusFormat {
    Text,
    Wide,
    Json,
    Markdown,
    Csv,
}

#[derive(Args)]
pub struct StatusArgs {
    #[command(flatten)]
    pub scope: Scope,

    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text", value_parser = values::format::<StatusFormat>(), help_heading = "Output")]
    pub output: StatusFormat,

    #[command(flatten)]
    pub target: TargetFlags,
    #[command(flatten)]
    pub connection: ConnectionFlags,
    #[command(flatten)]
    pub files: Files,
}

#[derive(Subcommand)]
pub enum QueueCommand {
    /// Let a ClusterQueue or Volcano Queue admit new work
    Open(QueueArgs),
    /// Stop a queue from admitting new work; nothing is evicted
    Close(QueueArgs),
}

#[derive(Args)]
pub struct QueueArgs {
    /// The ClusterQueue or Volcano Queue
    #[arg(value_parser = names::object)]
    pub name: String,

    /// How long to wait for the controller to confirm
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = values::duration)]
    pub timeout: Duration,

    /// The scheduler [default: the one installed; Kueue if both are]
    #[arg(long)]
    pub target: Option<Target>,

    #[command(flatten)]
    pub connection: ConnectionFlags,
}

#[derive(Args)]
#[command(mut_arg("queuelabel", |arg| arg.help("The label that chooses the queue [default: one is guessed]")))]
pub struct SuggestArgs {
    /// Print the flavors and queues that the mapping needs, instead of the mapping
    #[arg(long)]
    pub queues: bool,

    /// Print patches that queue the next pods of each owner, instead of the mapping
    #[arg(long, conflicts_with = "queues")]
    pub owners: bool,

    /// Draft for Kueue from the limits that these set, and not only from what runs
    #[arg(long, value_name = "SOURCE", conflicts_with = "owners")]
    pub from: Option<Predecessor>,

    /// How much quota to add to what runs now, as far as the nodes hold it
    #[arg(long, value_name = "PERCENT", default_value = "25%", value_parser = values::percent, requires = "queues")]
    pub headroom: u32,

    /// Flavors whose nodes autoscale, or all: their quota may be more than the nodes hold now
    #[arg(long, value_name = "FLAVOR,...", value_delimiter = ',', requires = "queues")]
    pub autoscales: Vec<String>,

    #[command(flatten)]
    pub scope: Scope,
    #[command(flatten)]
    pub mapping: MappingFlags,
    #[command(flatten)]
    pub target: TargetFlags,
    #[command(flatten)]
    pub connection: ConnectionFlags,
    #[command(flatten)]
    pub files: Files,
}

#[derive(Args)]
pub struct SnapshotArgs {
    #[command(flatten)]
    pub scope: Scope,

    /// The scheduler whose objects to take [default: each that is installed]
    #[arg(long)]
    pub target: Option<Target>,

    #[command(flatten)]
    pub connection: ConnectionFlags,
}

/// What the user types to start us.
pub fn program() -> &'static str {
    let started_as = std::env::args_os().next().unwrap_or_default();
    if Path::new(&started_as).file_stem().is_some_and(|name| name == "kubectl-importer") {
        "kubectl importer"
    } else {
        "importer"
    }
}

impl Cli {
    pub fn from_args() -> Self {
        let matches = Self::command().bin_name(program()).get_matches();
        Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
    }

    pub fn verbosity(&self) -> u32 {
        self.verbose.iter().copied().map(u32::from).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn verbosity_is_counted_or_given() {
        Cli::command().debug_assert();
        for (flags, expected) in [("-A", 0), ("-v", 1), ("-vv", 2), ("-v -v -v", 3), ("-v=2", 2), ("--verbose=4", 4)] {
            let line = format!("importer import {flags} --queuelabel q");
            assert_eq!(Cli::try_parse_from(line.split(' ')).unwrap().verbosity(), expected, "{flags}");
        }
    }
}
