//! Which Kueue this is: where it is installed, whether it runs, and how its release and configuration make it behave.

pub mod behaviour;
pub mod config;
mod exemptions;
pub mod given;
mod needs;
pub mod parts;
pub mod presence;
pub mod remedies;
pub mod settings;
