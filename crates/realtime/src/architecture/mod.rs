//! Architectures, and their risk of deadlock by the DREAM method of Monzón, Fernández and de la Puente.

mod assessment;
mod cycles;
pub mod descriptor;
mod read;
mod tables;

use std::path::PathBuf;

use itertools::Itertools;
use tickwright_core::config::ConfigTable;
use tickwright_core::descriptor::AnalysisKind;
use tickwright_core::diagnostic::{Error, Result, Span};
use tickwright_core::language::{dispatch_request, list_kinds};
use tickwright_core::limits::Limits;
use tickwright_core::model::{AnalysisRequest, Model};
use tickwright_core::system::System;
use tickwright_core::table::AnalysisOutput;

pub use self::assessment::Assessment;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    Task,
    Buffer,
    Semaphore,
    Resource,
    Other,
}

#[derive(Clone, Debug)]
pub struct Element {
    pub name: String,
    pub role: Role,
}

/// The elements that act, in order, in answer to an event. More than one branch is a split.
#[derive(Clone, Debug)]
pub struct Flow {
    pub name: String,
    pub branches: Vec<Vec<usize>>,
}

#[derive(Clone, Debug, Default)]
pub struct Architecture {
    pub elements: Vec<Element>,
    /// From a user to what it uses.
    pub uses: Vec<(usize, usize)>,
    /// From a semaphore to a resource.
    pub protects: Vec<(usize, usize)>,
    pub flows: Vec<Flow>,
}

impl Architecture {
    pub fn add_element(&mut self, name: &str, role: Role) -> usize {
        self.elements.push(Element { name: name.to_owned(), role });
        self.elements.len() - 1
    }
}

/// Alternatives, each named after its file.
struct Designs(Vec<(String, Architecture)>);

pub fn open_model(files: &[PathBuf], keys: &mut ConfigTable, _limits: &Limits) -> Result<Box<dyn Model>> {
    let names = files.iter().map(|file| file.file_stem().unwrap_or_default().to_string_lossy().into_owned());
    if let Some(name) = names.clone().duplicates().next() {
        return Err(keys.span.error(format!("two designs are named `{name}`")).help("a design takes its file's name"));
    }
    let designs =
        names.zip(files).map(|(name, file)| Ok::<_, Error>((name, read::read_architecture(&Span::read(file)?)?)));
    Ok(Box::new(Designs(designs.try_collect()?)))
}

impl Model for Designs {
    fn build_system(&self, _parameters: ConfigTable, _limits: &Limits) -> Result<Box<dyn System>> {
        let error = Error::input("an architecture has no timing to run, so its only analysis is `risk`");
        Err(error.help("to search for deadlocks, write its tasks and their steps as a task set"))
    }

    fn analysis_kinds(&self) -> Vec<&'static AnalysisKind> {
        list_kinds(descriptor::ANALYSES)
    }

    fn run_analysis(&self, request: AnalysisRequest) -> Result<Option<AnalysisOutput>> {
        dispatch_request(descriptor::ANALYSES, self, request)
    }

    fn default_analyses(&self) -> String {
        "[[analysis]]\nkind = 'risk'\n".into()
    }
}
