//! The registry of model languages.

use std::path::PathBuf;

use itertools::Itertools;
use tickwright_core::config::ConfigTable;
use tickwright_core::diagnostic::{Error, Result};
use tickwright_core::language::Language;
use tickwright_core::limits::Limits;
use tickwright_core::model::Model;

/// The registry of languages.
pub(crate) const LANGUAGES: &[&Language] = &[
    &tickwright_maude::theory::descriptor::LANGUAGE,
    &tickwright_realtime::tasks::descriptor::LANGUAGE,
    &tickwright_realtime::architecture::descriptor::LANGUAGE,
    &tickwright_process::ccl::descriptor::LANGUAGE,
    &tickwright_process::abs::descriptor::LANGUAGE,
    &Language::new(&["aut"], tickwright_process::aut::open_model),
    &tickwright_synchronous::descriptor::LANGUAGE,
    &tickwright_synchronous::statechart::LANGUAGE,
];

/// Loads a model in the language selected by the first file's extension, and removes that language's keys from `keys`.
pub(crate) fn open_model(files: &[PathBuf], keys: &mut ConfigTable, limits: &Limits) -> Result<Box<dyn Model>> {
    let first = files.first().ok_or_else(|| keys.span.error("no model file is named"))?;
    let extension = first.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let language = LANGUAGES.iter().find(|language| language.extensions.contains(&extension.as_str()));
    let language = language.ok_or_else(|| {
        let extensions = LANGUAGES.iter().flat_map(|language| language.extensions).filter(|it| !it.is_empty());
        Error::input(format!("cannot tell the language of {}", first.display()))
            .help(format!("model files end in .{}", extensions.format(", .")))
    })?;
    (language.open)(files, keys, limits)
}
