//! The keys, columns and side tables that several kinds of analysis share.

use super::ValueType::{Amount, Condition, Flag};
use super::{Column, Direction, Key, Rank, TableRole, TableSchema};

pub const UNTIL: Key = Key::new("until", Amount, "Bounds the search or the run in time.");

pub const FROM: Key = Key::new("from", Condition, "The condition at which a path starts.");

pub const ALWAYS: Key = Key::new("always", Condition, "A condition that must hold in every state.");

pub const NEVER: Key = Key::new("never", Condition, "A condition that must hold in no state.");

/// The keys that `PathQuery::read` takes.
pub const ROUTE_KEYS: &[Key] = &[
    Key::new("to", Condition, "The condition at which a path ends."),
    Key::new("within", Amount, "Abandons a path after this duration."),
    UNTIL,
    Key::new("witness", Flag, "Whether to write a path to each extreme; true by default."),
];

/// The first columns of a table with a row for each input, if the scenario has `inputs`.
pub const INPUT_COLUMNS: &[Column] =
    &[Column::text("input").key().optional(), Column::number("weight").worse(Direction::Either).optional()];

pub const COVERAGE_COLUMNS: &[Column] = &[Column::text("coverage")];

/// The earliest time of a fault.
pub const FAULT_TIME: Column = Column::benefit("time").empty_is(Rank::Best);

/// The description of a fault.
pub const FAULT_DETAIL: Column = Column::text("detail").empty_is(Rank::Best);

pub const WITNESS_COLUMNS: [Column; 7] = [
    Column::text("input").key(),
    Column::text("of").key(),
    Column::number("step").key(),
    Column::number("time"),
    Column::text("label"),
    Column::text("state"),
    Column::text("mark"),
];

pub const WITNESS: TableSchema = TableSchema::side("witness", &[&WITNESS_COLUMNS]).with_role(TableRole::Illustration);
