//! Reads the result tables of one side of a comparison, and the format of each directory.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use tickwright_core::diagnostic::{Error, Result, Span};

use crate::Results;
use crate::manifest::Manifest;

#[derive(Default)]
pub(crate) struct TableSet {
    /// The CSV files, by their path from the root, with `/` as the separator.
    pub files: BTreeMap<String, Span>,
    /// The paths in `files` of the tables whose analysis is recorded as undecided.
    pub undecided: BTreeSet<String>,
    /// The directories without a manifest, each as the prefix of its files' paths.
    format1_prefixes: BTreeSet<String>,
}

impl TableSet {
    /// The tables of fresh `results`, which are in the current format.
    pub(crate) fn from_results(results: &Results) -> TableSet {
        let tables = results.render_files().into_iter().filter(|(name, _)| is_csv(name));
        let files = tables.map(|(name, text)| (name.clone(), Span::from_string(name, &*text))).collect();
        TableSet { files, undecided: results.list_undecided_tables().into_iter().collect(), ..TableSet::default() }
    }

    /// The one file at `path`, under `name`.
    pub(crate) fn read_file(path: &Path, name: &str) -> Result<TableSet> {
        let mut set = TableSet { files: [(name.to_owned(), Span::read(path)?)].into(), ..TableSet::default() };
        // A lone file may lie beside the `manifest.json` of another program, which is no error.
        let manifest = Manifest::read(path.parent().unwrap_or(path)).ok().flatten();
        set.add_manifest(manifest.as_ref(), "");
        Ok(set)
    }

    /// The CSV files in `directory` and all directories below it.
    pub(crate) fn read_tree(directory: &Path) -> Result<TableSet> {
        let mut set = TableSet::default();
        set.add_directory(directory, "", true, None)?;
        Ok(set)
    }

    /// The CSV files in `directory`, if it exists. Where its manifest lists `scenario`, only that scenario's files.
    pub(crate) fn read_baseline(directory: &Path, scenario: &str) -> Result<TableSet> {
        let mut set = TableSet::default();
        if directory.exists() {
            set.add_directory(directory, "", false, Some(scenario))?;
        }
        Ok(set)
    }

    /// Whether the directory that would hold `file_name` has format 1.
    pub(crate) fn has_format1(&self, file_name: &str) -> bool {
        self.format1_prefixes.contains(&file_name[..file_name.rfind('/').map_or(0, |index| index + 1)])
    }

    /// Records the format and the undecided tables of the directory whose files' paths start with `prefix`.
    fn add_manifest(&mut self, manifest: Option<&Manifest>, prefix: &str) {
        match manifest {
            Some(manifest) => {
                let names = manifest.runs().flat_map(|run| &run.undecided);
                self.undecided.extend(names.map(|name| format!("{prefix}{name}")));
            }
            None => _ = self.format1_prefixes.insert(prefix.to_owned()),
        }
    }

    /// A file that the directory's manifest does not list is not a result, and is skipped.
    fn add_directory(
        &mut self,
        directory: &Path,
        prefix: &str,
        is_recursive: bool,
        scenario: Option<&str>,
    ) -> Result<()> {
        let unreadable = |cause| Error::input(format!("cannot read {}: {cause}", directory.display()));
        let manifest = Manifest::read(directory)?;
        self.add_manifest(manifest.as_ref(), prefix);
        let result_names: Option<BTreeSet<String>> = manifest.map(|manifest| {
            let own_run = manifest.runs().find(|run| Some(run.scenario.as_str()) == scenario);
            let runs = own_run.map_or_else(|| manifest.runs().collect(), |run| vec![run]);
            runs.into_iter().flat_map(|run| run.files.clone()).collect()
        });
        for entry in directory.read_dir().map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_directory = entry.file_type().map_err(unreadable)?.is_dir();
            if name.starts_with('.') {
                continue;
            } else if is_directory && is_recursive {
                self.add_directory(&entry.path(), &format!("{prefix}{name}/"), true, None)?;
            } else if !is_directory && is_csv(&name) && result_names.as_ref().is_none_or(|names| names.contains(&name))
            {
                self.files.insert(format!("{prefix}{name}"), Span::read(&entry.path())?);
            }
        }
        Ok(())
    }
}

fn is_csv(name: &str) -> bool {
    name.to_lowercase().ends_with(".csv")
}
