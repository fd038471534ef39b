//! What is in Kueue now: for `verify`, `status` and `undo`.

pub mod imported;
pub mod verify;
