//! Renders an assessment as tables and a DOT graph, and merges those of several designs.

use indexmap::IndexMap;
use itertools::Itertools;
use tickwright_core::dot::quote_dot_string;
use tickwright_core::table::{AnalysisOutput, Cell, Table};

use super::Role;
use super::assessment::{Assessment, SPLIT};

/// The matrix has a column for this many cycles, and as many flows.
const MAX_COLUMNS: usize = 200;

impl Assessment<'_> {
    pub fn to_output(&self) -> AnalysisOutput {
        let tables = [
            ("cycles", self.build_cycle_table()),
            ("patterns", self.build_pattern_table()),
            ("elements", self.build_element_table()),
            ("matrix", self.build_matrix()),
        ];
        let is_truncated = self.risky_cycle_count().max(self.risky_flows().count()) > MAX_COLUMNS;
        let note = is_truncated.then(|| format!("The matrix shows the first {MAX_COLUMNS} risky cycles and flows."));
        AnalysisOutput {
            table: self.build_metrics_table(),
            extra_tables: tables.map(|(name, table)| (name.to_owned(), table)).into(),
            files: vec![("dot".into(), self.to_dot())],
            notes: note.into_iter().collect(),
            ..AnalysisOutput::default()
        }
    }

    fn risky_cycle_count(&self) -> usize {
        self.cycles.partition_point(|cycle| cycle.is_risky())
    }

    fn risky_elements(&self) -> impl Iterator<Item = usize> {
        self.risky_cycles.iter().positions(|cycles| !cycles.is_empty())
    }

    fn risky_flows(&self) -> impl Iterator<Item = usize> {
        self.behaviours.iter().map(|behaviour| behaviour.flow).dedup()
    }

    /// For each element, the flows in whose patterns it is.
    fn group_flows_by_element(&self) -> Vec<Vec<usize>> {
        let mut flows = vec![Vec::new(); self.risky_cycles.len()];
        for behaviour in &self.behaviours {
            behaviour.elements.iter().for_each(|element| flows[*element].push(behaviour.flow));
        }
        flows.iter_mut().for_each(Vec::dedup);
        flows
    }

    fn format_names(&self, elements: &[usize]) -> Cell {
        elements.iter().map(|element| &self.architecture.elements[*element].name).join("; ").into()
    }

    /// The paper's Table VII.
    fn build_metrics_table(&self) -> Table {
        let (elements, risky) = (self.risky_cycles.len(), self.risky_elements().count());
        let arcs = self.architecture.uses.len() + self.architecture.protects.len();
        let splits = self.behaviours.iter().filter(|behaviour| behaviour.pattern == SPLIT).count();
        let metrics: [(&str, Cell); 11] = [
            ("elements", elements.into()),
            ("arcs", arcs.into()),
            ("cycles", self.cycles.len().into()),
            ("structural_risk", self.risky_cycle_count().into()),
            ("dynamic_risk", self.cycles.iter().filter(|cycle| cycle.is_dynamic).count().into()),
            ("risky_elements", risky.into()),
            ("relational_complexity", (arcs as f64 / elements as f64).into()),
            ("risky_ratio", (risky as f64 / elements as f64).into()),
            // The paper counts one for each risky cycle, even if it fits several.
            ("static_patterns", self.risky_cycle_count().into()),
            ("dynamic_patterns", (self.behaviours.len() - splits).into()),
            ("splits", splits.into()),
        ];
        let (columns, row) = metrics.into_iter().map(|(name, cell)| (name.to_owned(), cell)).unzip();
        Table { columns, rows: vec![row] }
    }

    fn build_cycle_table(&self) -> Table {
        let mut table = Table::new(["cycle", "elements", "tasks", "patterns", "risky", "dynamic"]);
        for (index, cycle) in self.cycles.iter().enumerate() {
            let (names, patterns) = (self.format_names(&cycle.elements), cycle.patterns.join("; ").into());
            table.push(vec![
                (index + 1).into(),
                names,
                cycle.tasks.into(),
                patterns,
                cycle.is_risky().into(),
                cycle.is_dynamic.into(),
            ]);
        }
        table
    }

    fn build_pattern_table(&self) -> Table {
        let mut table = Table::new(["flow", "pattern", "elements"]);
        for behaviour in &self.behaviours {
            let flow = self.architecture.flows[behaviour.flow].name.as_str();
            table.push(vec![flow.into(), behaviour.pattern.into(), self.format_names(&behaviour.elements)]);
        }
        table
    }

    /// The element in most risky cycles first.
    fn build_element_table(&self) -> Table {
        let (mut table, flows) =
            (Table::new(["element", "kind", "risky_cycles", "risky_flows"]), self.group_flows_by_element());
        for element in
            self.risky_elements().sorted_by_key(|element| std::cmp::Reverse(self.risky_cycles[*element].len()))
        {
            let role = self.architecture.elements[element].role.to_string();
            table.push(vec![
                self.format_names(&[element]),
                role.into(),
                self.risky_cycles[element].len().into(),
                flows[element].len().into(),
            ]);
        }
        table
    }

    fn build_matrix(&self) -> Table {
        let cycles = 0..self.risky_cycle_count().min(MAX_COLUMNS);
        let (listed_flows, flows) = (self.risky_flows().take(MAX_COLUMNS).collect_vec(), self.group_flows_by_element());
        let headers = cycles.clone().map(|cycle| format!("cycle {}", cycle + 1));
        let headers =
            headers.chain(listed_flows.iter().map(|flow| format!("flow {}", self.architecture.flows[*flow].name)));
        let mut table = Table::new(std::iter::once("element".to_owned()).chain(headers));
        let mark = |sorted: &[usize], item: usize| Cell::from(sorted.binary_search(&item).ok().map(|_| "X"));
        let is_marked = |element: &usize| {
            cycles.contains(&self.risky_cycles[*element][0])
                || flows[*element].first().is_some_and(|flow| listed_flows.contains(flow))
        };
        for element in self.risky_elements().filter(is_marked) {
            let marks = cycles.clone().map(|cycle| mark(&self.risky_cycles[element], cycle));
            let marks = marks.chain(listed_flows.iter().map(|flow| mark(&flows[element], *flow)));
            table.push(std::iter::once(self.format_names(&[element])).chain(marks).collect());
        }
        table
    }

    fn to_dot(&self) -> String {
        let colour = |is_risky: bool| if is_risky { "red" } else { "black" };
        let nodes =
            self.architecture.elements.iter().zip(&self.risky_cycles).enumerate().map(|(number, (element, cycles))| {
                let (shape, label) =
                    (if element.role == Role::Task { "box" } else { "ellipse" }, quote_dot_string(&element.name));
                format!("  e{number} [label={label}, shape={shape}, color={}];\n", colour(!cycles.is_empty()))
            });
        let arcs = self.architecture.uses.iter().map(|arc| (arc, "solid"));
        let arcs =
            arcs.chain(self.architecture.protects.iter().map(|arc| (arc, "dashed"))).map(|(&(from, to), style)| {
                let (ends, other) = (&self.risky_cycles[from], &self.risky_cycles[to]);
                let (smaller, larger) = if ends.len() < other.len() { (ends, other) } else { (other, ends) };
                let is_risky = smaller.iter().any(|cycle| larger.binary_search(cycle).is_ok());
                format!("  e{from} -> e{to} [style={style}, color={}];\n", colour(is_risky))
            });
        format!("digraph {{\n{}}}\n", nodes.chain(arcs).collect::<String>())
    }
}

/// Every table gets a column `design`, and `change` holds each metric's relative change from the first design.
pub(crate) fn merge_designs(designs: Vec<(&str, AnalysisOutput)>) -> AnalysisOutput {
    let named = |name: &str, mut table: Table| {
        table.columns.insert(0, "design".into());
        table.rows.iter_mut().for_each(|row| row.insert(0, name.into()));
        table
    };
    let (mut joined, mut tables) = (AnalysisOutput::default(), IndexMap::<String, Table>::new());
    let (baseline, mut change) = (designs[0].1.table.rows[0].clone(), Table::default());
    for (index, (name, findings)) in designs.into_iter().enumerate() {
        let ratio = |(new, old): (&Cell, &Cell)| Some(new.to_f64()? / old.to_f64().filter(|old| *old != 0.0)? - 1.0);
        let ratios = findings.table.rows[0].iter().zip(&baseline).map(|pair| ratio(pair).into()).collect();
        if index > 0 {
            change.append(named(name, Table { columns: findings.table.columns.clone(), rows: vec![ratios] }));
        }
        joined.table.append(named(name, findings.table));
        findings
            .extra_tables
            .into_iter()
            .for_each(|(part, table)| tables.entry(part).or_default().append(named(name, table)));
        joined.files.extend(findings.files.into_iter().map(|(extension, text)| (format!("{name}.{extension}"), text)));
        joined.notes.extend(findings.notes.into_iter().map(|note| format!("{name}: {note}")));
    }
    joined.extra_tables = tables.into_iter().chain([("change".to_owned(), change)]).collect();
    joined
}
