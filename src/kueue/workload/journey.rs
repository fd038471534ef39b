//! What a Workload says about a move. This is a stored format.
//!
//! A bridge is a Workload with no owner that holds a unit's new quota during its move. It is also all that tells a later run
//! where the unit was bound, so it is named after the unit's own Workload.

use sha1::{Digest, Sha1};

use crate::k8s::object::{Meta, OwnerRef};
use crate::verdict::marks::{BRIDGE, BRIDGE_FOR, MOVED_FROM, UNDOES};

#[derive(Debug)]
pub struct Journey {
    /// The LocalQueue that the work was in.
    pub from: Option<String>,
    /// For a bridge, the run that made it.
    pub bridged_by: Option<String>,
    /// For a bridge, the run whose move is being taken back.
    pub undoes: Option<String>,
    /// For the bridge of a whole owner, that owner. It may be between two pods.
    pub owner: Option<OwnerRef>,
}

impl Journey {
    /// `None` for a Workload that no move made, as most are.
    pub fn of(meta: &Meta) -> Option<Box<Self>> {
        let [from, bridged_by, undoes] =
            [meta.annotation(MOVED_FROM), meta.label(BRIDGE), meta.annotation(UNDOES)].map(|it| it.map(String::from));
        let owner = meta.annotation(BRIDGE_FOR).and_then(|text| serde_json::from_str(text).ok());
        (from.is_some() || bridged_by.is_some()).then(|| Box::new(Self { from, bridged_by, undoes, owner }))
    }
}

pub fn bridge_name(workload: &str) -> String {
    let hash: String = Sha1::digest(workload)[..8].iter().map(|byte| format!("{byte:02x}")).collect();
    format!("pod-importer-move-{hash}")
}
