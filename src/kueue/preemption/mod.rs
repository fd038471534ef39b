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

pub use self::wording::MAY_BORROW;
