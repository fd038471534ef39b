//! `check`, which is also the first half of `import`.

use anyhow::{Context, Result, ensure};

use super::installed::{Wishes, whole_kinds};
use super::session::{
    Session, unrecorded, {self},
};
use super::{Exit, change, ending, left_out, next_pods, plan, probes};
use crate::cli::flags::{Canary, Files, MappingFlags, Scope};
use crate::cli::{
    CheckArgs, Survey, {self},
};
use crate::execute::probe::Depth;
use crate::k8s::pod::Pod;
use crate::k8s::query::Query;
use crate::k8s::resource::Resource;
use crate::k8s::selector::Operator;
use crate::k8s::webhook::Mutators;
use crate::mapping::Mapping;
use crate::policy::adoption::Adopters;
use crate::policy::left_out::Tally;
use crate::policy::plan::Plan;
use crate::policy::{Policy, Settled, limit};
use crate::report::{Command, Report};
use crate::scheduler::need::Reach;
use crate::scheduler::options::Options;
use crate::stop::Stop;
use crate::survey::Source;
use crate::survey::pipeline::Listing;
use crate::text::count;
use crate::verdict::judged::Judged;
use crate::verdict::listed::Listed;
use crate::verdict::problem::{Code, Finding};
use crate::verdict::sighting::Sighting;
use crate::verdict::unit::Unit;
use crate::{files, report, terminal};

const NOT_THIS_CHANGE: &str = "Do not apply this change as it is.";

pub struct Checked {
    pub session: Session,
    pub policy: Policy,
    pub units: Vec<Unit>,
    pub report: Report,
    pub mutators: Mutators,
}

/// What these flags say of where each pod goes, and which are in scope.
pub fn mapped(scope: &Scope, flags: &MappingFlags) -> Result<Policy> {
    let label = flags.queuelabel.as_deref();
    let mapping = match &flags.file {
        Some(path) => Some(Mapping::parse(&files::read_small(path)?, &path.display().to_string(), label)?),
        None => label.map(|label| Mapping::for_label(label, &flags.queuemapping)),
    };
    let selector = label
        .into_iter()
        .fold(scope.selector.clone().unwrap_or_default(), |selector, key| selector.and(key, Operator::Exists, &[]));
    Ok(Policy { mapping, selector, ..Policy::default() })
}

/// Adds to the policy what the session has found out about the scope.
pub fn within(session: &Session, policy: Policy) -> Policy {
    Policy { focus: session.focus.clone(), opted_out: session.opted_out.clone(), ..policy }
}

fn no_mapping() -> String {
    let program = cli::program();
    format!(
        "say which queue each pod goes to, with --queuelabel KEY or --mapping FILE; `{program} suggest` drafts a mapping"
    )
}

fn policy(args: &Survey, plan: Option<Plan>) -> Result<Policy> {
    let policy = mapped(&args.scope, &args.mapping)?;
    ensure!(policy.mapping.is_some() || plan.is_some(), no_mapping());
    Ok(Policy { plan, allow: args.gate.allowed(), ..policy })
}

/// A plan brings its own target and options, so that the import is the one that was reviewed.
fn wishes(args: &Survey, policy: &Policy, for_kueue: Vec<&'static str>) -> Result<Wishes> {
    let mut target = args.target.clone();
    let exclude_resource_prefixes = std::mem::take(&mut target.exclude_resource_prefixes);
    let mut options = Options {
        add_labels: args.import.add_labels.iter().cloned().collect(),
        exclude_resource_prefixes,
        jobs: args.import.jobs,
        whole: whole_kinds(&args.import.whole)?,
        hand_over: args.import.hand_over,
        kueue_version: None,
    };
    let mut namespaces = policy.mapping.as_ref().and_then(Mapping::namespaces);
    if let Some(plan) = &policy.plan {
        let planned = plan.options.clone().unwrap_or(options.clone());
        let agrees = (options.add_labels.is_empty() || options.add_labels == planned.add_labels)
            && (options.exclude_resource_prefixes.is_empty()
                || options.exclude_resource_prefixes == planned.exclude_resource_prefixes)
            && options.jobs <= planned.jobs
            && options.whole.is_subset(&planned.whole)
            && options.hand_over <= planned.hand_over
            && target.kind.zip(plan.target).is_none_or(|(given, planned)| given == planned);
        ensure!(
            agrees,
            "the plan was made with another --target, --jobs, --whole, --hand-over, --add-labels or --exclude-resource-prefixes; leave them out, or make a new plan"
        );
        whole_kinds(&planned.whole).context("the plan is from a newer release")?;
        (options, target.kind, namespaces) = (planned, target.kind.or(plan.target), Some(plan.namespaces()));
    }
    let cluster = policy.plan.as_ref().map(|plan| plan.cluster.clone()).unwrap_or_default();
    Ok(Wishes { target, options, for_kueue, namespaces, cluster, ..Wishes::default() })
}

/// Only an added label can make a pod match a controller that it did not match before.
async fn adopters(session: &mut Session) -> Result<Adopters> {
    let (added, mut adopters) = (session.scheduler.options().add_labels.clone(), Adopters::default());
    let kinds = Adopters::kinds().into_iter().filter(|_| !added.is_empty());
    let needs: Vec<_> = kinds.map(|kind| Reach::Scope(Query::all(kind)).optional()).collect();
    let mut keep = |resource: &Resource, raw: &str| {
        adopters.add(&resource.kind, serde_json::from_str(raw)?, &added);
        Ok(())
    };
    for kind in session.source.load(&needs, &session.namespaces, &mut keep).await?.keys() {
        session.note(format!(
            "{kind}s could not be read, so whether one would adopt a pod with the added labels is unknown"
        ));
    }
    Ok(adopters)
}

/// Survey and settle: everything that can be decided by reading. `tally` gets the pods that the mapping leaves out.
pub async fn decide(
    session: &mut Session,
    policy: &Policy,
    listing: Listing,
    tally: Option<&Tally<'_>>,
) -> Result<Settled> {
    let judge = |pod: Pod, raw: &str| {
        let judged = policy.resolve(&*session.scheduler, &pod, raw)?;
        if let Some(tally) =
            tally.filter(|_| judged.as_ref().is_none_or(|judged| judged.verdict.has(Code::SkippedByRule)))
        {
            tally.add(&*session.scheduler, &pod, raw)?;
        }
        Ok(judged)
    };
    let pods = session.survey(listing, judge, Judged::share)?;
    let others = gang_members(session, policy, &pods)?;
    let mut open: Vec<&Listed> = pods.iter().filter(|judged| judged.needs_owners()).map(|judged| &judged.pod).collect();
    // A pod that is skipped or out of scope holds back the owner that it is under, however far down.
    if session.scheduler.options().may_hand_over() {
        open = pods.iter().map(|judged| &judged.pod).chain(others.iter().map(|seen| &seen.pod)).collect();
    }
    let mut owners = session.follow(&open, &mut unrecorded).await?;
    owners.iter_mut().for_each(|owner| session.scheduler.unqueue(&mut owner.metadata));
    policy.settle(&*session.scheduler, pods, &others, &owners, &session.namespaces)
}

/// Lists the namespaces that have gangs once more, for the members that are finished or out of scope.
fn gang_members(session: &Session, policy: &Policy, pods: &[Judged]) -> Result<Vec<Sighting>> {
    let namespaces = Vec::from_iter(session.scheduler.gang_namespaces(pods, policy.is_partial()));
    if namespaces.is_empty() {
        return Ok(Vec::new());
    }
    let listing = session.source.start(&Query::all(Resource::pods()), &namespaces, &session.stop);
    session.sight(listing, |pod| policy.selects(pod), Sighting::bears_on_gangs)
}

async fn check(
    command: Command,
    args: &Survey,
    source: Source,
    policy: Policy,
    wishes: &Wishes,
    stop: &Stop,
) -> Result<Checked> {
    let mut session = Session::start(source, &args.connection, &args.scope, wishes, stop, &mut unrecorded).await?;
    let mut policy = within(&session, policy);
    if session.source.cluster().is_none() && policy.mapping.as_ref().is_some_and(Mapping::matches_on_documents) {
        session.note(
            "a rule matches on an annotation of a kind that snapshots leave out, so in a snapshot it matches no pod"
                .into(),
        );
    }
    // Pods without the queue label are listed too, to be counted as left out.
    let typed = args.scope.selector.clone().unwrap_or_default();
    let query = Query { detail: session.scheduler.detail(), ..Query::unfinished_pods(typed.clone()) };
    let listing = session.list_pods(&query).await?;
    policy.adopters = adopters(&mut session).await?;
    let is_tallied = policy.plan.is_none() && policy.focus.is_none();
    let tally = policy.mapping.as_ref().filter(|_| is_tallied).map(|mapping| Tally::new(mapping, &typed));
    let Settled { rows, units, hand_overs, quota, mut findings } =
        decide(&mut session, &policy, listing, tally.as_ref()).await?;

    let is_scope_implied =
        wishes.namespaces.is_some() && args.scope.namespaces.is_empty() && !args.scope.all_namespaces;
    let left_out = match tally {
        Some(tally) => left_out::find(&mut session, tally, &query, is_scope_implied).await?,
        None => Vec::new(),
    };
    findings.extend(
        left_out.iter().filter(|_| !policy.allow.has(Code::LeftOut)).filter_map(|sum| sum.warning()).map(Finding::from),
    );
    findings.extend(session.proofreader.findings(policy.allow));
    let mut report =
        Report { rows, hand_overs, quota, findings, left_out, ..ending::report(command, &session, &args.gate) };
    let depth = if command == Command::Check { Depth::Creation } else { Depth::Everything };
    let mutators = probes::run(&session, &policy, &units, &mut report, depth).await?;
    next_pods::bind_to_pods(&mut report);
    Ok(Checked { session, policy, units, report, mutators })
}

/// A check of a source that is open already.
pub async fn verdicts(source: Source, args: &Survey, stop: &Stop) -> Result<Checked> {
    let policy = policy(args, None)?;
    let wishes = wishes(args, &policy, Vec::new())?;
    check(Command::Check, args, source, policy, &wishes, stop).await
}

pub async fn examine(
    command: Command,
    args: &Survey,
    files: &Files,
    plan: Option<Plan>,
    Canary { limit }: Canary,
    for_kueue: Vec<&'static str>,
    stop: &Stop,
) -> Result<Checked> {
    let policy = Policy { limit, ..policy(args, plan)? };
    let wishes = wishes(args, &policy, for_kueue)?;
    let source = session::open(&args.connection, &files.paths).await?;
    let mut checked = check(command, args, source, policy, &wishes, stop).await?;
    checked.report.change = change::judge(&checked.session, args).await?;
    Ok(checked)
}

/// The import that these flags describe.
pub fn import_command(args: &Survey) -> String {
    let flags = [
        args.scope.spelt(),
        args.mapping.spelt(),
        args.import.spelt(),
        args.target.spelt(),
        args.gate.spelt(),
        args.connection.spelt(),
    ];
    format!("{} import{}", cli::program(), flags.concat())
}

/// The closing line on what `--limit` has held back, if anything. `import` is the command without that flag.
pub fn the_rest(report: &Report, import: &str) -> Option<String> {
    let held = limit::held_back(&report.rows);
    (held > 0).then(|| format!("Then, for the {} that --limit leaves: {import}", count(held, "pod")))
}

/// Once all is imported, a change can be judged with no mapping.
async fn examine_change(args: &Survey, files: &Files, stop: &Stop) -> Result<Report> {
    let (source, wishes) = (session::open(&args.connection, &files.paths).await?, Wishes::of(&args.target));
    let mut session = Session::start(source, &args.connection, &args.scope, &wishes, stop, &mut unrecorded).await?;
    session.load_cache(&mut unrecorded).await?;
    let change = change::judge(&session, args).await?.with_context(no_mapping)?;
    session.note("the pods that are still to be imported, since no mapping was given".into());
    let findings = session.proofreader.findings(args.gate.allowed()).collect();
    let mut report = Report { change: Some(change), findings, ..ending::report(Command::Check, &session, &args.gate) };
    report.closing.extend(report.fails().then(|| NOT_THIS_CHANGE.into()));
    Ok(report)
}

pub async fn run(args: &CheckArgs, stop: &Stop) -> Result<Exit> {
    let CheckArgs { survey, plan: path, canary, pending, files } = args;
    let plan = path.as_deref().map(plan::read_plan).transpose()?;
    if plan.is_none() && !survey.mapping.is_given() && !files.paths.is_empty() {
        // With no mapping, nothing is known of the work that there is to import.
        ensure!(canary.limit.is_none() && !pending.detailed_exitcode, no_mapping());
        let report = ending::reading(Command::Check, &survey.gate, stop, examine_change(survey, files, stop)).await?;
        return ending::unwritten(&report, &survey.gate);
    }
    // It is shown before anything is asked of a cluster, so that a reviewer with no access can read it.
    if let Some(plan) = &plan {
        terminal::print(|colour, out| report::plan::write(plan, survey.gate.output, colour, out))?;
    }
    let examining = examine(Command::Check, survey, files, plan, *canary, Vec::new(), stop);
    let Checked { session, policy, mut report, .. } =
        ending::reading(Command::Check, &survey.gate, stop, examining).await?;
    let mut all = import_command(survey) + &cli::flags::spelt("--plan", path.iter().map(|path| path.display()));
    // In files, no flag means every namespace; in a cluster it would mean only the context's.
    let named = survey.scope.all_namespaces
        || !survey.scope.namespaces.is_empty()
        || survey.scope.namespace_selector.is_some()
        || policy.plan.is_some()
        || policy.mapping.and_then(|m| m.namespaces()).is_some();
    if !named && session.source.cluster().is_none() {
        all += &cli::flags::spelt("-n", &session.namespaces);
    }
    if survey.scope.only.is_none() {
        all += &session.address.only;
    }
    all += &pending.spelt();
    let (next, work) = (all.clone() + &canary.spelt(), report.summary().importable + report.due_hand_overs());
    report.closing = match (&policy.plan, report.fails(), work) {
        (Some(plan), ..) => plan::closing(plan, &report, &next),
        _ if report.change.as_ref().is_some_and(|change| change.is_harmful()) => {
            vec![NOT_THIS_CHANGE.into()]
        }
        (None, true, 0) => vec!["Next: mend the problems above, and check again.".into()],
        (None, true, _) => vec![
            "Next: mend the problems above and check again, or import the other pods:".into(),
            format!("  {next} --keep-going"),
        ],
        (None, false, 0) => vec!["There is nothing to import.".into()],
        (None, false, _) => vec![format!("Next: {next}")],
    };
    report.closing.extend(the_rest(&report, &all).filter(|_| !report.fails()));
    let exit = ending::unwritten(&report, &survey.gate)?;
    Ok(if work > 0 { ending::with_work(exit, *pending) } else { exit })
}
