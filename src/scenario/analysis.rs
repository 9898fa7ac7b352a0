//! The `[[analysis]]` tables of a scenario.

use itertools::Itertools;
use tickwright_analysis::ANALYSES;
use tickwright_core::config::{ConfigTable, ConfigValue};
use tickwright_core::descriptor::AnalysisKind;
use tickwright_core::diagnostic::{Result, Span};
use tickwright_core::model::Model;
use tickwright_core::requirement::Requirement;

use super::KINDS;
use super::study::Study;

pub struct Analysis {
    pub name: String,
    pub kind: Span,
    pub descriptor: &'static AnalysisKind,
    /// Whether the model's language implements it, and not the shared analysis of that name.
    pub is_language_specific: bool,
    /// Its keys, without `name`, `kind` and `require`.
    pub keys: ConfigTable,
    pub(super) require: Vec<Requirement>,
    pub(super) study: Study,
}

impl Analysis {
    pub(super) fn read_all(tables: ConfigValue, model: &dyn Model) -> Result<Vec<Analysis>> {
        let span = tables.span.clone();
        let mut analyses: Vec<Analysis> = Vec::new();
        for table in tables.into_list() {
            let mut keys = table.into_table()?;
            let kind = keys.take_required("kind")?.into_text()?.trimmed();
            let kind = kind.with_unescaped_text(&kind.text().to_lowercase());
            let descriptor = find_kind(&kind, model)?;
            let is_language_specific = model.analysis_kinds().iter().any(|own| own.name == descriptor.name);
            let name = keys.take_optional("name", ConfigValue::into_text)?.unwrap_or_else(|| kind.clone());
            // Non-ASCII characters include combining accents, and no file system reserves any of them.
            let is_valid_character = |character: char| match character.is_ascii() {
                true => character.is_alphanumeric() || "-_ ".contains(character),
                false => !character.is_control(),
            };
            if !(1..=100).contains(&name.text().trim().len()) || !name.text().chars().all(is_valid_character) {
                return Err(name.error("this cannot name a file").help("use up to 100 letters, digits, `-` and `_`"));
            }
            // Some file systems ignore letter case.
            if analyses.iter().any(|earlier| earlier.name.to_lowercase() == name.text().to_lowercase()) {
                let error = name.error(format!("two analyses are named `{}`", name.text()));
                return Err(error.help("each writes a file of its name, so give each a `name` of its own"));
            }
            let require = keys.take_optional("require", parse_requirements)?.unwrap_or_default();
            analyses.push(Analysis {
                name: name.text().to_owned(),
                kind,
                descriptor,
                is_language_specific,
                keys,
                require,
                study: Study::default(),
            });
        }
        if analyses.is_empty() { Err(span.error("the scenario has no analysis")) } else { Ok(analyses) }
    }

    /// Sets the `clock` key of a simulation analysis, unless it already has one.
    pub(super) fn set_default_clock(&mut self, clock: &ConfigValue) {
        if self.descriptor.iter_keys().any(|key| key.name == "clock") && self.keys.get("clock").is_none() {
            self.keys.set(Span::from_string("", "clock"), clock.clone());
        }
    }

    /// Rejects misspelled keys early. An analysis validates its keys only when it runs, which may be hours later.
    pub(super) fn check_spelling(&self) -> Result<()> {
        let names = KINDS.iter().flat_map(|kind| kind.iter_keys()).map(|key| key.name);
        let names = names.chain(["name", "kind", "require"]).unique().collect_vec();
        for (key, _) in self.keys.entries.iter().filter(|(key, _)| !names.contains(&key.text())) {
            if names.iter().any(|candidate| strsim::damerau_levenshtein(candidate, &key.text().to_lowercase()) <= 1) {
                return Err(key.error(format!("unknown key `{}`", key.text())).suggest(key.text(), &names));
            }
        }
        Ok(())
    }
}

/// A kind of the model's language takes precedence over the shared one of the same name.
fn find_kind(kind: &Span, model: &dyn Model) -> Result<&'static AnalysisKind> {
    let kinds = ANALYSES.iter().map(|(kind, _)| *kind).chain(model.analysis_kinds()).collect_vec();
    if let Some(descriptor) = kinds.iter().rfind(|descriptor| descriptor.name == kind.text()) {
        return Ok(descriptor);
    }
    let candidate = kinds.iter().map(|descriptor| descriptor.name).unique();
    let error =
        kind.error(format!("unknown kind of analysis `{}`", kind.text())).suggest(kind.text(), candidate.clone());
    Err(error.help(format!("for this model, the kinds are {}", candidate.format(", "))))
}

pub(super) fn parse_requirements(value: ConfigValue) -> Result<Vec<Requirement>> {
    value.into_list().into_iter().map(|item| Requirement::parse(&item.into_text()?)).collect()
}
