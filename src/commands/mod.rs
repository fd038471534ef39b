//! One file for each command. They only wire sources, decisions and reports together.

mod beside;
mod change;
mod check;
mod ending;
mod exempt;
mod explain;
mod focus;
mod hand_over;
mod history;
mod import;
mod installed;
mod left_out;
mod moves;
mod next_pods;
mod plan;
mod probes;
mod queue;
mod release;
mod scope;
mod session;
mod snapshot;
mod spelling;
mod status;
mod suggest;
mod undo;
mod verify;

use anyhow::Result;
use clap::CommandFactory;
use k8s_openapi::jiff::Timestamp;

use crate::cli::{Cli, Command, QueueCommand};
use crate::cluster::Failure;
use crate::scheduler::overview::Position;
use crate::stop::{self, Stop};
use crate::terminal;
use crate::verdict::marks;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Exit {
    Clean = 0,
    /// Errors were found, and nothing was written.
    Errors = 1,
    CouldNotRun = 2,
    /// Something was written, and something failed.
    Partial = 3,
    /// There is work to do, and `--detailed-exitcode` asks to be told.
    Pending = 4,
    Interrupted = stop::EXIT_CODE,
}

/// An error and its causes, on one line. A failed request has already been put into the words above it.
pub fn describe(error: &anyhow::Error) -> String {
    let causes = error.chain().enumerate().take_while(|(depth, cause)| *depth == 0 || !cause.is::<Failure>());
    causes.map(|(_, cause)| cause.to_string()).collect::<Vec<_>>().join(": ")
}

fn new_run_id() -> String {
    marks::run_id(Timestamp::now(), fastrand::u32(..))
}

pub async fn run(command: Command) -> Result<Exit> {
    let stop = &Stop::on_signals()?;
    match command {
        Command::Check(args) => check::run(&args, stop).await,
        Command::Import(args) => import::run(&args, stop).await,
        Command::HandOver(args) => hand_over::run(&args, stop).await,
        Command::Verify(args) => verify::run(&args, stop).await,
        Command::Explain(args) => stop.abandoning(explain::run(args, stop), terminal::clear_progress).await,
        Command::Undo(args) => undo::run(&args, stop).await,
        Command::Release(args) => release::run(&args, stop).await,
        Command::Move(args) => moves::to_queue(&args, stop).await,
        Command::Repair(args) => moves::repair(&args, stop).await,
        Command::Status(args) => stop.abandoning(status::run(&args, stop), terminal::clear_progress).await,
        Command::Queue(QueueCommand::Open(args)) => queue::run(&args, Position::Open, stop).await,
        Command::Queue(QueueCommand::Close(args)) => queue::run(&args, Position::Closed, stop).await,
        Command::Suggest(args) => stop.abandoning(suggest::run(&args, stop), terminal::clear_progress).await,
        Command::Exempt(args) => stop.abandoning(exempt::run(&args, stop), terminal::clear_progress).await,
        Command::Snapshot(args) => stop.abandoning(snapshot::run(&args, stop), terminal::clear_progress).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "importer", &mut script);
            terminal::print(|_, out| out.write_all(&script)).map(|()| Exit::Clean)
        }
    }
}
