//! Fixed-point inference of the signal types and sizes that are needed before they are computed, as in a loop through a
//! delay.
//!
//! The model is lowered under assumptions. A wrong assumption is updated, and the model is lowered again.

use rustc_hash::FxHashMap;

use crate::expression_languages::value::Value;

#[derive(Default)]
pub(crate) struct TypeAssumptions {
    by_path: FxHashMap<String, Value>,
    changed: Option<String>,
}

impl TypeAssumptions {
    pub(crate) fn get_assumption(&self, path: &str) -> Option<&Value> {
        self.by_path.get(path)
    }

    /// Records `actual` for `path` if it differs from the `assumed` type.
    pub(crate) fn update_assumption(&mut self, path: &str, assumed: &Value, actual: &Value) {
        if let Ok(actual) = actual.to_zeroed()
            && !assumed.has_same_type(&actual)
            && self.by_path.get(path).is_none_or(|by_path| !by_path.has_same_type(&actual))
        {
            self.by_path.insert(path.to_owned(), actual);
            self.changed = Some(path.to_owned());
        }
    }

    /// Returns a path whose assumption was updated since the last call.
    pub(crate) fn take_change(&mut self) -> Option<String> {
        self.changed.take()
    }
}
