//! The Maude and Real-Time Maude languages, and their keys.

use tickwright_core::descriptor::Key;
use tickwright_core::descriptor::ValueType::{AnyOf, Map, Table, Text};
use tickwright_core::language::Language;

const DATA_KEYS: &[Key] = &[
    Key::new("file", Text, "A CSV file, relative to the scenario.").required(),
    Key::new("column", Text, "The column of values. Optional if the file has one column."),
    Key::new("weight", Text, "The column with the count or probability of each row."),
    Key::new("low", Text, "The column with the lower edge of each bin of a histogram."),
    Key::new("high", Text, "The column with the upper edge of each bin of a histogram."),
];

pub const LANGUAGE: Language = Language {
    keys: &[
        Key::new("module", Text, "The module to use; by default the last."),
        Key::new("tick", Text, "Real-Time Maude's sampling mode, such as \"max def 1\"."),
        Key::new("strategy", Text, "A strategy expression that restricts the steps."),
        Key::new("choose", Text, "How a run selects among enabled steps."),
        Key::new("data", Map(&AnyOf(&[Text, Table(DATA_KEYS)])), "CSV files for the constants of the sort Data."),
    ],
    ..Language::new(&["maude", "rtmaude"], super::open_model)
};
