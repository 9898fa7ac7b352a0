//! `tickwright init`: a model and a scenario to start from.

use std::path::Path;

use tickwright_core::diagnostic::{Error, Result};
use tickwright_report::atomic_write;

use crate::scenario::generate_schema;

/// Writes the starter files to `directory`, and returns a message with the next command to run.
pub(crate) fn write_starter_files(directory: &Path) -> Result<String> {
    let schema = generate_schema();
    let files = [
        ("service.toml", include_str!("starter/service.toml")),
        ("service.rtmaude", include_str!("starter/service.rtmaude")),
        ("scenario.schema.json", &schema),
    ];
    let paths = files.map(|(name, _)| if directory == Path::new(".") { name.into() } else { directory.join(name) });
    if let Some(existing) = paths.iter().find(|path| path.symlink_metadata().is_ok()) {
        let error = Error::input(format!("{} exists already", existing.display()));
        return Err(error.help("name a new directory: `tickwright init FOLDER`"));
    }
    atomic_write::replace_files(directory, &files.map(|(name, text)| (name.to_owned(), text.into())), &[])?;
    let [scenario, model, schema] = paths.each_ref().map(|path| path.display());
    Ok(format!("wrote {scenario}, {model} and {schema}\nnext: tickwright run {scenario}\n"))
}
