//! The descriptor of a model language, and the dispatch of the analyses that read a model's structure.

use std::path::PathBuf;

use crate::config::ConfigTable;
use crate::descriptor::{AnalysisKind, Key};
use crate::diagnostic::Result;
use crate::limits::Limits;
use crate::model::{AnalysisRequest, Model};
use crate::table::AnalysisOutput;

/// Reads the model files, and takes the language's keys from the scenario's.
pub type OpenModel = fn(&[PathBuf], &mut ConfigTable, &Limits) -> Result<Box<dyn Model>>;

pub struct Language {
    /// In lower case, without the dot.
    pub extensions: &'static [&'static str],
    pub open: OpenModel,
    /// The top-level scenario keys that `open` takes.
    pub keys: &'static [Key],
    /// The parameters that every model of the language has.
    pub parameters: &'static [Key],
    /// The language's own kinds of analysis.
    pub list_kinds: fn() -> Vec<&'static AnalysisKind>,
}

impl Language {
    pub const fn new(extensions: &'static [&'static str], open: OpenModel) -> Language {
        Language { extensions, open, keys: &[], parameters: &[], list_kinds: Vec::new }
    }
}

/// A kind of analysis of models of type `M`, and its function. `None` passes the request to the shared kind of that name.
pub type ModelAnalysis<M> = (&'static AnalysisKind, fn(&M, AnalysisRequest) -> Result<Option<AnalysisOutput>>);

pub fn list_kinds<M>(analyses: &[ModelAnalysis<M>]) -> Vec<&'static AnalysisKind> {
    analyses.iter().map(|(kind, _)| *kind).collect()
}

/// Runs the entry of `analyses` that `request.kind` names. Returns `None` if there is none.
pub fn dispatch_request<M>(
    analyses: &[ModelAnalysis<M>],
    model: &M,
    request: AnalysisRequest,
) -> Result<Option<AnalysisOutput>> {
    analyses.iter().find(|(kind, _)| kind.name == request.kind).map_or(Ok(None), |(_, run)| run(model, request))
}
