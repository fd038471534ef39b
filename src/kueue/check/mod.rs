//! What `check` and `import` make of pods: first of each alone, then of all together.

pub mod judge;
pub mod settle;
