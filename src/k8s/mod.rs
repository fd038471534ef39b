//! What Kubernetes means by an object, a quantity, a selector or a name. No I/O, and no knowledge of a scheduler.

pub mod blueprint;
pub mod cel;
pub mod cluster_name;
pub mod device;
pub mod event;
pub mod fields;
pub mod floor;
pub mod loose;
pub mod names;
pub mod node;
pub mod object;
pub mod owner;
pub mod page;
pub mod peers;
pub mod pod;
pub mod quantity;
pub mod query;
pub mod resource;
pub mod resource_quota;
pub mod selector;
pub mod shape;
pub mod spelling;
pub mod trouble;
pub mod webhook;
pub mod write;
