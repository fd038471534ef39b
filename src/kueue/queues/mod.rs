//! Kueue's queues and flavors.

pub mod draft;
pub mod quota;
pub mod status;
