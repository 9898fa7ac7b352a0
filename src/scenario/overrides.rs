//! Changes to a scenario from outside its file.

use tickwright_core::config::{ConfigTable, ConfigValue, Value};
use tickwright_core::diagnostic::{Result, Span};

use super::analysis::{Analysis, parse_requirements};

#[derive(Clone, Debug, Default)]
pub struct Overrides {
    pub seed: Option<u64>,
    /// Each is `PARAMETER=VALUE` or `ANALYSIS.KEY=VALUE`.
    pub set: Vec<String>,
}

/// Applies one `NAME=VALUE`.
pub(crate) fn apply_override(assignment: &str, parameters: &mut ConfigTable, analyses: &mut [Analysis]) -> Result<()> {
    let source = Span::from_string("--set", assignment);
    let equals = assignment.find('=').ok_or_else(|| source.error("expected NAME=VALUE"))?;
    let (name, text) = (source.slice(0..equals).trimmed(), source.slice(equals + 1..assignment.len()).trimmed());
    if name.text().is_empty() || text.text().is_empty() {
        return Err(source.error("expected NAME=VALUE"));
    }
    let mut value = parse_argument(text);
    if let Some((owner, key)) = name.text().split_once('.')
        && let Some(analysis) = analyses.iter_mut().find(|analysis| analysis.name == owner)
    {
        // Here `[label]` is a condition, not a list.
        if ConfigValue::parse(&value.span).is_err() {
            value.value = Value::Text;
        }
        match key {
            "require" => analysis.require = parse_requirements(value)?,
            _ => analysis.keys.set(name.slice(owner.len() + 1..name.text().len()), value),
        }
        return Ok(());
    }
    // A swept parameter keeps its column, so that the rows still match those of the whole sweep.
    if matches!(parameters.get(name.text()), Some(ConfigValue { value: Value::List(_), .. })) {
        value = ConfigValue { span: value.span.clone(), value: Value::List(value.into_list()) };
    }
    parameters.set(name, value);
    Ok(())
}

/// Parses a TOML value in which strings need no quotes, because the shell removes them.
fn parse_argument(text: Span) -> ConfigValue {
    let single = |text: Span| ConfigValue::parse(&text).unwrap_or(ConfigValue { span: text, value: Value::Text });
    match text.text().strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(items) if ConfigValue::parse(&text).is_err() && !items.contains(['(', '[', '{']) => {
            let items = items.split(',').map(|item| single(text.with_unescaped_text(item.trim()))).collect();
            ConfigValue { span: text, value: Value::List(items) }
        }
        _ => single(text),
    }
}
