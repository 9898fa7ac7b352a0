//! Scenarios, here or on a cluster, and their results.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMapping};
use tickwright::scenario::KINDS;
use tickwright::scenario::distributed::{self, ScenarioSpec, Source};
use tickwright_core::limits::Limits;
use tickwright_core::table::Table;
use tickwright_report::{self as report, ci::Summary, compare::Options};

use crate::convert::{to_columns, to_toml_table};
use crate::job::{self, Error, InputError, to_python_error};

#[pyclass(frozen)]
pub struct Scenario(ScenarioSpec);

#[pymethods]
impl Scenario {
    #[new]
    fn new(
        source: &Bound<PyAny>,
        folder: PathBuf,
        seed: Option<u64>,
        set: &Bound<PyMapping>,
        max_states: Option<u64>,
        max_rewrites: Option<u64>,
        memory: Option<u64>,
    ) -> PyResult<Scenario> {
        let source = match source.cast::<PyMapping>() {
            Ok(keys) => {
                Source::Text { name: "scenario".into(), text: to_toml_table(keys, 0)?.to_string(), directory: folder }
            }
            Err(_) => Source::File(folder.join(source.extract::<PathBuf>()?)),
        };
        let set = to_toml_table(set, 0)?.iter().map(|(name, value)| format!("{name}={value}")).collect();
        Ok(Scenario(ScenarioSpec { source, seed, set, max_states, max_rewrites, memory }))
    }

    fn run(&self, py: Python, jobs: Option<usize>) -> PyResult<Results> {
        let recipe = self.0.clone();
        job::run(py, jobs, &Limits::default(), move |limits| recipe.open(limits)?.run()).map(Results)
    }
}

#[pyclass]
pub struct Campaign {
    /// Until it is finished.
    campaign: Option<distributed::Coordinator>,
    jobs: Option<usize>,
    limits: Limits,
}

fn create_finished_error() -> PyErr {
    Error::new_err("the campaign is finished")
}

#[pymethods]
impl Campaign {
    #[new]
    fn new(py: Python, scenario: &Scenario, slots: usize, jobs: Option<usize>) -> PyResult<Campaign> {
        let (recipe, limits) = (scenario.0.clone(), Limits::default());
        let campaign =
            job::run(py, jobs, &limits, move |limits| distributed::Coordinator::new(&recipe, slots, limits))?;
        Ok(Campaign { campaign: Some(campaign), jobs, limits })
    }

    #[getter]
    fn parcel(&self) -> PyResult<&str> {
        Ok(self.campaign.as_ref().ok_or_else(create_finished_error)?.bundle())
    }

    fn start(&mut self) -> PyResult<Vec<String>> {
        Ok(self.campaign.as_mut().ok_or_else(create_finished_error)?.start())
    }

    fn receive(&mut self, py: Python, reply: &str) -> PyResult<Vec<String>> {
        let campaign = self.campaign.as_mut().ok_or_else(create_finished_error)?;
        py.detach(|| campaign.receive(reply)).map_err(to_python_error)
    }

    fn finish(&mut self, py: Python) -> PyResult<Results> {
        let campaign = self.campaign.take().ok_or_else(create_finished_error)?;
        job::run(py, self.jobs, &self.limits, |_| campaign.finish()).map(Results)
    }
}

/// Executes one task on one thread, because each cluster thread runs its own task.
#[pyfunction]
pub(crate) fn work(py: Python, parcel: String, task: String) -> PyResult<String> {
    job::run(py, Some(1), &Limits::default(), move |limits| distributed::execute_task(&parcel, &task, limits))
}

#[pyclass(frozen)]
pub struct Results(report::Results);

impl Results {
    fn tables(&self) -> impl Iterator<Item = (String, &Table)> {
        self.0.analyses.iter().flat_map(|analysis| {
            let extras = analysis.output.extra_tables.iter();
            let extras = extras.map(|(part, table)| (format!("{}.{part}", analysis.name), table));
            std::iter::once((analysis.name.clone(), &analysis.output.table)).chain(extras)
        })
    }
}

#[pymethods]
impl Results {
    fn names(&self) -> Vec<String> {
        self.tables().map(|(name, _)| name).collect()
    }

    fn table<'py>(&self, py: Python<'py>, name: String) -> PyResult<Bound<'py, PyDict>> {
        let (_, table) = self.tables().find(|(known, _)| *known == name).ok_or_else(|| PyKeyError::new_err(name))?;
        to_columns(py, table)
    }

    fn notes(&self) -> Vec<(String, Vec<String>)> {
        let notes = |answer: &report::AnalysisResult| [&self.0.notes[..], &answer.output.notes].concat();
        self.0.analyses.iter().map(|answer| (answer.name.clone(), notes(answer))).collect()
    }

    fn files(&self, py: Python) -> Vec<(String, String)> {
        py.detach(|| self.0.render_files().into_iter().map(|(name, text)| (name, text.into_owned())).collect())
    }

    fn summaries(&self) -> [String; 3] {
        let mut summary = Summary::new(Path::new(&self.0.title));
        summary.add_results(&self.0, false);
        summary.render_all(self.0.exit_status())
    }

    fn status(&self) -> u8 {
        self.0.exit_status()
    }

    fn text(&self) -> String {
        anstream::adapter::strip_str(&self.0.to_string()).to_string()
    }

    fn write(&self, py: Python, folder: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.write(&folder)).map_err(to_python_error)
    }
}

#[derive(FromPyObject)]
pub(crate) enum ComparisonTarget {
    Fresh(Py<Results>),
    Path(PathBuf),
}

/// The status, the summary sentence, the differences, the summaries for CI and the web page.
type ComparisonParts<'py> = (u8, String, Bound<'py, PyDict>, [String; 3], String);

fn parse_option<T: FromStr<Err = String>>(name: &str, text: Option<&str>) -> PyResult<Option<T>> {
    text.map(str::parse).transpose().map_err(|reason| InputError::new_err(format!("{name}: {reason}")))
}

#[pyfunction]
pub(crate) fn compare<'py>(
    py: Python<'py>,
    old: PathBuf,
    new: ComparisonTarget,
    tolerance: Option<&str>,
    worse: Option<&str>,
    margin: Option<&str>,
) -> PyResult<ComparisonParts<'py>> {
    let options = Options {
        tolerance: parse_option("tolerance", tolerance)?,
        worse: parse_option("worse", worse)?,
        margin: parse_option("margin", margin)?,
    };
    let mut summary = Summary::new(match &new {
        ComparisonTarget::Fresh(results) => Path::new(&results.get().0.title),
        ComparisonTarget::Path(new) => new,
    });
    let comparison = job::run(py, Some(1), &Limits::default(), move |_| match new {
        ComparisonTarget::Fresh(results) => {
            report::compare::compare_with_baseline(&old, &results.get().0, &options, &KINDS)
        }
        ComparisonTarget::Path(new) => report::compare::compare_paths(&old, &new, &options, &KINDS),
    })?;
    summary.add_comparison(&comparison);
    let (status, page) = (comparison.verdict.exit_status(), report::html::render_comparison(&comparison, &KINDS));
    Ok((status, comparison.summary, to_columns(py, &comparison.differences)?, summary.render_all(status), page))
}
