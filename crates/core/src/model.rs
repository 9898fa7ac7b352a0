//! The interface of a loaded model, which provides a `System` and the analyses that depend on its structure.

use std::path::{Path, PathBuf};

use crate::config::ConfigTable;
use crate::descriptor::AnalysisKind;
use crate::diagnostic::Result;
use crate::limits::Limits;
use crate::system::System;
use crate::table::AnalysisOutput;

/// A model as read from its files, before its parameters are fixed.
pub trait Model: Send + Sync {
    /// Instantiates the model at one sweep point. An unknown key in `parameters` is an error.
    fn build_system(&self, parameters: ConfigTable, limits: &Limits) -> Result<Box<dyn System>>;

    /// The analysis kinds that `run_analysis` implements.
    fn analysis_kinds(&self) -> Vec<&'static AnalysisKind> {
        Vec::new()
    }

    /// Runs a language-specific analysis. `None` delegates the request to the generic analysis of that kind.
    fn run_analysis(&self, _request: AnalysisRequest) -> Result<Option<AnalysisOutput>> {
        Ok(None)
    }

    /// The scenario for a model file that is run alone: `[[analysis]]` tables, in TOML.
    fn default_analyses(&self) -> String;

    /// The files that were read in addition to those passed to `open_model`.
    fn files(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// The symbol of the unit of all times in the results, if the model states one.
    fn time_unit(&self) -> Option<&'static str> {
        None
    }

    /// Warnings from loading the files, such as an ignored column.
    fn notes(&self) -> Vec<String> {
        Vec::new()
    }
}

/// One `[[analysis]]` table at one point of a sweep.
pub struct AnalysisRequest<'a> {
    pub kind: &'a str,
    /// Its keys, without `name`, `kind` and `require`.
    pub keys: ConfigTable,
    pub parameters: ConfigTable,
    /// The directory against which relative paths in `keys` are resolved.
    pub base_directory: &'a Path,
    pub limits: &'a Limits,
}
