//! A timed discrete-event simulator and rewriting engine.
//!
//! This crate holds the command line, the scenario runner and the registry of languages and analyses.
//!
//! ```
//! use std::path::Path;
//!
//! use tickwright::scenario::{Overrides, Scenario};
//! use tickwright_core::limits::Limits;
//!
//! let path = Path::new("scenarios/search-engine.toml");
//! let results = Scenario::read(path, &Overrides::default(), &Limits::default())?.run()?;
//! assert_eq!(results.verdict().exit_status(), 0);
//! # Ok::<(), tickwright_core::diagnostic::Error>(())
//! ```

pub mod cli;
pub mod scenario;
