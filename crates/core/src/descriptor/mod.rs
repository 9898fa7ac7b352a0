//! Descriptors: the one declaration of a kind of analysis, of its keys and of its tables.
//!
//! Dispatch, the JSON Schema, `compare`, the cluster and the report read these, and match no kind by its name. Keys and
//! columns are listed in groups, so that kinds can share a group.

pub mod common;

use std::fmt;

use strum::{Display, EnumString};

use crate::table::Cell;

/// A kind of analysis. Start from [`AnalysisKind::new`] and override fields with the struct update syntax.
#[derive(Clone, Copy, Debug)]
pub struct AnalysisKind {
    /// The value of `kind` in a scenario. A language may declare a kind with the name of a shared one, which it replaces.
    pub name: &'static str,
    /// The keys of the `[[analysis]]` table, besides `name`, `kind` and `require`.
    pub keys: &'static [&'static [Key]],
    pub table: TableSchema,
    pub side_tables: &'static [TableSchema],
    pub method: Method,
    pub distribution: Distribution,
    /// The report's badge for `Verdict::Found`. `None` for a kind that only measures.
    pub failure_label: Option<&'static str>,
    /// The labelled values in the report's summary line.
    pub headline: &'static [(&'static str, Aggregate)],
    pub charts: &'static [Chart<'static>],
    /// How the report draws the `dot` files.
    pub diagram: Diagram,
}

impl AnalysisKind {
    pub const fn new(name: &'static str) -> AnalysisKind {
        AnalysisKind {
            name,
            keys: &[],
            table: TableSchema::main(&[]),
            side_tables: &[],
            method: Method::Direct,
            distribution: Distribution::Whole,
            failure_label: None,
            headline: &[],
            charts: &[],
            diagram: Diagram::new("Graph", ""),
        }
    }

    pub fn iter_keys(&self) -> impl Iterator<Item = &'static Key> + use<> {
        self.keys.iter().copied().flatten()
    }

    pub fn find_side_table(&self, name: &str) -> Option<&'static TableSchema> {
        self.side_tables.iter().find(|table| table.name == name)
    }
}

impl fmt::Display for AnalysisKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.name.fmt(f)
    }
}

/// How a kind computes its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// Explores the study's state space, whose edges are cached for later explorations.
    Exploration,
    /// Draws random runs, so the result depends on the seed.
    Simulation,
    /// Reads the model's structure or earlier tables.
    Direct,
}

/// How a cluster divides the work at one point of a sweep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    /// Any number of tasks, each with a range of the runs of an `Estimate`.
    ByRuns,
    /// Any number of tasks, each with a range of the inputs.
    ByInputs,
    /// One task.
    Whole,
    /// On the coordinator, which has the earlier tables and the files of other models.
    Coordinator,
}

/// A key of a scenario, or a parameter of a language.
#[derive(Clone, Copy, Debug)]
pub struct Key {
    pub name: &'static str,
    pub value_type: ValueType,
    pub description: &'static str,
    pub is_required: bool,
}

impl Key {
    pub const fn new(name: &'static str, value_type: ValueType, description: &'static str) -> Key {
        Key { name, value_type, description, is_required: false }
    }

    pub const fn required(self) -> Key {
        Key { is_required: true, ..self }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum ValueType {
    Text,
    /// A string or a list of strings.
    Texts,
    /// A condition, or a list that means any of its conditions.
    Condition,
    /// A non-negative integer.
    Count,
    /// A non-negative number, possibly written as a string such as `"1/3"`.
    Amount,
    /// A list of two numbers.
    Interval,
    Flag,
    Choice(&'static [&'static str]),
    List(&'static ValueType),
    /// A table with these keys.
    Table(&'static [Key]),
    /// A table with any keys, and values of this type.
    Map(&'static ValueType),
    AnyOf(&'static [ValueType]),
    Any,
}

/// A result table. The swept parameters precede the declared columns.
#[derive(Clone, Copy, Debug)]
pub struct TableSchema {
    /// Empty for the main table. A side table is written as `<analysis>.<name>.csv`.
    pub name: &'static str,
    pub columns: &'static [&'static [Column]],
    pub role: TableRole,
    /// Whether the model adds columns, such as one for each signal.
    pub has_model_columns: bool,
}

impl TableSchema {
    pub const fn main(columns: &'static [&'static [Column]]) -> TableSchema {
        TableSchema::side("", columns)
    }

    pub const fn side(name: &'static str, columns: &'static [&'static [Column]]) -> TableSchema {
        TableSchema { name, columns, role: TableRole::Exact, has_model_columns: false }
    }

    pub const fn with_role(self, role: TableRole) -> TableSchema {
        TableSchema { role, ..self }
    }

    pub const fn with_model_columns(self) -> TableSchema {
        TableSchema { has_model_columns: true, ..self }
    }

    pub fn iter_columns(&self) -> impl Iterator<Item = &'static Column> + use<> {
        self.columns.iter().copied().flatten()
    }

    pub fn find_column(&self, name: &str) -> Option<&'static Column> {
        self.iter_columns().find(|column| column.name == name)
    }

    pub fn list_key_columns(&self) -> Vec<&'static str> {
        self.iter_columns().filter(|column| column.is_key).map(|column| column.name).collect()
    }
}

/// What a table holds, which decides how `compare` and the report treat it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableRole {
    /// Values that are compared cell by cell.
    Exact,
    /// The steps of one run: compared cell by cell, and shown as a path.
    Path,
    /// Rows with `estimate`, `low` and `high`, which are compared statistically.
    Estimates,
    /// An example of the result, such as a witness. It changes along with an allowed change, so it is compared only
    /// when no option is given.
    Illustration,
    /// Data that depends on the seed, such as histogram bins. Its cells are never compared.
    Sample,
}

#[derive(Clone, Copy, Debug)]
pub struct Column {
    pub name: &'static str,
    pub column_type: ColumnType,
    /// Whether it identifies a row, together with the swept parameters.
    pub is_key: bool,
    /// Whether only some models or scenarios produce it.
    pub is_optional: bool,
    /// `None` where the meaning depends on the model, so that `--worse` gives the direction.
    pub worse: Option<Direction>,
    /// How an empty cell ranks against any value. `None` if the two are not ordered.
    pub empty_rank: Option<Rank>,
    /// The cells that the report marks, and at which level.
    pub alert: Option<(CellTest, Alert)>,
    /// The cells which mean that the analysis did not decide. They never pass `compare`.
    pub undecided: Option<CellTest>,
}

impl Column {
    pub const fn new(name: &'static str, column_type: ColumnType) -> Column {
        let (is_key, is_optional) = (false, false);
        Column { name, column_type, is_key, is_optional, worse: None, empty_rank: None, alert: None, undecided: None }
    }

    pub const fn text(name: &'static str) -> Column {
        Column::new(name, ColumnType::Text)
    }

    pub const fn number(name: &'static str) -> Column {
        Column::new(name, ColumnType::Number)
    }

    pub const fn flag(name: &'static str) -> Column {
        Column::new(name, ColumnType::Flag)
    }

    /// A flag whose value `failure` is a fault.
    pub const fn verdict(name: &'static str, failure: bool) -> Column {
        let worse = if failure { Direction::Higher } else { Direction::Lower };
        Column::flag(name).worse(worse).alert_if(CellTest::Is(failure), Alert::Fault)
    }

    /// A number that is better when it is lower.
    pub const fn cost(name: &'static str) -> Column {
        Column::number(name).worse(Direction::Higher)
    }

    /// A number that is better when it is higher.
    pub const fn benefit(name: &'static str) -> Column {
        Column::number(name).worse(Direction::Lower)
    }

    pub const fn key(self) -> Column {
        Column { is_key: true, ..self }
    }

    pub const fn optional(self) -> Column {
        Column { is_optional: true, ..self }
    }

    pub const fn worse(self, direction: Direction) -> Column {
        Column { worse: Some(direction), ..self }
    }

    pub const fn empty_is(self, rank: Rank) -> Column {
        Column { empty_rank: Some(rank), ..self }
    }

    pub const fn alert_if(self, test: CellTest, alert: Alert) -> Column {
        Column { alert: Some((test, alert)), ..self }
    }

    pub const fn undecided_if(self, test: CellTest) -> Column {
        Column { undecided: Some(test), ..self }
    }

    pub fn raises_alert(&self, alert: Alert, cell: &Cell) -> bool {
        self.alert.is_some_and(|(test, level)| level == alert && test.matches(cell))
    }
}

/// The names of `columns`, for `Table::new`.
pub const fn list_names<const N: usize>(columns: &[Column; N]) -> [&'static str; N] {
    let (mut names, mut index) = ([""; N], 0);
    while index < N {
        names[index] = columns[index].name;
        index += 1;
    }
    names
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    /// No tolerance applies, even where the text is a numeral.
    Text,
    Number,
    /// `true` is higher than `false`.
    Flag,
    /// An input of the statistical test on a table of estimates, which is not compared by itself.
    Statistic,
}

/// The direction in which a change is a regression.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
#[strum(parse_err_ty = String, parse_err_fn = describe_invalid_direction)]
pub enum Direction {
    Higher,
    Lower,
    Either,
}

fn describe_invalid_direction(text: &str) -> String {
    format!("expected `higher`, `lower` or `either`, found `{text}`")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rank {
    Best,
    Worst,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CellTest {
    Is(bool),
    IsText(&'static str),
    IsPositive,
    IsEmpty,
}

impl CellTest {
    pub fn matches(self, cell: &Cell) -> bool {
        match self {
            CellTest::Is(flag) => *cell == Cell::Bool(flag),
            CellTest::IsText(expected) => matches!(cell, Cell::Text(text) if text == expected),
            CellTest::IsPositive => cell.to_f64().is_some_and(|number| number > 0.0),
            CellTest::IsEmpty => *cell == Cell::Empty,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alert {
    /// The cell is highlighted.
    Fault,
    /// No fault is proved, but the headline must not read as a pass.
    Risk,
}

/// A summary of the named columns over all rows. It is omitted if they hold no number.
#[derive(Clone, Copy, Debug)]
pub enum Aggregate {
    Min(&'static str),
    Max(&'static str),
    /// The minimum, omitted if any cell is empty.
    MinIfComplete(&'static str),
    /// The maximum of the first column, omitted if it equals that of the second.
    MaxIfDistinct(&'static str, &'static str),
    /// From the minimum of the first column to the maximum of the second.
    Range(&'static str, &'static str),
    Sum(&'static str),
    /// For how many row keys a flag is true.
    TrueCount(&'static str),
    /// The range of `value` for each value of `group`, which replaces the label.
    RangeByGroup {
        group: &'static str,
        value: &'static str,
    },
}

/// A chart of the main table. The last five fields name columns, and are empty if unused.
#[derive(Clone, Copy, Debug)]
pub struct Chart<'a> {
    pub title: &'a str,
    pub caption: &'a str,
    pub unit: &'a str,
    /// The chart is omitted for fewer rows.
    pub min_row_count: usize,
    /// Whether `mark` is the value, and `low` and `high` its confidence interval.
    pub is_estimate: bool,
    /// One chart for each value of this column, titled with that value.
    pub group: &'a str,
    /// Empty for a range that starts at zero.
    pub low: &'a str,
    pub high: &'a str,
    pub mark: &'a str,
    pub limit: &'a str,
}

impl<'a> Chart<'a> {
    pub const fn range(title: &'a str, unit: &'a str, low: &'a str, high: &'a str) -> Chart<'a> {
        Chart {
            title,
            caption: "",
            unit,
            min_row_count: 0,
            is_estimate: false,
            group: "",
            low,
            high,
            mark: "",
            limit: "",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Diagram {
    pub title: &'static str,
    pub caption: &'static str,
    /// Whether the graph has few ranks of many nodes, which decides its orientation.
    pub is_shallow: bool,
}

impl Diagram {
    pub const fn new(title: &'static str, caption: &'static str) -> Diagram {
        Diagram { title, caption, is_shallow: false }
    }
}
