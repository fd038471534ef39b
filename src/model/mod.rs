//! The vocabulary that every other layer speaks. No I/O, and no knowledge of a target.

pub mod address;
pub mod draft;
pub mod marker;
pub mod names;
pub mod need;
pub mod object;
pub mod overview;
pub mod owner;
pub mod page;
pub mod pod;
pub mod presence;
pub mod problem;
pub mod quantity;
pub mod rewrite;
pub mod row;
pub mod selector;
pub mod sighting;
pub mod step;
pub mod text;
pub mod veil;
pub mod webhook;
pub mod yaml;
