//! The writes of an import and of an undo. `order` says which comes next, and is the argument for why no pod dies.

mod bridge;
pub mod controller;
mod create;
pub mod departures;
mod guarded;
pub mod import;
mod moving;
pub mod order;
pub mod remains;
pub mod sweep;
mod tags;
mod ties;
pub mod undo;
mod unlabel;
pub mod writes;

use anyhow::Result;

pub use self::bridge::Bridge;
use self::controller::KueueController;
use self::import::Import;
use self::moving::Move;
use super::install::behaviour::Behaviour;
use super::install::remedies::refusing_guard;
use super::owners::adapter::Intent;
use super::preemption::releasing;
use super::{Kueue, next_pods};
use crate::handover::proposal::Proposal;
use crate::k8s::owner::Owners;
use crate::k8s::resource::Key;
use crate::k8s::webhook::Webhook;
use crate::scheduler::exemption::{Exemption, Work};
use crate::scheduler::mover::Mover;
use crate::scheduler::protocol::{Controller, Protocol};
use crate::scheduler::writer::{Departures, Found, Freed, Imported, Leaving, Run, Writer};
use crate::verdict::problem::Problem;
use crate::verdict::row::Row;
use crate::verdict::unit::Unit;

impl Writer for Kueue {
    fn import<'a>(&'a self, run: Run<'a>, unit: &'a Unit, rows: &'a [Row]) -> (Box<dyn Protocol + 'a>, bool) {
        let protocol = Import::new(Intent::new(self, run, unit, rows));
        let Key { namespace, name, .. } = protocol.holder();
        if let Some(trip) = self.lifted.trip(namespace, name) {
            return (Box::new(Move::new(Intent::new(self, run, unit, rows), trip)), true);
        }
        let begun = self.workloads.named(namespace, name).is_some();
        (Box::new(protocol), begun)
    }

    fn imported(&self, found: &Found) -> Vec<Imported> {
        remains::find(self, found)
    }

    fn departures(&self, found: &Found, run: &str) -> Departures {
        departures::find(self, found, run)
    }

    fn freed(&self, leaving: &[Leaving]) -> Freed {
        releasing::freed(self, leaving)
    }

    fn hand_overs(&self, rows: &[Row], units: &[Unit], owners: &Owners) -> Vec<Proposal> {
        next_pods::propose(self, rows, units, owners)
    }

    fn take_backs(&self, found: &Found) -> Vec<Proposal> {
        next_pods::take_backs(self, found)
    }

    fn mover(&self) -> Option<&dyn Mover> {
        Some(self)
    }

    fn controller<'a>(&'a self, run: &'a str, namespaces: &'a [String]) -> Option<Box<dyn Controller + 'a>> {
        Some(Box::new(KueueController { kueue: self, run, namespaces }))
    }

    /// Kueue looks at the namespace only when a pod is created, or loses its queue.
    fn is_even_handed(&self, hook: &Webhook) -> bool {
        let is_it = |own: &Webhook| own.name == hook.name && own.client_config == hook.client_config;
        // A policy engine with a rule on Workloads is among those that are kept too.
        let is_named_so = |configuration: &str| configuration.contains("kueue") && hook.name.ends_with(".kb.io");
        self.settings.install.webhooks().any(|(configuration, own)| is_it(own) && is_named_so(configuration))
    }

    fn explain(&self, refusal: &Problem, user: &str) -> Option<Problem> {
        self.settings.install.explain(refusal, user, self.signs().is_scaled_to_zero())
    }

    fn exemption(&self, user: &str, work: Work) -> Result<Exemption> {
        guarded::exemption(self, user, work)
    }

    fn would_exempt(&self, problem: &Problem) -> bool {
        refusing_guard(problem).is_some()
    }

    fn caution(&self) -> &'static str {
        "From then on, Kueue deletes any of these pods that is preempted, resized or given another image, and all pods of a whole owner whose size changes."
    }

    fn afterwards(&self) -> Option<&'static str> {
        if self.settings.ignores_pods() {
            return Some(
                "Kueue's pod integration is off. Until it is on, a finished pod keeps its quota, and a deleted group member lingers.",
            );
        }
        let would_sleep = self.signs().presence().is_live() && self.settings.has(Behaviour::WakesOnlyForItsOwn).maybe();
        would_sleep.then_some(
            "Restart Kueue's controller once verify passes. Until then, work that waits is not tried again when an imported pod ends.",
        )
    }
}
