//! The tables of format 1, the results directories that have no manifest.
//!
//! A column or side table that is absent from these lists did not exist then, so its absence from such a directory is
//! no difference. The lists never change.

use tickwright_core::csv_reader::normalize_header;
use tickwright_core::descriptor::TableSchema;

const RISK_METRICS: &str = "design [elements arcs cycles structural_risk] dynamic_risk risky_elements \
                            relational_complexity risky_ratio static_patterns dynamic_patterns splits confirmed refuted \
                            undecided";

/// Each kind with the columns of its main table, its side tables and the extensions of its exports. Brackets enclose the
/// consecutive columns that identify a file.
const KINDS: &[(&str, &str, &str, &str)] = &[
    ("delay", "input weight [min max max_arriving] coverage", "witness", ""),
    ("count", "input weight [min max max_arriving] min_time max_time max_share coverage", "witness", ""),
    ("probability", "[measure value coverage]", "", ""),
    ("reach", "input weight [min max min_mean max_mean] coverage", "", ""),
    ("deadlock", "input weight [deadlock time detail] release_times coverage", "witness", ""),
    ("invariant", "input weight [holds time detail coverage]", "witness", ""),
    ("ltl", "input weight [holds detail coverage]", "witness", ""),
    ("graph", "input weight [states transitions coverage]", "", "dot aut"),
    ("equivalence", "input weight [equivalent detail coverage]", "witness", ""),
    ("trace", "input weight [step time label state]", "", ""),
    ("estimate", "[measure estimate low high runs method] confidence std_error samples unfinished", "histogram", ""),
    ("response", "[task deadline blocking bound slack] wcet_scale schedulable", "", ""),
    ("schedule", "[task jobs misses best worst] mean blocked", "timeline", ""),
    ("risk", RISK_METRICS, "cycles patterns elements matrix change witness", "dot"),
    ("replay", "[test step time] printed matches", "differences", ""),
    ("prove", "[property verdict holds depth] arithmetic detail", "witness suite", ""),
    ("sal", "[inputs outputs definitions]", "", "sal"),
    ("dataflow", "[submodel process operation queue] external", "", "dot"),
];

/// Each side table with its columns. One without brackets is identified by its main table.
const SIDE_TABLES: &[(&str, &str)] = &[
    ("witness", "input [of step time label state] mark"),
    ("histogram", "[measure low high count]"),
    ("timeline", "[task job start end state] holds detail core"),
    ("cycles", "design [cycle elements tasks patterns] risky dynamic outcome time detail release_times"),
    ("patterns", "design [flow pattern elements]"),
    ("elements", "design [element kind risky_cycles] risky_flows"),
    ("matrix", "design element"),
    ("change", RISK_METRICS),
    ("differences", "test [step time signal expected actual]"),
    ("suite", "test"),
];

/// Whether `header`, in the form `,a,b,`, has the bracketed part of `columns`.
fn is_identified_by(header: &str, columns: &str) -> bool {
    columns.split(['[', ']']).nth(1).is_some_and(|part| header.contains(&format!(",{},", part.replace(' ', ","))))
}

/// Returns the kind whose main table has `header`, in the form `,a,b,`.
pub(crate) fn identify_kind(header: &str) -> Option<&'static str> {
    // A replay has a column for each output before its last one.
    let kinds = KINDS.iter().filter(|(name, ..)| *name != "replay" || header.ends_with(",matches,"));
    kinds.into_iter().find(|(_, columns, ..)| is_identified_by(header, columns)).map(|(name, ..)| *name)
}

/// Whether `header`, in the form `,a,b,`, identifies the side table `table_name`.
pub(crate) fn is_side_table(table_name: &str, header: &str) -> bool {
    SIDE_TABLES.iter().any(|(name, columns)| *name == table_name && is_identified_by(header, columns))
}

/// Whether the kind `kind_name` wrote a file with `suffix` that only its main table identifies.
pub(crate) fn has_side_file(kind_name: &str, suffix: &str) -> bool {
    let Some((_, _, side_tables, exports)) = KINDS.iter().find(|(name, ..)| *name == kind_name) else { return false };
    match suffix.strip_suffix(".csv") {
        // The witness of a proof has the columns of its model.
        Some(table_name) => {
            let has_fixed_columns =
                SIDE_TABLES.iter().any(|(name, columns)| *name == table_name && columns.contains('['));
            side_tables.split(' ').any(|name| name == table_name) && (kind_name == "prove" || !has_fixed_columns)
        }
        // An export may have the index of a sweep point or the name of a design before its extension.
        None => exports.split_whitespace().any(|extension| suffix.rsplit('.').next() == Some(extension)),
    }
}

fn contains_name(names: &str, name: &str) -> bool {
    names.split_whitespace().any(|listed| normalize_header(listed) == normalize_header(name))
}

/// Whether format 1 had `table`, of the kind `kind_name`, without the column `header_name`.
pub(crate) fn lacks_column(kind_name: &str, table: &TableSchema, header_name: &str) -> bool {
    // The model named its own columns then too, except that a suite had no columns for expected outputs.
    if table.has_model_columns && table.name != "suite" && table.find_column(header_name).is_none() {
        return false;
    }
    let columns = match table.name {
        "" => KINDS.iter().find(|(name, ..)| *name == kind_name).map(|(_, columns, ..)| columns),
        _ => SIDE_TABLES.iter().find(|(name, _)| *name == table.name).map(|(_, columns)| columns),
    };
    columns.is_some_and(|columns| !contains_name(columns, header_name))
}

/// Whether format 1 had the kind `kind_name` without the side table `table_name`.
pub(crate) fn lacks_side_table(kind_name: &str, table_name: &str) -> bool {
    KINDS.iter().any(|(name, _, side_tables, _)| *name == kind_name && !contains_name(side_tables, table_name))
}

/// Whether a cell of format 1 changed only because the result is now stronger: its proofs were over the reals, and a
/// proof in floating point confirms them.
pub(crate) fn is_superseded_cell(column: &str, old_text: &str, new_text: &str) -> bool {
    (column, old_text, new_text) == ("arithmetic", "reals", "floats")
}
