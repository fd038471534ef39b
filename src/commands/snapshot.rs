//! `snapshot`: reads just as a check does, and prints what it reads.

use std::collections::HashSet;
use std::io::{self, BufWriter, Write};

use anyhow::Result;

use super::Exit;
use super::session::{self, Installed, Session, Wishes};
use crate::cli::SnapshotArgs;
use crate::cli::flags::TargetFlags;
use crate::dump::redact::redacted;
use crate::model::object::{Query, Resource};
use crate::model::pod::Pod;
use crate::model::row::Row;
use crate::stop::Stop;
use crate::target::Kind;

const OPENING: &str = r#"{"apiVersion":"v1","kind":"List","items":["#;

/// Writes the List as it goes. A run that fails leaves it unclosed, so it can never pass for a whole one.
struct List<W> {
    out: W,
    uids: HashSet<String>,
}

impl<W: Write> List<W> {
    fn add(&mut self, resource: &Resource, raw: &str) -> Result<()> {
        let object = redacted(resource, raw)?;
        let lead = if self.uids.is_empty() { OPENING } else { "," };
        if self.uids.insert(object["metadata"]["uid"].to_string()) {
            write!(self.out, "{lead}\n{object}")?;
        }
        Ok(())
    }

    fn close(mut self) -> io::Result<()> {
        let lead = if self.uids.is_empty() { OPENING } else { "" };
        writeln!(self.out, "{lead}\n]}}")?;
        self.out.flush()
    }
}

pub async fn run(args: &SnapshotArgs, stop: &Stop) -> Result<Exit> {
    let source = session::open(&args.connection, &[]).await?;
    let installed = Installed::find(&source).await?;
    let both = args.target.is_none() && installed.volcano && installed.kueue.is_some();
    let mut list = List { out: BufWriter::new(io::stdout().lock()), uids: HashSet::new() };
    let record = &mut |resource: &Resource, raw: &str| list.add(resource, raw);
    // Volcano comes first, because it reads more of each node.
    let kinds = if both { vec![Some(Kind::Volcano), Some(Kind::Kueue)] } else { vec![args.target] };
    for (index, &kind) in kinds.iter().enumerate() {
        let wishes = Wishes {
            target: TargetFlags { kind, ..TargetFlags::default() },
            before_install: true,
            ..Wishes::default()
        };
        let mut session = Session::start(source.clone(), &args.connection, &args.scope, &wishes, stop, record).await?;
        session.load_cache(record).await?;
        if index + 1 == kinds.len() {
            let query =
                Query { labels: args.scope.selector.clone().unwrap_or_default(), ..Query::all(Resource::pods()) };
            let (mut listing, mut rows) = (session.source.start(&query, &session.namespaces, stop), Vec::new());
            while let Some(page) = listing.next().await.transpose()? {
                for raw in page.items() {
                    rows.push(Row::of(&serde_json::from_str::<Pod>(raw)?));
                    record(&query.resource, raw)?;
                }
            }
            session.follow(rows.iter(), record).await?;
        }
        session.not_checked().iter().for_each(|note| tracing::warn!("the snapshot is incomplete: {note}"));
    }
    list.close()?;
    Ok(Exit::Clean)
}
