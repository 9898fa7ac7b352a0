//! The wire format of analysis output: JSON that preserves every number bit for bit, including infinity.

use dashu_ratio::RBig;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tickwright_core::diagnostic::{Error, Result};
use tickwright_core::table::{AnalysisOutput, Cell, Table, Verdict};
use tickwright_core::time::Time;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Prefixes the message with the version, because another version might sample different runs.
pub(crate) fn encode(message: &impl Serialize) -> String {
    format!("{VERSION} {}", serde_json::to_string(message).expect("a message holds only what JSON can"))
}

pub(crate) fn decode<T: DeserializeOwned>(text: &str) -> Result<T> {
    let (version, json) = text.split_once(' ').unwrap_or_default();
    if version != VERSION {
        return Err(Error::input(format!("the cluster mixes versions {version} and {VERSION} of tickwright")));
    }
    serde_json::from_str(json).map_err(|cause| Error::input(format!("cannot read a message of the cluster: {cause}")))
}

#[derive(Serialize, Deserialize)]
enum PackedCell {
    Empty,
    Bool(bool),
    Integer(i64),
    Ratio(RBig),
    Float(u64),
    Real(u64),
    Text(String),
}

type PackedTable = (Vec<String>, Vec<Vec<PackedCell>>);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Verdict")]
enum PackedVerdict {
    Passed,
    Undecided,
    Violated,
}

#[derive(Serialize, Deserialize)]
pub struct PackedOutput {
    table: PackedTable,
    extra_tables: Vec<(String, PackedTable)>,
    files: Vec<(String, String)>,
    notes: Vec<String>,
    #[serde(with = "PackedVerdict")]
    verdict: Verdict,
}

fn pack_table(Table { columns, rows }: Table) -> PackedTable {
    let cell = |cell| match cell {
        Cell::Empty => PackedCell::Empty,
        Cell::Bool(flag) => PackedCell::Bool(flag),
        Cell::Exact(Time::Integer(integer)) => PackedCell::Integer(integer),
        Cell::Exact(Time::Ratio(ratio)) => PackedCell::Ratio(*ratio),
        Cell::Exact(Time::Float(float)) => PackedCell::Float(float.to_bits()),
        Cell::Float(real) => PackedCell::Real(real.to_bits()),
        Cell::Text(text) => PackedCell::Text(text),
    };
    (columns, rows.into_iter().map(|row| row.into_iter().map(cell).collect()).collect())
}

fn unpack_table((columns, rows): PackedTable) -> Table {
    let cell = |cell| match cell {
        PackedCell::Empty => Cell::Empty,
        PackedCell::Bool(flag) => Cell::Bool(flag),
        PackedCell::Integer(integer) => Cell::Exact(integer.into()),
        PackedCell::Ratio(ratio) => Cell::Exact(ratio.into()),
        PackedCell::Float(bits) => Cell::Exact(Time::from_f64(f64::from_bits(bits))),
        PackedCell::Real(bits) => Cell::Float(f64::from_bits(bits)),
        PackedCell::Text(text) => Cell::Text(text),
    };
    Table { columns, rows: rows.into_iter().map(|row| row.into_iter().map(cell).collect()).collect() }
}

impl From<AnalysisOutput> for PackedOutput {
    fn from(AnalysisOutput { table, extra_tables, files, notes, verdict }: AnalysisOutput) -> PackedOutput {
        let extra_tables = extra_tables.into_iter().map(|(name, table)| (name, pack_table(table))).collect();
        PackedOutput { table: pack_table(table), extra_tables, files, notes, verdict }
    }
}

impl From<PackedOutput> for AnalysisOutput {
    fn from(PackedOutput { table, extra_tables, files, notes, verdict }: PackedOutput) -> AnalysisOutput {
        let extra_tables = extra_tables.into_iter().map(|(name, table)| (name, unpack_table(table))).collect();
        AnalysisOutput { table: unpack_table(table), extra_tables, files, notes, verdict }
    }
}
