//! All kinds of analysis: the shared ones, then those of each language.

use std::sync::LazyLock;

use tickwright_analysis::ANALYSES;
use tickwright_core::descriptor::AnalysisKind;

use crate::scenario::languages::LANGUAGES;

/// Several entries have the same name where languages specialise a kind.
pub static KINDS: LazyLock<Vec<&'static AnalysisKind>> = LazyLock::new(|| {
    let language_kinds = LANGUAGES.iter().flat_map(|language| (language.list_kinds)());
    ANALYSES.iter().map(|(kind, _)| *kind).chain(language_kinds).collect()
});
