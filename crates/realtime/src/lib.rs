//! Real-time task sets and architectures.

pub mod architecture;
pub mod tasks;
