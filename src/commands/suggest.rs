//! `suggest`: drafts, tries the draft out with a check of its own, and prints it.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};

use super::installed::Wishes;
use super::session::{
    Session, unrecorded, {self},
};
use super::{Exit, beside, check};
use crate::cli::SuggestArgs;
use crate::cli::flags::{Predecessor, TargetFlags};
use crate::k8s::floor::Floor;
use crate::k8s::owner::Owners;
use crate::k8s::query::{Detail, Query};
use crate::k8s::resource::Resource;
use crate::k8s::resource_quota;
use crate::k8s::selector::Selector;
use crate::mapping::Mapping;
use crate::policy::opt_outs::OptOuts;
use crate::policy::{Policy, Settled};
use crate::scheduler::draft::{Drafted, Sizing};
use crate::scheduler::grant::Inheritance;
use crate::scheduler::need::{Gaps, Reach};
use crate::scheduler::queue_tree::QueueTree;
use crate::stop::Stop;
use crate::suggest::patches::Outlook;
use crate::suggest::resource_quotas::Estate;
use crate::suggest::sample::{Sample, Schedule};
use crate::suggest::{Draft, failures, family, heirs, print};
use crate::survey::Source;
use crate::terminal;
use crate::verdict::listed::Listed;
use crate::verdict::target::Target;

/// The work in scope, and what is around it.
#[derive(Default)]
struct Scene {
    samples: Vec<Sample>,
    schedules: Vec<Schedule>,
    owners: Owners,
    floor: Floor,
    /// What the scheduler has to be told for it to count devices.
    device_notes: Vec<String>,
    /// What could not be read.
    notes: Vec<String>,
}

impl Scene {
    async fn read(session: &mut Session, policy: &Policy, drafts_queues: bool) -> Result<Self> {
        let listing = session.list_pods(&Query::unfinished_pods(policy.selector.clone())).await?;
        let device_notes =
            if drafts_queues { session.scheduler.count_devices(&session.namespaces) } else { Vec::new() };
        let sample = |pod, raw: &str| Sample::of(&*session.scheduler, policy, pod, raw);
        let mut samples = session.survey(listing, sample, |sample, pool| sample.seen.share(pool))?;
        let open: Vec<&Listed> =
            samples.iter().filter(|sample| sample.could_be_queued()).map(|sample| &sample.seen.pod).collect();
        let owners = session.follow(&open, &mut unrecorded).await?;
        let opt_outs = OptOuts::new(&policy.opted_out, &owners);
        for sample in &mut samples {
            sample.is_opted_out = opt_outs.bearer(&sample.seen.pod).is_some();
        }
        let mut scene = Self { owners, samples, device_notes, ..Self::default() };

        // Any pod takes up room on its node, whatever its namespace.
        let pods = Query { detail: Detail::Outline { unless: &[] }, ..Query::unfinished_pods(Selector::default()) };
        let needs = [Reach::Everywhere(pods).optional(), Reach::Scope(Query::all(Resource::cron_jobs())).optional()];
        let mut keep = |resource: &Resource, raw: &str| {
            if *resource == Resource::pods() {
                scene.floor.add(&serde_json::from_str(raw)?);
            } else if let Some(schedule) = Schedule::of(&*session.scheduler, policy, raw)? {
                let is_in_scope = session.namespaces.iter().any(|name| **name == *schedule.sample.seen.pod.namespace);
                scene.schedules.extend(is_in_scope.then_some(schedule));
            }
            Ok(())
        };
        for kind in session.source.load(&needs, &session.namespaces, &mut keep).await?.keys() {
            scene.notes.push(match kind.as_str() {
                "Pod" => "Not checked: pods outside the scope could not be read, so the nodes may have less room, and more to preempt.",
                _ => "Not checked: CronJobs could not be listed, so their next Jobs are not allowed for.",
            }.into());
        }
        Ok(scene)
    }

    fn follow(&mut self, queue_of: impl Fn(&Sample) -> Option<String>) {
        for sample in self.samples.iter_mut().chain(self.schedules.iter_mut().map(|schedule| &mut schedule.sample)) {
            sample.queue = queue_of(sample);
        }
    }
}

/// What the queues take over from the predecessor that `--from` names.
fn inheritance(session: &Session, scene: &Scene, policy: &Policy, args: &SuggestArgs) -> Result<Inheritance> {
    match args.from {
        None | Some(Predecessor::Volcano) => Ok(Inheritance::default()),
        Some(Predecessor::ResourceQuota) => {
            let estate = Estate {
                scheduler: &*session.scheduler,
                mapping: policy.mapping.as_ref().filter(|_| is_spelt_out(args)),
                namespaces: &session.namespaces,
                samples: &scene.samples,
                schedules: &scene.schedules,
                headroom: args.headroom,
            };
            estate.inheritance()
        }
    }
}

/// Volcano's queues, if the draft is to follow those, each with the queue that takes over from it.
async fn queue_tree(session: &Session, scene: &Scene, args: &SuggestArgs) -> Result<Option<QueueTree>> {
    if args.from != Some(Predecessor::Volcano) {
        return Ok(None);
    }
    let volcano = beside::volcano(&session.source, &session.namespaces, &mut unrecorded).await?;
    let mut tree = volcano.queue_tree(&session.namespaces)?;
    heirs::name(&mut tree, &*session.scheduler, &scene.samples);
    Ok(Some(tree))
}

/// Drafts the queues that are lacking, and has the scheduler take them for real from here on.
async fn draft_queues(session: &mut Session, scene: &Scene, policy: &Policy, args: &SuggestArgs) -> Result<Drafted> {
    let Inheritance { grants, notes } = inheritance(session, scene, policy, args)?;
    let tree = queue_tree(session, scene, args).await?;
    let families = family::gather(&scene.samples, &scene.schedules, &scene.owners);
    let demands = family::demands(&*session.scheduler, &scene.samples, &families, &grants);
    let sizing =
        Sizing { headroom: args.headroom, autoscales: &args.autoscales, floor: &scene.floor, tree: tree.as_ref() };
    let mut drafted = session.scheduler.manifests(&demands, &sizing)?;
    drafted.notes.splice(..0, notes);
    let nodes = session.scheduler.nodes();
    if !demands.is_empty() && (nodes.is_empty() || nodes.values().any(|node| node.allocatable.is_empty())) {
        drafted.notes.push("Not checked: what some nodes hold is unknown, so the quota may be more than that.".into());
    }
    for object in drafted.manifests.iter().map(|manifest| &manifest.object) {
        session.scheduler.absorb(object["kind"].as_str().unwrap_or_default(), &object.to_string())?;
    }
    session.scheduler.index(Gaps::new()).map(|()| drafted)
}

fn is_spelt_out(args: &SuggestArgs) -> bool {
    args.mapping.file.is_some() || !args.mapping.queuemapping.is_empty()
}

/// The user's mapping, if there is one.
fn policy(args: &SuggestArgs) -> Result<Policy> {
    let flags = &args.mapping;
    let is_spelt_out = is_spelt_out(args);
    ensure!(
        args.queues || args.owners || !is_spelt_out,
        "with a mapping given, there is none to draft; add --queues or --owners"
    );
    // A label alone says what a drafted mapping goes by. But that may not be the one in use, so no patch counts on it.
    if is_spelt_out || (args.owners && flags.queuelabel.is_some()) {
        return check::mapped(&args.scope, flags);
    }
    Ok(Policy { selector: args.scope.selector.clone().unwrap_or_default(), ..Policy::default() })
}

/// What a predecessor is replaced with is Kueue, even where only Volcano is installed so far.
fn target(args: &SuggestArgs) -> Result<TargetFlags> {
    if args.from.is_none() {
        return Ok(args.target.clone());
    }
    ensure!(args.target.kind != Some(Target::Volcano), "--from drafts for Kueue; leave --target volcano out");
    Ok(TargetFlags { kind: Some(Target::Kueue), ..args.target.clone() })
}

/// In manifests, a namespace may be known only by its ResourceQuota. A snapshot has a scope of its own.
fn take_in_quotas(session: &mut Session, args: &SuggestArgs, policy: &Policy) -> Result<()> {
    let Source::Dump(dump) = &session.source else { return Ok(()) };
    let is_implied = !args.scope.all_namespaces && policy.mapping.as_ref().and_then(Mapping::namespaces).is_some();
    if args.scope.namespaces.is_empty() && !is_implied && !dump.cluster.is_known() && session.focus.is_none() {
        let is_own = |name: &String| name == "kube-system" || name == session.scheduler.own_namespace();
        let mut all = BTreeSet::from_iter(session.namespaces.clone());
        for name in dump.namespaces_of(&resource_quota::resource()) {
            if is_own(&name) || args.scope.exclude_namespaces.contains(&name) {
                continue;
            }
            if args.scope.namespace_selector.is_none() {
                all.insert(name);
            } else if dump.get(&Resource::namespaces().key("", &name))?.is_none() {
                bail!("--namespace-selector needs the Namespace object of {name}; add it to the files");
            }
        }
        session.namespaces = Vec::from_iter(all);
    }
    Ok(())
}

pub async fn run(args: &SuggestArgs, stop: &Stop) -> Result<Exit> {
    let policy = policy(args)?;
    let namespaces = policy.mapping.as_ref().and_then(Mapping::namespaces);
    let wishes = Wishes { target: target(args)?, namespaces, before_install: true, ..Wishes::default() };
    let source = session::open(&args.connection, &args.files.paths).await?;
    let mut session = Session::start(source, &args.connection, &args.scope, &wishes, stop, &mut unrecorded).await?;
    let mut policy = check::within(&session, policy);
    if args.from == Some(Predecessor::ResourceQuota) {
        take_in_quotas(&mut session, args, &policy)?;
    }
    let mut scene = Scene::read(&mut session, &policy, !args.owners).await?;

    let label = args.mapping.queuelabel.as_deref();
    let mut draft = policy.mapping.is_none().then(|| match (args.from, label) {
        (Some(Predecessor::ResourceQuota), None) => Draft::by_namespace(&*session.scheduler, &scene.samples),
        (Some(Predecessor::Volcano), _) => Draft::by_pod_group(&*session.scheduler, &scene.samples, label),
        _ => Draft::of(&*session.scheduler, &scene.samples, label),
    });
    if let Some(draft) = &draft {
        policy.mapping = Some(Mapping::parse(&print::mapping(draft), "the draft", None)?);
        scene.follow(|sample| draft.queue_of(sample));
    }
    let drafted =
        if args.owners { Drafted::default() } else { draft_queues(&mut session, &scene, &policy, args).await? };
    let listing = session.source.start(&Query::unfinished_pods(policy.selector.clone()), &session.namespaces, stop);
    let Settled { rows, quota, .. } = check::decide(&mut session, &policy, listing, None).await?;
    if let Some(draft) = &mut draft {
        draft.learn(&scene.samples, &rows);
        let own_queue = |sample: &Sample| Some(sample.seen.asks.queue.clone()).filter(|queue| !queue.is_empty());
        scene.follow(|sample| own_queue(sample).or_else(|| draft.queue_of(sample)));
    }

    let families = family::gather(&scene.samples, &scene.schedules, &scene.owners);
    let outlook = Outlook {
        scheduler: &*session.scheduler,
        available: session.scheduler.available(&quota),
        available_now: session.scheduler.available(&[]),
        quota: &quota,
        floor: &scene.floor,
    };
    let text = match draft {
        _ if args.owners => {
            let mut patches = outlook.patches(&families);
            let guess =
                "These follow the mapping that `importer suggest` drafts. If you use another, pass --mapping FILE.";
            patches.notes.splice(..0, draft.map(|_| guess.into()).into_iter().chain(scene.notes.clone()));
            print::owners(session.scheduler.target(), &patches)?
        }
        Some(draft) if !args.queues => print::mapping(&draft),
        _ => {
            let basis = draft.map_or_else(|| failures(&rows), |draft| draft.notes);
            let beyond = session.scheduler.beyond_nodes().into_iter();
            let beyond = beyond.map(|finding| format!("Not decided: {}.", finding.problem.message)).collect();
            let notes = [
                scene.device_notes.clone(),
                basis,
                scene.notes.clone(),
                drafted.notes,
                beyond,
                outlook.obstacles(&families),
            ]
            .concat();
            print::queues(&notes, &drafted.manifests)?
        }
    };
    terminal::print(|_, out| out.write_all(text.as_bytes())).map(|()| Exit::Clean)
}
