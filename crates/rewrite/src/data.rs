//! The operators of the prelude module DATA, which read the tables that the host binds to constants.

use tickwright_core::diagnostic::Error;
use tickwright_term::hook::Hook;

use crate::heap::TermRef;
use crate::runtime::Runtime;

/// A read of the table that is bound to a constant.
#[derive(Clone, Copy, Debug)]
pub enum DataQuery {
    RowCount,
    /// The value in the row with this zero-based index.
    Row(u64),
    /// The value that this fraction in [0, 1] selects, when the rows divide that interval by their weights.
    Sample(f64),
}

impl Runtime {
    pub(crate) fn read_data(&self, hook: Hook, arguments: &[TermRef]) -> Option<TermRef> {
        let query = match hook {
            Hook::DataSize => DataQuery::RowCount,
            Hook::DataRow => DataQuery::Row(u64::try_from(self.as_integer(arguments[1])?).ok()?),
            _ => DataQuery::Sample(arguments[1].as_float().filter(|fraction| (0.0..=1.0).contains(fraction))?),
        };
        let value = self.program.host.read_data(self.get_tag(arguments[0]).symbol(), query).unwrap_or_else(|| {
            let name = self.format_term(arguments[0]);
            Err(Error::input(format!("no file is bound to `{name}`"))
                .help(format!("in the scenario, write `data.{name} = {{ file = \"FILE.csv\", column = \"NAME\" }}`")))
        });
        Some(self.reduce_literal(match (value, query) {
            (Ok(count), DataQuery::RowCount) => TermRef::from_usize(count as usize),
            (Ok(value), _) => self.make_float(value),
            (Err(error), _) => self.abort_in_rule(error),
        }))
    }
}
