//! `status`.

use anyhow::Result;

use super::installed::Wishes;
use super::verify::{Audit, audit};
use super::{Exit, history};
use crate::cli::{StatusArgs, StatusFormat};
use crate::report::status::Status;
use crate::report::usage::Usage;
use crate::stop::Stop;
use crate::survey::podless::Podless;
use crate::terminal;
use crate::verdict::problem::Codes;
use crate::verdict::stall;

pub async fn run(StatusArgs { scope, output, target, connection, files }: &StatusArgs, stop: &Stop) -> Result<Exit> {
    let wishes = Wishes { podless: Podless::Suspended, ..Wishes::of(target) };
    let Audit { mut session, pods, owners, rows, findings: mut stalls } =
        audit(scope, &wishes, connection, files, Codes::default(), stop).await?;
    let rank = |code| stall::CODES.iter().position(|known| *known == code);
    stalls.retain(|finding| rank(finding.problem.code).is_some());
    stalls.sort_by_cached_key(|finding| (rank(finding.problem.code), finding.object.clone()));
    let evictions = history::evictions(&mut session, &pods).await?;
    let is_wide = scope.all_namespaces || (scope.namespaces.is_empty() && session.source.cluster().is_none());
    let status = Status {
        target: session.scheduler.target(),
        kueue: session.installation(),
        not_checked: session.not_checked(),
        overview: session.scheduler.overview(&pods, &owners, &session.namespaces),
        usage: Usage::of(&pods, &rows, session.scheduler.nodes()),
        is_everywhere: is_wide && !scope.is_narrowed(),
        namespaces: session.namespaces,
        rows,
        stalls,
        evictions,
    };
    terminal::print(|colour, out| match output {
        StatusFormat::Text | StatusFormat::Wide => status.write_text(*output == StatusFormat::Wide, colour, out),
        StatusFormat::Json => status.write_json(out),
        StatusFormat::Markdown => status.write_markdown(out),
        StatusFormat::Csv => status.write_csv(out),
    })?;
    Ok(Exit::Clean)
}
