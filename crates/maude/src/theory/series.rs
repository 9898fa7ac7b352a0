//! What the statements of a theory show about the series that `observe` records.

use itertools::Itertools;
use tickwright_core::diagnostic::{Result, Span};
use tickwright_term::hook::Hook;
use tickwright_term::literal::Literal;
use tickwright_term::signature::Signature;
use tickwright_term::syntax::{Head, Term};
use tickwright_term::theory::Theory;

use super::terms::{build_bool, collect_terms, get_hook, get_kind};

const QUEUEING_FILE_NAME: &str = "queueing.maude";

/// What QUEUEING appends to the name of a resource, and whether that series has truth values.
const RESOURCE_SERIES: [(&str, bool); 4] = [("wait", false), ("sojourn", false), ("timeout", true), ("rejected", true)];

pub(super) fn is_boolean(signature: &Signature, term: &Term) -> bool {
    build_bool(signature, true).is_some_and(|truth| get_kind(signature, &truth) == get_kind(signature, term))
}

/// Rejects the series `text` if nothing can observe it. Returns true if all its values are truth values.
pub(super) fn check_series(theory: &Theory, name: &Span, text: &str) -> Result<bool> {
    let equations = theory.equations.iter().map(|it| (&it.left, &it.right, &it.attributes));
    let statements = equations.chain(theory.rules.iter().map(|it| (&it.left, &it.right, &it.attributes)));
    // Each name that is observed, with whether the value is a truth value.
    let (mut declared, mut has_computed_name) = (Vec::new(), false);
    for (left, right, attributes) in statements {
        let subterms = left.conditions.iter().flat_map(collect_terms).chain([right]).flat_map(Term::subterms);
        for call in subterms.filter(|term| get_hook(&theory.signature, term) == Some(Hook::Observe)) {
            match call.arguments()[0].head() {
                Head::Literal(Literal::Qid(name)) => {
                    declared.push((name.to_string(), is_boolean(&theory.signature, &call.arguments()[1])));
                }
                _ if attributes.span.source().name.ends_with(QUEUEING_FILE_NAME) => {
                    let resource = text.rsplit_once('.').map_or(text, |(resource, _)| resource);
                    declared.extend(RESOURCE_SERIES.map(|(suffix, flag)| (format!("{resource}.{suffix}"), flag)));
                }
                _ => has_computed_name = true,
            }
        }
    }
    let flags = declared.iter().filter(|(declared, _)| declared == text).map(|(_, flag)| *flag).collect_vec();
    if flags.is_empty() && !has_computed_name {
        return Err(name
            .error(format!("nothing observes `{text}`"))
            .suggest(text, declared.iter().map(|(name, _)| name).unique())
            .help(format!("with EVENT-QUEUE, the message `observe('{text}, X)` records the number X")));
    }
    Ok(!has_computed_name && !flags.contains(&false))
}
