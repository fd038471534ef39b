//! What is decided about pods, and what is stored of that in a cluster.

pub mod marks;
pub mod problem;
pub mod record;
pub mod row;
pub mod sighting;
pub mod target;
pub mod totals;
pub mod trust;
