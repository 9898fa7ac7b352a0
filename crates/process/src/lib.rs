//! Concurrent processes: ABS active objects, CCL process networks and `.aut` transition systems.

pub mod abs;
pub mod aut;
pub mod ccl;
