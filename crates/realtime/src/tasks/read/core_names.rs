//! Resolves the cells of a `core` column, so that two spellings of one core never count as two cores.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tickwright_core::csv_reader::Field;
use tickwright_core::diagnostic::Result;

use super::make_unsupported_error;

/// Words that mean only "core", so that `CPU 1` and `Core 1` may or may not be the same.
const GENERIC_WORDS: [&str; 8] = ["", "c", "p", "pe", "cpu", "core", "proc", "processor"];
const WILDCARDS: [&str; 6] = ["any", "all", "both", "global", "auto", "unassigned"];

#[derive(Default)]
pub(crate) struct CoreNames {
    /// The first spelling of each core, by its tokens.
    by_tokens: FxHashMap<Vec<String>, String>,
    /// The first spelling of each core that is a generic word and a number, by that number.
    by_number: FxHashMap<String, String>,
}

impl CoreNames {
    /// The name of the core in `field`. Letter case, punctuation and leading zeros do not distinguish cores.
    pub(crate) fn resolve_name(&mut self, field: &Field) -> Result<String> {
        let name = field.text().to_lowercase();
        let tokens = tokenize_name(name.strip_suffix(".0").or(name.strip_suffix(",0")).unwrap_or(&name));
        let is_number = |token: &String| token.starts_with(|letter: char| letter.is_ascii_digit());
        let is_list = name.contains([',', ';', '|', '&', '+']) && tokens.len() > 1
            || tokens.iter().any(|token| ["and", "or"].contains(&token.as_str()))
            || tokens.iter().tuple_windows().any(|(left, right)| is_number(left) && is_number(right))
                && name.matches('.').count() != 1
            || tokens.iter().filter(|token| !is_number(token)).duplicates().next().is_some();
        if tokens.is_empty() || is_list || name.starts_with("0x") || WILDCARDS.contains(&name.as_str()) {
            let error =
                make_unsupported_error(&field.span, format!("the affinity `{}`, which is not one core", field.text()));
            return Err(error.help("name one core for every task, or remove the column and give `--set cores=N`"));
        }
        if let Some(known) = self.by_tokens.get(&tokens) {
            return Ok(known.clone());
        }
        if let Some((number, words)) = tokens.split_last()
            && GENERIC_WORDS.contains(&words.concat().as_str())
            && let Some(other) = self.by_number.insert(number.clone(), field.text().to_owned())
        {
            let error = field.span.error(format!("cannot tell whether `{other}` and `{}` are one core", field.text()));
            return Err(error.help("spell each core in one way"));
        }
        self.by_tokens.insert(tokens, name.clone());
        Ok(name)
    }
}

/// The runs of letters and of digits in `name`, the latter without leading zeros.
fn tokenize_name(name: &str) -> Vec<String> {
    let runs = name.chars().chunk_by(|letter| (letter.is_alphabetic(), letter.is_ascii_digit()));
    let tokens = runs.into_iter().filter_map(|(class, run)| match class {
        (true, _) => Some(run.collect()),
        (_, true) => Some(format!("{:0>1}", run.skip_while(|digit| *digit == '0').collect::<String>())),
        _ => None,
    });
    tokens.collect()
}
