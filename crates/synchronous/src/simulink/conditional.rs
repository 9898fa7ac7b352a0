//! Subsystems that run only when they are enabled, triggered, chosen or called.

use tickwright_core::diagnostic::Result;

use super::diagram::Port;
use super::lowering::Lowering;
use crate::expression_languages::value::{Array, IntegerConversion, Type, Value};
use crate::ir::builder::Section;
use crate::ir::expr::{Expr, Op};
use crate::ir::{CodeLabel, Domain, Instruction, Role, Var};

/// Where and when the blocks behind a control port run.
#[derive(Clone)]
pub(crate) struct ExecutionContext {
    pub section: Section,
    pub is_enabled: Expr,
    /// Their states are reset in this step.
    pub resets: Expr,
    /// For what is called: its procedure, and a variable that holds the number of the event, counted from 1.
    pub call: Option<(CodeLabel, Var)>,
}

const UNCONDITIONAL: ExecutionContext =
    ExecutionContext { section: Section::MAIN, is_enabled: Expr::TRUE, resets: Expr::FALSE, call: None };

impl Lowering<'_> {
    pub(crate) fn declare_procedures(&mut self) {
        let mut callees: Vec<usize> = self.schedule.calls.values().flatten().map(|(callee, _)| *callee).collect();
        callees.sort_unstable();
        callees.dedup();
        for callee in callees {
            let (target, section) = self.builder.create_procedure();
            let call = Some((target, self.builder.declare_temporary()));
            self.execution_contexts.insert(callee, ExecutionContext { section, call, ..UNCONDITIONAL });
        }
    }

    /// The calls that one of this block's outputs makes.
    pub(crate) fn list_calls(&self, index: usize) -> Vec<Instruction> {
        let callees = self.schedule.calls.get(&Port { block: self.id, index }).into_iter().flatten();
        let call = |(callee, event): &(usize, usize)| {
            self.execution_contexts[callee]
                .call
                .map(|(target, var)| Instruction::Call(target, Some((var, *event as f64 + 1.0))))
        };
        callees.filter_map(call).collect()
    }

    fn get_execution_context(&self, control: Option<usize>) -> ExecutionContext {
        control.and_then(|control| self.execution_contexts.get(&control)).cloned().unwrap_or(UNCONDITIONAL)
    }

    /// An Outport that resets must execute while its subsystem is disabled, so it uses the enclosing context.
    pub(crate) fn current_execution_context(&self) -> ExecutionContext {
        match self.execution_contexts.get(&self.id).filter(|execution_context| execution_context.call.is_some()) {
            Some(context) => context.clone(),
            None => self.get_execution_context(
                self.find_disabling_port().map_or(self.block.control, |port| self.diagram.blocks[port].control),
            ),
        }
    }

    pub(super) fn find_disabling_port(&self) -> Option<usize> {
        let resets = self.block.kind == "Outport" && self.block.get_text("OutputWhenDisabled") == "reset";
        let port = self.diagram.systems[self.block.system].controls.first().copied();
        port.filter(|port| resets && self.diagram.blocks[*port].kind != "TriggerPort")
    }

    /// A variable that is false in each step until it is set.
    pub(crate) fn declare_step_flag(&mut self) -> Var {
        let flag = self.builder.declare_temporary();
        self.builder.with_section(Section::PROLOGUE, |builder| builder.emit_assign(flag, false));
        flag
    }

    /// Whether a signal rises and whether it falls. Neither holds twice on one way through zero, nor at first
    /// unless `InitialTriggerSignalState` gives the signal an earlier value.
    pub(crate) fn detect_edges(&mut self, signal: &Expr, kind: Type) -> (Expr, Expr) {
        // 0 at first, 1 negative, 2 zero after negative, 3 zero, 4 zero after positive, 5 positive.
        let initial = match self.block.get_text("InitialTriggerSignalState") {
            "negative" if kind.to_domain().low < 0.0 => 1.0,
            "negative" | "zero" => 3.0,
            "positive" => 5.0,
            _ => 0.0,
        };
        let name = format!("{}.edge", self.block.name);
        let memory = self.builder.declare_variable(&name, Domain::from_integer_range(0.0, 5.0), Role::Hidden, initial);
        let previous = Expr::from(memory);
        let (positive, negative) = (Expr::FALSE.less(signal), signal.less(0.0));
        let (rises, falls, next) = if kind.to_domain().low == 0.0 {
            (
                previous.equals(3.0).and(&positive),
                previous.equals(5.0).and(positive.not()),
                positive.if_then_else(5.0, 3.0),
            )
        } else {
            let zero = previous.equals(1.0).if_then_else(2.0, previous.equals(5.0).if_then_else(4.0, 3.0));
            (
                previous.equals(1.0).and(negative.not()).or(previous.in_range(3.0, 4.0).and(&positive)),
                previous.equals(5.0).and(positive.not()).or(previous.in_range(2.0, 3.0).and(&negative)),
                positive.if_then_else(5.0, negative.if_then_else(1.0, zero)),
            )
        };
        let edges = (self.builder.store_in_temporary(&rises), self.builder.store_in_temporary(&falls));
        self.builder.emit_assign(memory, next);
        edges
    }

    pub(crate) fn lower_control_port(&mut self) -> Result<Vec<Value>> {
        let (block, outer) = (self.block, self.get_execution_context(self.block.control));
        if block.system == 0 {
            // Steps in which the system does not run are left out, which is exact only if they change nothing.
            let outports = self.diagram.blocks.iter().filter(|it| it.system == 0 && it.kind == "Outport");
            for owner in outports.filter(|_| block.kind != "TriggerPort").chain([block]) {
                let keys = ["StatesWhenEnabling", "InitializeStates", "OutputWhenDisabled"];
                if let Some(key) = keys.into_iter().find(|key| owner.get_text(key) == "reset") {
                    return Err(owner
                        .make_unsupported_error(key)
                        .help("analyse the system that drives this one's control port"));
                }
            }
            if block.is_on("ShowOutputPort") {
                return Err(block.make_unsupported_error("ShowOutputPort"));
            }
            self.builder.add_note(format!("Each step is one activation of the top system by {}.", block.path));
            return Ok(vec![Array::from_scalar(Type::Double, 1.0).into()]);
        }
        if block.is_function_call() {
            self.execution_contexts
                .entry(self.id)
                .or_insert(ExecutionContext { is_enabled: Expr::FALSE, ..UNCONDITIONAL });
            return Ok(vec![Array::from_scalar(Type::Double, 2.0).into()]);
        }
        let (mut output, is_enabled) = (self.get_input_array(0)?, self.declare_step_flag());
        let mut tests: Vec<Expr> = output.items.iter().map(|item| Expr::FALSE.less(item)).collect();
        let mut resets = outer.resets;
        if block.kind == "TriggerPort" {
            for (item, test) in output.items.iter_mut().zip(&mut tests) {
                let (rises, falls) = self.detect_edges(item, output.data_type);
                *item = match block.get_text("TriggerType") {
                    "rising" => rises,
                    "falling" => falls.apply_unary(Op::Negate),
                    "either" => rises.minus(falls),
                    _ => return Err(block.make_unsupported_error("TriggerType")),
                };
                *test = item.to_boolean();
            }
            output.data_type = Type::Double;
        }
        self.builder.emit_assign(is_enabled, Expr::join_balanced(Op::Or, &tests));
        match block.get_text(if block.kind == "ActionPort" { "InitializeStates" } else { "StatesWhenEnabling" }) {
            _ if block.kind == "TriggerPort" && resets.as_constant().is_some() => {}
            // A triggered subsystem may not run in the step in which it is enabled, so its reset is deferred.
            _ if block.kind == "TriggerPort" => {
                let is_due = self.declare_flag("due", true);
                resets = self.builder.store_in_temporary(&is_due.into());
                self.builder.emit_assign(is_due, resets.and(Expr::from(is_enabled).not()));
            }
            "reset" => {
                let was_enabled = self.declare_flag("open", false);
                resets = self.builder.store_in_temporary(&Expr::from(was_enabled).not());
                self.builder.emit_assign(was_enabled, is_enabled);
            }
            _ => resets = Expr::FALSE,
        }
        self.execution_contexts.insert(
            self.id,
            ExecutionContext { section: outer.section, is_enabled: is_enabled.into(), resets, call: None },
        );
        Ok(vec![output.into()])
    }

    /// Returns the variables that hold the output of an Outport or a Merge, and the value to which a reset sets them.
    fn declare_output_storage(&mut self) -> Result<(Value, Array)> {
        let declared = self.block.evaluate_array("InitialOutput")?;
        let is_inherited = declared.is_empty();
        let initial = if is_inherited { Array::from_number(0.0) } else { declared };
        let storage = self.declare_state_like_input(&initial, Role::Hidden)?;
        if is_inherited {
            self.inherit_initial_output(&storage);
        }
        Ok((storage, initial))
    }

    /// The Outport of a conditional subsystem holds its value between executions.
    pub(crate) fn lower_held_output(&mut self) -> Result<Value> {
        let (held, initial) = self.declare_output_storage()?;
        let (execution_context, has_written) =
            (self.get_execution_context(self.block.control), self.declare_step_flag());
        self.has_written.insert(self.id, has_written.into());
        let storage = held.clone();
        let write = move |this: &mut Self| {
            let value = this.get_input(0)?;
            this.builder.emit_assign(has_written, true);
            storage.emit_assign(&mut this.builder, &value, IntegerConversion::MATLAB)
        };
        if execution_context.call.is_some() {
            self.defer_update(write);
            return Ok(held);
        }
        let mark = self.builder.current_position();
        write(self)?;
        if let Some(port) = self.find_disabling_port() {
            self.builder.guard_since(mark, &execution_context.is_enabled);
            let mark = self.builder.current_position();
            held.emit_assign(&mut self.builder, &initial.into(), IntegerConversion::MATLAB)?;
            let is_disabled = self.get_execution_context(Some(port)).is_enabled.not();
            self.builder.guard_since(mark, &is_disabled);
        }
        Ok(held)
    }

    pub(crate) fn lower_merge(&mut self) -> Result<Value> {
        let (merged, _) = self.declare_output_storage()?;
        let any = self.declare_step_flag();
        for (index, port) in self.block.inputs.iter().enumerate().filter_map(|(index, port)| Some((index, (*port)?))) {
            let has_written =
                self.has_written.get(&self.diagram.find_origin(port).block).cloned().unwrap_or(Expr::TRUE);
            let (value, mark) = (self.get_input(index)?, self.builder.current_position());
            merged.emit_assign(&mut self.builder, &value, IntegerConversion::MATLAB)?;
            self.builder.emit_assign(any, true);
            self.builder.guard_since(mark, &has_written);
        }
        self.has_written.insert(self.id, any.into());
        Ok(merged)
    }
}
