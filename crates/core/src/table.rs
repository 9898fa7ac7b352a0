//! Analysis output: tables of cells, and a verdict.

use std::fmt;

use crate::time::Time;

#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Empty,
    Bool(bool),
    /// An integer or a ratio, kept exact so that comparisons with it are.
    Exact(Time),
    /// Any other number, infinity included.
    Float(f64),
    Text(String),
}

impl Cell {
    pub const INFINITE: Cell = Cell::Float(f64::INFINITY);

    pub fn to_f64(&self) -> Option<f64> {
        match self {
            Cell::Exact(value) => Some(value.to_f64()),
            Cell::Float(value) => Some(*value),
            _ => None,
        }
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Cell::Empty => Ok(()),
            Cell::Bool(value) => value.fmt(f),
            Cell::Exact(value) => value.fmt(f),
            // Adding zero turns -0 into 0.
            Cell::Float(value) => (value + 0.0).fmt(f),
            Cell::Text(value) => value.fmt(f),
        }
    }
}

macro_rules! cell_from {
    ($($kind:ty => $make:expr),* $(,)?) => {
        $(impl From<$kind> for Cell {
            fn from(value: $kind) -> Cell {
                $make(value)
            }
        })*
    };
}

cell_from! {
    bool => Cell::Bool,
    Time => Cell::Exact,
    i64 => |value| Cell::Exact(Time::Integer(value)),
    u64 => |value| i64::try_from(value).map_or_else(|_| Cell::Exact(dashu_ratio::RBig::from(value).into()), Cell::from),
    usize => |value| Cell::from(value as u64),
    f64 => Cell::Float,
    String => Cell::Text,
    &str => |value: &str| Cell::Text(value.to_owned()),
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Cell {
        value.map_or(Cell::Empty, Into::into)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Table {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Cell>>,
}

impl Table {
    pub fn new<S: Into<String>>(columns: impl IntoIterator<Item = S>) -> Table {
        Table { columns: columns.into_iter().map(Into::into).collect(), rows: Vec::new() }
    }

    pub fn push(&mut self, row: Vec<Cell>) {
        debug_assert_eq!(row.len(), self.columns.len());
        self.rows.push(row);
    }

    /// Adds the rows of another table. A column that only one of the two has is empty in the rows of the other.
    pub fn append(&mut self, mut other: Table) {
        if self.columns.is_empty() {
            *self = other;
        } else if self.columns == other.columns {
            self.rows.append(&mut other.rows);
        } else {
            let added: Vec<String> =
                other.columns.iter().filter(|name| self.find_column(name).is_none()).cloned().collect();
            if !added.is_empty() {
                self.columns.extend(added);
                self.rows.iter_mut().for_each(|row| row.resize(self.columns.len(), Cell::Empty));
            }
            let sources: Vec<Option<usize>> = self.columns.iter().map(|name| other.find_column(name)).collect();
            let arranged =
                |row: &Vec<Cell>| sources.iter().map(|index| index.map(|index| row[index].clone()).into()).collect();
            self.rows.extend(other.rows.iter().map(arranged));
        }
    }

    pub fn find_column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column == name)
    }
}

/// Ordered by severity, so the maximum aggregates several verdicts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    #[default]
    Passed,
    Undecided,
    /// A deadlock, a missed deadline, a violated property or a difference.
    Violated,
}

impl Verdict {
    pub fn exit_status(self) -> u8 {
        match self {
            Verdict::Passed => 0,
            Verdict::Violated => 1,
            Verdict::Undecided => 3,
        }
    }
}

/// The output of one analysis at one sweep point.
#[derive(Clone, Debug, Default)]
pub struct AnalysisOutput {
    /// Written as `<analysis>.csv`.
    pub table: Table,
    /// Written as `<analysis>.<name>.csv`, such as `witness` and `timeline`.
    pub extra_tables: Vec<(String, Table)>,
    /// Written as `<analysis>.<extension>`, such as `dot` and `aut`.
    pub files: Vec<(String, String)>,
    /// Sentences for the terminal and the report.
    pub notes: Vec<String>,
    pub verdict: Verdict,
}

impl From<Table> for AnalysisOutput {
    fn from(table: Table) -> AnalysisOutput {
        AnalysisOutput { table, ..AnalysisOutput::default() }
    }
}
