//! The writes of an import and of an undo. `order` says which comes next, and is the argument for why no pod dies.

pub mod controller;
pub mod import;
pub mod order;
pub mod undo;
pub mod writes;
