//! `suggest`: drafts, tries the draft out with a check of its own, and prints it.

use anyhow::Result;

use super::installed::Wishes;
use super::session::{
    Session, unrecorded, {self},
};
use super::{Exit, check};
use crate::cli::SuggestArgs;
use crate::k8s::pod::Pod;
use crate::k8s::query::Query;
use crate::mapping::Mapping;
use crate::policy::Policy;
use crate::scheduler::need::Gaps;
use crate::stop::Stop;
use crate::suggest::{Draft, Sample, print};
use crate::terminal;
use crate::verdict::listed::Listed;

pub async fn run(args: &SuggestArgs, stop: &Stop) -> Result<Exit> {
    let wishes = Wishes { target: args.target.clone(), before_install: true, ..Wishes::default() };
    let source = session::open(&args.connection, &args.files.paths).await?;
    let mut session = Session::start(source, &args.connection, &args.scope, &wishes, stop, &mut unrecorded).await?;
    let selector = args.scope.selector.clone().unwrap_or_default();
    let query = Query::unfinished_pods(selector.clone());
    let listing = session.list_pods(&query).await?;
    let sample = |pod: Pod, raw: &str| {
        let labels = Some(pod.metadata.labels.clone()).filter(|labels| !pod.finished() && selector.matches(labels));
        labels.map(|labels| Ok(Sample { labels, seen: session.scheduler.sight(pod, raw)? })).transpose()
    };
    let samples = session.survey(listing, sample, |sample, pool| sample.seen.share(pool))?;
    let mut draft = Draft::of(&*session.scheduler, &samples, args.queuelabel.as_deref());

    let text = if args.owners {
        let open: Vec<&Listed> =
            samples.iter().filter(|sample| sample.seen.skip().is_none()).map(|sample| &sample.seen.pod).collect();
        let owners = session.follow(&open, &mut unrecorded).await?;
        print::owners(&*session.scheduler, &draft, &samples, &owners)?
    } else {
        let manifests = session.scheduler.manifests(&draft.demands(&*session.scheduler, &samples), args.headroom);
        for object in manifests.iter().map(|manifest| &manifest.object) {
            session.scheduler.absorb(object["kind"].as_str().unwrap_or_default(), &object.to_string())?;
        }
        session.scheduler.index(Gaps::new())?;
        let policy = Policy {
            mapping: Some(Mapping::parse(&print::mapping(&draft), "the draft", None)?),
            selector,
            ..Policy::default()
        };
        let listing = session.source.start(&query, &session.namespaces, stop);
        draft.learn(&samples, &check::decide(&mut session, &policy, listing).await?.rows);
        if args.queues { print::queues(&draft, &manifests)? } else { print::mapping(&draft) }
    };
    terminal::print(|_, out| out.write_all(text.as_bytes())).map(|()| Exit::Clean)
}
