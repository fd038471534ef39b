//! Opens or closes a ClusterQueue by its `stopPolicy`. It never sets HoldAndDrain, which would evict what runs.

use serde_json::json;

use crate::k8s::resource::{Key, Resource};
use crate::k8s::webhook::VALIDATING;
use crate::k8s::write::{Verb, Write};
use crate::kueue::Kueue;
use crate::kueue::api::{ClusterQueue, StopPolicy};
use crate::kueue::install::presence::was_reconciled;
use crate::scheduler::need::is_forbidden;
use crate::scheduler::overview::{Position, Switch, Switchboard};
use crate::scheduler::presence::Presence;

impl Switchboard for Kueue {
    fn queue_resource(&self) -> Resource {
        self.settings.version.resource("ClusterQueue")
    }

    fn switch(&self, key: &Key, raw: &str, to: Position, _: &str) -> serde_json::Result<Switch> {
        let queue: ClusterQueue = serde_json::from_str(raw)?;
        let set = |policy: &str| {
            let patch = json!({"metadata": queue.metadata.preconditions(), "spec": {"stopPolicy": policy}});
            Switch::Write(Write::new(key, Verb::Patch, patch))
        };
        let stopped = queue.inactive() == Some("Stopped");
        let reflected = if to == Position::Open { !stopped } else { queue.inactive().is_some() };
        let confirms = self.signs().presence() >= Presence::Presumed
            || (is_forbidden(&self.gaps, VALIDATING) && was_reconciled(&queue));
        let unconfirmed = confirms && (queue.active().is_none() || !reflected);
        Ok(match (to, queue.spec.stop_policy) {
            (Position::Open, StopPolicy::Hold | StopPolicy::HoldAndDrain) => set("None"),
            (Position::Closed, StopPolicy::None) => set("Hold"),
            _ if unconfirmed => Switch::Unconfirmed,
            (Position::Closed, StopPolicy::Hold) => {
                Switch::Reached("closed: it admits nothing new, and what runs is left alone".into())
            }
            (Position::Closed, StopPolicy::HoldAndDrain) => {
                Switch::Reached("closed, and stays on HoldAndDrain, which evicts what runs".into())
            }
            (Position::Open, StopPolicy::None) => match queue.inactive().filter(|_| !stopped) {
                Some(reason) => Switch::Refused(format!(
                    "is not stopped, but is inactive for another reason: {reason}; `kubectl describe` says more"
                )),
                None => Switch::Reached("open".into()),
            },
        })
    }
}
