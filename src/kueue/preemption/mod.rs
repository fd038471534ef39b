//! Who could be preempted by work that may come, and who would be by the work that waits. It follows Kueue's scheduler.

mod classic;
mod exposure;
mod fair;
mod forecast;
pub mod importing;
mod play;
pub mod releasing;
pub mod running;
mod search;
pub mod tree;
mod wording;
mod work;

use self::tree::Tree;
pub use self::wording::MAY_BORROW;
use super::queues::Queues;

/// The other ClusterQueues that may take borrowed quota back from this one.
pub fn reclaimers<'k>(queues: &'k Queues, name: &str) -> Vec<&'k str> {
    let tree = Tree::of(queues);
    let family = tree.queue(name).map_or(&[][..], |at| tree.family(at)).iter().map(|&at| &tree.nodes[at]);
    family.filter(|other| other.name != name && other.preemption.reclaims()).map(|other| other.name).collect()
}
