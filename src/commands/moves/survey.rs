//! All that a move or a repair decides by reading, and by dry runs.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::cli::flags::{ConnectionFlags, Consent, Files, Gate, Scope, TargetFlags};
use crate::commands::check::{Checked, decide};
use crate::commands::import::choose;
use crate::commands::installed::Wishes;
use crate::commands::session::Session;
use crate::commands::verify::{Audit, audit};
use crate::commands::{ending, probes};
use crate::execute::probe::Depth;
use crate::k8s::pod::Pod;
use crate::k8s::query::Query;
use crate::mapping::Mapping;
use crate::policy::plan::Plan;
use crate::policy::{Policy, Settled};
use crate::report::moves::Leg;
use crate::report::{Command, Report};
use crate::scheduler::mover::{Audited, Errand, Itinerary, Leftover, Mover};
use crate::stop::Stop;
use crate::verdict::problem::Code;
use crate::verdict::route::Destination;

pub enum Purpose<'a> {
    /// With no queue to go `to`, the `policy`'s mapping or the plan says where each pod goes.
    Move {
        to: Option<&'a str>,
        from: &'a [String],
        policy: Box<Policy>,
    },
    Back(&'a str),
    Repair,
}

/// What the user has asked for, in whichever command.
pub struct Order<'a> {
    pub command: Command,
    pub purpose: Purpose<'a>,
    pub plan: Option<Plan>,
    pub scope: Scope,
    pub consent: &'a Consent,
    pub wait: Option<Duration>,
    pub fence_timeout: Option<Duration>,
    pub target: &'a TargetFlags,
    pub gate: &'a Gate,
    pub connection: &'a ConnectionFlags,
}

pub struct Planned {
    pub checked: Checked,
    /// The positions of the units that can go.
    pub chosen: Vec<usize>,
    pub leftovers: Vec<Leftover>,
}

impl Planned {
    pub fn pods(&self) -> usize {
        self.chosen.iter().map(|&unit| self.checked.units[unit].parts.len()).sum()
    }
}

pub fn mover(session: &Session) -> Result<&dyn Mover> {
    let target = session.scheduler.target();
    session.scheduler.mover().with_context(|| format!("this is only for Kueue; in {target}, undo and import again"))
}

fn wishes(order: &Order) -> Wishes {
    let mut wishes = Wishes::of(order.target);
    if let Purpose::Move { policy, .. } = &order.purpose {
        wishes.namespaces = policy.mapping.as_ref().and_then(Mapping::namespaces);
    }
    if let Some(plan) = &order.plan {
        (wishes.namespaces, wishes.cluster) = (Some(plan.namespaces()), plan.cluster.clone());
        wishes.options = plan.options.clone().unwrap_or_default();
    }
    wishes
}

/// Where each running pod in scope is to go, by its UID. The audit has not kept the labels that a mapping may need.
fn destinations(session: &Session, to: Option<&str>, policy: &Policy) -> Result<HashMap<Box<str>, Destination>> {
    let listing =
        session.source.start(&Query::unfinished_pods(policy.selector.clone()), &session.namespaces, &session.stop);
    let wish = |pod: Pod, _: &str| {
        let is_wanted = session.focus.as_ref().is_none_or(|focus| focus.has_pod(&pod.metadata));
        Ok(is_wanted.then(|| (pod.metadata.uid.as_str().into(), policy.destination(&*session.scheduler, &pod, to))))
    };
    Ok(session.survey(listing, wish, |_, _| {})?.into_iter().collect())
}

fn itinerary(order: &mut Order, found: &Audit) -> Result<Itinerary> {
    let Audit { session, pods, owners, rows, .. } = found;
    let (none, focus) = (BTreeSet::new(), session.focus.as_ref().filter(|_| order.scope.selector.is_none()));
    let only_holders = order.scope.is_partial().then(|| focus.map_or(&none, |focus| &focus.holders));
    let audited = Audited { namespaces: &session.namespaces, pods, owners, rows, only_holders };
    let mover = mover(session)?;
    Ok(match &mut order.purpose {
        Purpose::Move { to, from, policy } => {
            policy.plan = order.plan.take();
            let to = &destinations(session, *to, policy)?;
            order.plan = policy.plan.take();
            mover.itinerary(&audited, &Errand::Move { to, from, is_mapped: policy.mapping.is_some() })
        }
        Purpose::Back(run) => mover.itinerary(&audited, &Errand::Back(run)),
        Purpose::Repair => mover.itinerary(&audited, &Errand::Repair),
    })
}

pub fn title(leftover: &Leftover) -> String {
    let key = leftover.protocol.holder();
    format!("{}/{}", key.namespace, key.name)
}

fn legs(Planned { checked, chosen, leftovers }: &Planned) -> Vec<Leg> {
    let mut legs = BTreeMap::<_, Leg>::new();
    for row in chosen.iter().flat_map(|&unit| checked.units[unit].rows()).map(|row| &checked.report.rows[row]) {
        let Some(route) = checked.policy.route(&row.pod.uid) else { continue };
        let key = (route.from.clone(), Some(route.queue.clone()), route.why.clone());
        legs.entry(key).or_default().pods.push(row.pod.title());
    }
    for leftover in leftovers {
        legs.entry((None, None, Some(leftover.why.into()))).or_default().workloads.push(title(leftover));
    }
    legs.into_iter().map(|((from, to, why), leg)| Leg { from, to, why, ..leg }).collect()
}

pub async fn survey(order: &mut Order<'_>, stop: &Stop) -> Result<Planned> {
    let allow = order.gate.allowed();
    let found = audit(&order.scope, &wishes(order), order.connection, &Files::default(), allow, stop).await?;
    let Itinerary { routes, lifted, settled, mut leftovers, leaves_unfinished } = itinerary(order, &found)?;
    let Audit { mut session, pods, .. } = found;
    let alive = HashSet::<_>::from_iter(pods.into_iter().filter(|seen| !seen.finished()).map(|seen| seen.pod.uid));
    session.scheduler.lift(lifted);
    if leaves_unfinished {
        session.note("other work, whose move is under way or was cut short; `repair` finishes such a move".into());
    }

    let policy = Policy { routes: Some(routes), plan: order.plan.take(), allow, ..Policy::default() };
    let listing = session.source.start(&Query::unfinished_pods(Default::default()), &session.namespaces, stop);
    let Settled { mut rows, units, quota, .. } = decide(&mut session, &policy, listing, None).await?;
    // A plan takes any pod of its own that was not checked for gone. Those rows come last, so no unit's position changes.
    rows.retain(|row| !(row.verdict.has(Code::PodGone) && alive.contains(&row.pod.uid)));
    rows.extend(settled);
    leftovers.retain(|leftover| {
        leftover.is_bridge || policy.plan.as_ref().is_none_or(|plan| plan.removes(&title(leftover)))
    });

    let mut report = Report { rows, quota, ..ending::report(order.command, &session, order.gate) };
    let mutators = probes::run(&session, &policy, &units, &mut report, Depth::Everything).await?;
    let chosen = choose(&units, &report);
    let mut planned = Planned { checked: Checked { session, policy, units, report, mutators }, chosen, leftovers };
    planned.checked.report.moves = legs(&planned);
    Ok(planned)
}
