//! `status`.

use anyhow::Result;

use super::Exit;
use super::installed::Wishes;
use super::verify::{Audit, audit};
use crate::cli::{StatusArgs, StatusFormat};
use crate::report::status::Status;
use crate::stop::Stop;
use crate::terminal;
use crate::verdict::problem::Codes;

pub async fn run(args: &StatusArgs, stop: &Stop) -> Result<Exit> {
    let Audit { session, pods, owners, rows, .. } =
        audit(&args.scope, &Wishes::of(&args.target), &args.connection, &args.files, Codes::default(), stop).await?;
    let overview = session.scheduler.overview(&pods, &owners, &session.namespaces);
    let status = Status {
        target: session.scheduler.target(),
        kueue: session.installation(),
        not_checked: session.not_checked(),
        namespaces: session.namespaces,
        overview,
        rows,
    };
    terminal::print(|colour, out| {
        if args.output == StatusFormat::Json { status.write_json(out) } else { status.write_text(colour, out) }
    })?;
    Ok(Exit::Clean)
}
