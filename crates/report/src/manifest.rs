//! `manifest.json`: the files that each scenario owns in a results directory, and the options that produced them.
//!
//! A directory with a manifest has format 2. A directory without one has format 1.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tickwright_core::diagnostic::{Error, Result, Span};

pub(crate) const FILE_NAME: &str = "manifest.json";
pub(crate) const FORMAT: u32 = 2;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub format: u32,
    /// The most recent run into the directory.
    #[serde(flatten)]
    pub latest: RunRecord,
    /// The last run of each other scenario that still has files in the directory.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<RunRecord>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RunRecord {
    /// The scenario's file name, without its directory.
    pub scenario: String,
    pub seed: u64,
    /// Each `NAME=VALUE` of `--set`, in order.
    pub overrides: Vec<String>,
    pub files: Vec<String>,
    /// The header row of each CSV file in `files`. A file with another header is no longer that result.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// The main tables in `files` whose analysis is undecided. Not every table shows this: a truncated trace does not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub undecided: Vec<String>,
}

impl Manifest {
    /// Reads the manifest of `directory`. Returns `None` if there is none.
    pub(crate) fn read(directory: &Path) -> Result<Option<Manifest>> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }

        let path = directory.join(FILE_NAME);
        if path.symlink_metadata().is_err() {
            return Ok(None);
        }
        let invalid = |cause: String| {
            Error::input(format!("{} is not a results manifest: {cause}", path.display()))
                .help("restore or remove the file, or use another directory")
        };
        let text = Span::read(&path)?;
        let Version { format } = serde_json::from_str(text.text()).map_err(|cause| invalid(cause.to_string()))?;
        if format != FORMAT {
            return Err(Error::input(format!("{} has format {format}; expected {FORMAT}", path.display())));
        }
        let manifest: Manifest = serde_json::from_str(text.text()).map_err(|cause| invalid(cause.to_string()))?;
        let is_file_name = |name: &str| Path::new(name).file_name().is_some_and(|last| last == name);
        if let Some(name) = manifest.runs().flat_map(|run| &run.files).find(|name| !is_file_name(name)) {
            return Err(invalid(format!("`{name}` is not a file name")));
        }
        Ok(Some(manifest))
    }

    pub(crate) fn runs(&self) -> impl Iterator<Item = &RunRecord> {
        std::iter::once(&self.latest).chain(&self.others)
    }

    pub(crate) fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a manifest has only string keys") + "\n"
    }
}
