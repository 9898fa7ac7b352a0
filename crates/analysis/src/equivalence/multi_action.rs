//! Multi-actions of mCRL2. The label `a|b(1)` is a multiset of simultaneous actions, and `tau` is the empty one.

use std::borrow::Cow;

use itertools::Itertools;

/// The actions of `label`, or `None` unless it is two or more of the form `name` or `name(arguments)`, joined by `|`.
pub fn split_actions(label: &str) -> Option<Vec<&str>> {
    if !label.contains('|') {
        return None;
    }
    let mut depth = 0;
    let is_separator = |letter: char| {
        depth += i32::from(letter == '(') - i32::from(letter == ')');
        letter == '|' && depth == 0
    };
    let actions = label.split(is_separator).map(str::trim).collect_vec();
    let is_action = |action: &&str| {
        let arguments = action.trim_start_matches(|letter: char| letter.is_alphanumeric() || "_'".contains(letter));
        arguments.len() < action.len()
            && (arguments.is_empty() || arguments.starts_with('(') && arguments.ends_with(')'))
    };
    (actions.len() > 1 && actions.iter().all(is_action)).then_some(actions)
}

/// Sorts the actions of a multi-action and removes each `tau`. Any other `label` is returned unchanged.
pub fn normalize_label(label: &str) -> Cow<'_, str> {
    let Some(actions) = split_actions(label) else { return label.into() };
    let visible = actions.into_iter().filter(|action| *action != "tau").sorted().join("|");
    if visible.is_empty() { "tau".into() } else { visible.into() }
}
