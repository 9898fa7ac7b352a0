//! The value of a conditional subsystem's Outport, or of a Merge, before its first write, if `InitialOutput` is `[]`.

use std::collections::HashSet;
use std::iter::successors;

use tickwright_core::diagnostic::{Error, Result};

use super::diagram::{Block, Port};
use super::lowering::Lowering;
use crate::expression_languages::value::{IntegerConversion, Value};
use crate::ir::expr::Expr;

impl Lowering<'_> {
    /// Simplified initialization is the default, and exists since version 7.2 (R2008b).
    fn uses_classic_initialization(&self) -> bool {
        let settings = &self.diagram.document.settings;
        match settings.get_property("UnderspecifiedInitializationDetection") {
            Some(mode) => mode == "Classic",
            None => settings.get_text("Version").parse::<f64>().is_ok_and(|version| version < 7.2),
        }
    }

    /// Returns the outputs whose initial value this block inherits. An Outport has at most one, inside its subsystem.
    fn find_initial_value_sources(&self) -> Result<Vec<Port>> {
        let (blocks, is_classic) = (&self.diagram.blocks, self.uses_classic_initialization());
        let is_inside = |source: &Block, outport: &Block| {
            successors(source.control, |control| blocks[*control].control).any(|it| Some(it) == outport.control)
        };
        let (mut pending, mut visited, mut sources) = (vec![self.block], HashSet::new(), Vec::new());
        while let Some(block) = pending.pop() {
            if block.kind == "Merge" && !is_classic {
                continue;
            }
            for port in block.inputs.iter().flatten().map(|port| self.diagram.find_origin(*port)) {
                let source = &blocks[port.block];
                if block.kind == "Outport" && !is_inside(source, block) || !visited.insert(port) {
                    continue;
                }
                match source.kind.as_str() {
                    "Outport" | "Merge" if source.evaluate_array("InitialOutput")?.is_empty() => pending.push(source),
                    "Outport" | "Merge" => sources.push(port),
                    // A MATLAB Function block is stored as a chart, but its outputs have no initial value.
                    "Chart" if source.chart().is_some_and(|it| it.get_text("type") != "EML_CHART") => {
                        sources.push(port);
                    }
                    "Constant" | "InitialCondition" if !is_classic => sources.push(port),
                    _ => {}
                }
            }
        }
        Ok(sources)
    }

    /// Returns the initial value of each element of the output `port`, which must have been lowered.
    fn compute_initial_elements(&self, port: Port) -> Result<Vec<f64>> {
        let source = &self.diagram.blocks[port.block];
        let leaves = self.get_signal(port).map(Value::leaf_arrays).unwrap_or_default();
        if let ("InitialCondition", Some(leaf)) = (source.kind.as_str(), leaves.first()) {
            let value = source.evaluate_array("Value")?;
            return value.convert_elements(leaf.data_type, IntegerConversion::MATLAB).expect_constants();
        }
        let get_initial = |item: &Expr| match item {
            Expr::Variable(var) => self.builder.program.get_variable(*var).initial,
            _ => item.as_constant().unwrap_or_default(),
        };
        Ok(leaves.iter().flat_map(|leaf| &leaf.items).map(get_initial).collect())
    }

    /// Sets the initial values of the variables of `storage`. This is deferred, as a source may be lowered later.
    pub(crate) fn inherit_initial_output(&mut self, storage: &Value) {
        let storage = storage.clone();
        self.defer_update(move |this| {
            let sources = this.find_initial_value_sources()?.into_iter();
            let mut candidates = sources.map(|port| this.compute_initial_elements(port)).collect::<Result<Vec<_>>>()?;
            candidates.dedup();
            if candidates.len() > 1 {
                return Err(Error::input("the blocks that drive a Merge have different initial outputs")
                    .help("set `InitialOutput` of the Merge"));
            }
            // Simulink defines inheritance only for `held`. With zero, inheriting and not inheriting agree.
            if this.find_disabling_port().is_some() && candidates.iter().flatten().any(|initial| *initial != 0.0) {
                return Err(Error::input(
                    "an Outport with `OutputWhenDisabled` = `reset` cannot inherit its initial output",
                )
                .help("set `InitialOutput` of the Outport"));
            }
            let leaves = storage.leaf_arrays();
            let items = leaves.iter().flat_map(|leaf| &leaf.items);
            for (item, initial) in items.zip(candidates.iter().flatten().cycle()) {
                if let Expr::Variable(var) = item {
                    this.builder.program.variables[var.index()].initial = *initial;
                }
            }
            Ok(())
        });
    }
}
