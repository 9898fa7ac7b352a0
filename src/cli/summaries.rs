//! Writes the files that `--junit`, `--markdown`, `--json` and `--report` name.

use std::path::Path;

use tickwright_core::diagnostic::{Error, Result};
use tickwright_report::ci::Summary;
use tickwright_report::compare::Comparison;
use tickwright_report::html;

use super::arguments::{CompareOptions, SummaryOptions};
use crate::scenario::KINDS;

impl SummaryOptions {
    /// Runs `command` on `subject`, and then writes its summaries. An error is summarized too, so that CI never reads
    /// the file of an earlier run.
    pub(super) fn write_after(&self, subject: &Path, command: impl FnOnce(&mut Summary) -> Result<u8>) -> Result<u8> {
        let (mut summary, paths) = (Summary::new(subject), [&self.junit, &self.markdown, &self.json]);
        let outcome = command(&mut summary);
        if paths.iter().all(|path| path.is_none()) {
            return outcome;
        }
        if let Err(error) = &outcome {
            summary.add_error(error);
        }
        let texts = summary.render_all(outcome.as_ref().map_or_else(Error::exit_status, |status| *status));
        let mut files = paths.into_iter().zip(texts).filter_map(|(path, text)| Some((path.as_ref()?, text)));
        let written = files.try_for_each(|(path, text)| write_file(path, &text, &summary));
        outcome.and_then(|status| written.map(|()| status))
    }
}

impl CompareOptions {
    /// Adds `comparison` to `summary`, and writes its page if one is requested.
    pub(super) fn write_report(&self, comparison: &Comparison, summary: &mut Summary) -> Result<()> {
        summary.add_comparison(comparison);
        self.report.iter().try_for_each(|path| write_file(path, &html::render_comparison(comparison, &KINDS), summary))
    }
}

/// Writes in place, as CI may pass a file that it holds open.
fn write_file(path: &Path, text: &str, summary: &Summary) -> Result<()> {
    let is_target =
        |input: &std::path::PathBuf| input.canonicalize().is_ok_and(|it| path.canonicalize().ok() == Some(it));
    if summary.inputs.iter().any(is_target) {
        return Err(Error::input(format!("a summary would replace {}, which is an input", path.display())));
    }
    let written = path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| std::fs::write(path, text));
    written.map_err(|cause| Error::input(format!("cannot write {}: {cause}", path.display())))
}
