//! The descriptors of `trace` and `estimate`.

use tickwright_core::descriptor::ValueType::{Amount, Any, Choice, Condition, Count, Flag, Interval, Map, Table, Text};
use tickwright_core::descriptor::common::{INPUT_COLUMNS, UNTIL};
use tickwright_core::descriptor::{
    Aggregate, Alert, AnalysisKind, CellTest, Chart, Column, ColumnType, Distribution, Key, Method, Rank, TableRole,
    TableSchema,
};

/// The keys that define a run and its end.
pub const RUN_KEYS: &[Key] = &[
    UNTIL,
    Key::new("max_steps", Count, "Ends a run after this many steps."),
    Key::new("max_instant_steps", Count, "The maximum number of steps at one instant."),
    Key::new("clock", Text, "The expression that reads the time from a state."),
    Key::new("choose", Text, "How a run selects among enabled steps."),
];

const TRACE_KEYS: &[Key] = &[
    Key::new("run", Count, "The index of the run to trace."),
    Key::new("start", Amount, "Omits the steps before this time."),
    Key::new("perfetto", Flag, "Adds a file in the Trace Event format, which Perfetto opens."),
];

pub const TRACE: AnalysisKind = AnalysisKind {
    keys: &[RUN_KEYS, TRACE_KEYS],
    table: TableSchema::main(&[
        INPUT_COLUMNS,
        &[Column::number("step").key(), Column::number("time"), Column::text("label"), Column::text("state")],
    ])
    .with_role(TableRole::Path),
    method: Method::Simulation,
    headline: &[("steps", Aggregate::Max("step")), ("last time", Aggregate::Max("time"))],
    ..AnalysisKind::new("trace")
};

const MEASURE_KEYS: &[Key] = &[
    Key::new("reaches", Condition, "The probability that a run reaches this condition."),
    Key::new("time_to", Condition, "The time until this condition holds."),
    Key::new("steps", Condition, "The number of steps with these labels."),
    Key::new("final", Text, "An expression on the last state."),
    Key::new("average", Text, "An expression to average over time."),
    Key::new("observed", Text, "The name of an observed series."),
    Key::new("given", Condition, "Keeps the runs whose last state meets this condition."),
    Key::new("within", Amount, "The time by which `reaches` must occur."),
    Key::new("quantile", Amount, "A quantile instead of the mean."),
    Key::new("range", Interval, "Bounds on the value, for a distribution-free interval."),
    Key::new("time_quantile", Amount, "With `average`: the value that is not exceeded for this fraction of the time."),
    Key::new("importance", Text, "With `reaches`: an expression that rises towards a rare goal, for splitting."),
    Key::new("every", Amount, "Adds a curve over time, with windows of this duration."),
    Key::new("largest", Count, "With `observed`: lists this many of the largest values, with their runs."),
    Key::new("precision", Amount, "The target half-width of this interval, such as 0.01 or \"2%\"."),
    Key::new("margin", Amount, "The change that `compare` allows, such as 0.5 or \"5%\"."),
    Key::new("worse", Choice(&["higher", "lower", "either"]), "The direction of a regression under `--worse`."),
];

const ESTIMATE_KEYS: &[Key] = &[
    Key::new("measures", Map(&Table(MEASURE_KEYS)), "The quantities to estimate, by name.").required(),
    Key::new("runs", Count, "The number of simulated runs."),
    Key::new("precision", Amount, "The target half-width of the intervals, such as 0.01 or \"2%\"."),
    Key::new("confidence", Amount, "The confidence level of the intervals; 0.95 by default."),
    Key::new("warmup", Amount, "The initial duration that measures exclude, or \"auto\"."),
    Key::new("by_input", Flag, "Adds a table with the estimates for each input."),
    Key::new("record_runs", Flag, "Adds a table with the value of each measure in each run."),
    Key::new("record_observations", Flag, "Adds a table with every observation."),
    Key::new("reference", Map(&Any), "The swept values of the point to which the other points are compared."),
    Key::new("sensitivity", Flag, "Adds a table with the slope of each measure in each swept parameter."),
    Key::new("minimize", Text, "The swept parameter whose least value that satisfies `require` is reported."),
];

/// The column with the direction that each measure declares. It is present if any measure declares one.
pub const WORSE_COLUMN: &str = "worse";

/// The column with the margin that each measure declares. It is present if any measure declares one.
pub const MARGIN_COLUMN: &str = "margin";
/// The side table of `record_runs`.
pub const RUNS_TABLE: &str = "runs";

const MEASURE_COLUMN: &[Column] = &[Column::text("measure").key()];

const INTERVAL_COLUMNS: &[Column] = &[
    Column::new("estimate", ColumnType::Statistic),
    Column::new("low", ColumnType::Statistic),
    Column::new("high", ColumnType::Statistic),
    Column::new("runs", ColumnType::Statistic),
    Column::new("method", ColumnType::Statistic),
    Column::new("confidence", ColumnType::Statistic),
];

const SAMPLE_COLUMNS: &[Column] = &[
    Column::new("std_error", ColumnType::Statistic),
    Column::new("samples", ColumnType::Statistic),
    Column::new("unfinished", ColumnType::Statistic).alert_if(CellTest::IsPositive, Alert::Fault),
    Column::new(WORSE_COLUMN, ColumnType::Statistic).optional(),
    Column::new(MARGIN_COLUMN, ColumnType::Statistic).optional(),
];

const WINDOW_COLUMNS: &[Column] = &[Column::number("start").key(), Column::number("end").key()];

const OBSERVATION_COLUMNS: &[Column] = &[Column::number("run"), Column::number("time"), Column::number("value")];

const RUN_COLUMNS: &[Column] = &[
    Column::number("run").key(),
    Column::text("input").optional(),
    Column::number("value"),
    Column::number("samples"),
];

const MINIMUM_COLUMNS: &[Column] = &[
    Column::text("parameter").key(),
    Column::cost("least").empty_is(Rank::Worst),
    Column::new("least_possible", ColumnType::Statistic),
    Column::new("confidence", ColumnType::Statistic),
];

const fn declare_estimates(name: &'static str, columns: &'static [&'static [Column]]) -> TableSchema {
    TableSchema::side(name, columns).with_role(TableRole::Estimates)
}

const fn declare_sample(name: &'static str, columns: &'static [&'static [Column]]) -> TableSchema {
    TableSchema::side(name, columns).with_role(TableRole::Sample)
}

const HISTOGRAM_COLUMNS: &[Column] = &[
    Column::text("measure").key(),
    Column::number("low").key(),
    Column::number("high").key(),
    Column::number("count"),
];

pub const ESTIMATE: AnalysisKind = AnalysisKind {
    keys: &[RUN_KEYS, ESTIMATE_KEYS],
    table: TableSchema::main(&[MEASURE_COLUMN, INTERVAL_COLUMNS, SAMPLE_COLUMNS]).with_role(TableRole::Estimates),
    side_tables: &[
        declare_sample("histogram", &[HISTOGRAM_COLUMNS]),
        declare_estimates("curve", &[MEASURE_COLUMN, WINDOW_COLUMNS, INTERVAL_COLUMNS, SAMPLE_COLUMNS]),
        declare_estimates(
            "inputs",
            &[MEASURE_COLUMN, &[Column::text("input").key()], INTERVAL_COLUMNS, SAMPLE_COLUMNS],
        ),
        declare_sample("difference", &[MEASURE_COLUMN, INTERVAL_COLUMNS]),
        declare_sample(
            "sensitivity",
            &[MEASURE_COLUMN, &[Column::text("parameter").key()], INTERVAL_COLUMNS, &[Column::number("elasticity")]],
        ),
        TableSchema::side("minimum", &[MINIMUM_COLUMNS]),
        declare_sample("largest", &[MEASURE_COLUMN, OBSERVATION_COLUMNS]),
        declare_sample("observations", &[MEASURE_COLUMN, OBSERVATION_COLUMNS]),
        declare_sample(RUNS_TABLE, &[MEASURE_COLUMN, RUN_COLUMNS]),
    ],
    method: Method::Simulation,
    distribution: Distribution::ByRuns,
    headline: &[("", Aggregate::RangeByGroup { group: "measure", value: "estimate" })],
    charts: &[Chart {
        caption: "With its confidence interval.",
        min_row_count: 2,
        is_estimate: true,
        group: "measure",
        mark: "estimate",
        ..Chart::range("", "", "low", "high")
    }],
    ..AnalysisKind::new("estimate")
};
