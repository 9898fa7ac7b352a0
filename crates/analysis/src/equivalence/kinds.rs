//! The descriptors of `graph` and `equivalence`.

use tickwright_core::descriptor::Aggregate::{Range, TrueCount};
use tickwright_core::descriptor::ValueType::{Any, AnyOf, Choice, Flag, Map, Texts};
use tickwright_core::descriptor::common::{COVERAGE_COLUMNS, FAULT_DETAIL, INPUT_COLUMNS, UNTIL, WITNESS};
use tickwright_core::descriptor::{AnalysisKind, Chart, Column, Diagram, Distribution, Key, Method, TableSchema};

const KEYS: &[Key] = &[
    Key::new("modulo", Choice(&["strong", "branching", "weak", "trace"]), "The equivalence relation."),
    Key::new("hide", Texts, "The labels to treat as internal."),
    UNTIL,
];

pub(super) const GRAPH_COLUMNS: [Column; 2] = [Column::number("states"), Column::number("transitions")];

pub const GRAPH: AnalysisKind = AnalysisKind {
    keys: &[KEYS, &[Key::new("files", Texts, "The formats in which to write the graph: aut, dot.")]],
    table: TableSchema::main(&[INPUT_COLUMNS, &GRAPH_COLUMNS, COVERAGE_COLUMNS]),
    method: Method::Exploration,
    headline: &[("states", Range("states", "states")), ("transitions", Range("transitions", "transitions"))],
    charts: &[Chart { min_row_count: 2, ..Chart::range("States", "states", "", "states") }],
    diagram: Diagram::new("State graph", ""),
    ..AnalysisKind::new("graph")
};

pub(super) const EQUIVALENCE_COLUMNS: [Column; 2] = [Column::verdict("equivalent", false), FAULT_DETAIL];

pub const EQUIVALENCE: AnalysisKind = AnalysisKind {
    keys: &[
        KEYS,
        &[
            Key::new("with", AnyOf(&[Texts, Map(&Any)]), "The other model: a file, or a table with its keys.")
                .required(),
            Key::new("witness", Flag, "Whether to explain a difference; true by default."),
        ],
    ],
    table: TableSchema::main(&[INPUT_COLUMNS, &EQUIVALENCE_COLUMNS, COVERAGE_COLUMNS]),
    side_tables: &[WITNESS],
    method: Method::Exploration,
    distribution: Distribution::Coordinator,
    failure_label: Some("different"),
    headline: &[("equivalent", TrueCount("equivalent"))],
    ..AnalysisKind::new("equivalence")
};
