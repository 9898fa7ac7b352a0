//! What the fuzz targets share. Any error is a proper answer; a panic, a hang or runaway memory is a fault.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use tempfile::TempDir;
use tickwright::scenario::{Overrides, Scenario};
use tickwright_core::diagnostic::{Result, Span};
use tickwright_core::limits::Limits;

static DIRECTORY: LazyLock<TempDir> = LazyLock::new(|| tempfile::tempdir().expect("there is a temporary directory"));

/// So small that the time goes to the parsers.
pub static LIMITS: LazyLock<Limits> = LazyLock::new(|| Limits {
    max_states: Some(100),
    max_rewrites: Some(1000),
    memory: 256 << 20,
    ..Limits::default()
});

/// Writes a file in this process's own directory.
pub fn write_file(name: &str, content: &[u8]) -> PathBuf {
    let path = DIRECTORY.path().join(name);
    // Some file systems wait for the disk when a file is overwritten.
    _ = std::fs::remove_file(&path);
    std::fs::write(&path, content).expect("the temporary directory can be written");
    path
}

/// Renders an error, which fails if its span is not in the text.
pub fn render_error<T>(outcome: Result<T>) -> Option<T> {
    outcome.inspect_err(|error| _ = error.to_string()).ok()
}

/// A path as TOML writes it.
pub fn quote_path(path: &Path) -> toml::Value {
    path.display().to_string().into()
}

/// Builds the system and its initial state, as some languages read much of their text only then.
pub fn build_system(scenario: Result<Scenario>) {
    render_error(scenario.and_then(|scenario| scenario.with_context(0, |_| Ok(()))));
}

/// Reads a model file as `tickwright run` does.
pub fn load_model(name: &str, content: &[u8]) {
    build_system(Scenario::read(&write_file(name, content), &Overrides::default(), &LIMITS));
}

/// Reads a scenario whose paths start from `scenarios/`.
pub fn parse_scenario(text: &str) -> Result<Scenario> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scenarios");
    Scenario::parse(Span::from_string("fuzz.toml", text), &directory, &Overrides::default(), &LIMITS)
}
