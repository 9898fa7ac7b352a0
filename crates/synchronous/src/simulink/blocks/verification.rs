//! The blocks that state properties: Simulink's assertions, Design Verifier's objectives and CoCoSim's contracts.

use tickwright_core::diagnostic::Result;

use super::super::lowering::Lowering;
use super::super::mask::Mask;
use crate::expression_languages::value::{Array, Type, Value};
use crate::ir::PropertyKind;
use crate::ir::expr::{Expr, Op};

pub(crate) fn lower_verification_block(lowering: &mut Lowering) -> Result<Option<Vec<Value>>> {
    let block = lowering.block;
    let kind = match block.kind.as_str() {
        "Assertion" | "ProofObjective" => PropertyKind::Guarantee,
        "Assumption" => PropertyKind::Assumption,
        "TestObjective" | "TestCondition" => return Ok(Some(vec![lowering.get_input(0)?])),
        "ContractValidator" => return lower_contract(lowering).map(Some),
        _ => return Ok(None),
    };
    let input = lowering.get_input_array(0)?;
    let mut tests = input.items.clone();
    if block.kind != "Assertion" {
        let allowed = block
            .evaluate_parameter("intervals")?
            .into_items()
            .into_iter()
            .map(|it| it.into_array()?.expect_constants());
        let allowed = allowed.collect::<Result<Vec<_>>>()?;
        if allowed.iter().any(|bounds| !(1..=2).contains(&bounds.len())) {
            return Err(block.make_unsupported_error("intervals"));
        }
        for test in &mut tests {
            *test = Expr::join_balanced(
                Op::Or,
                &allowed.iter().map(|it| test.in_range(it[0], it[it.len() - 1])).collect::<Vec<_>>(),
            );
        }
    }
    if block.is_on("Enabled") || block.is_on("enabled") {
        let applies = if block.is_on("initial") { lowering.is_first_run() } else { Expr::TRUE };
        lowering.builder.add_property(kind, &block.name, &applies.not().or(Expr::join_balanced(Op::And, &tests)));
    }
    Ok(Some(vec![input.into()]))
}

/// The output of a subsystem that is masked as an observer is a property.
pub(crate) fn add_observer_property(lowering: &mut Lowering, value: &Value) -> Result<()> {
    let system = &lowering.diagram.systems[lowering.block.system];
    let kind = match system.mask.get_parameter_text("AnnotationType") {
        Some("ensures" | "assert") => PropertyKind::Guarantee,
        Some("requires") => PropertyKind::Assumption,
        _ => return Ok(()),
    };
    let test = Expr::join_balanced(Op::And, &value.clone().into_array()?.items);
    lowering.builder.add_property(kind, system.name.trim_end_matches('.'), &test);
    Ok(())
}

/// A contract's guarantees and modes must hold for as long as its assumptions have held.
fn lower_contract(lowering: &mut Lowering) -> Result<Vec<Value>> {
    let block = lowering.block;
    let assumptions = Mask::from_block(block.node)
        .get_parameter_text("assumePorts")
        .and_then(|count| count.parse().ok())
        .unwrap_or(0);
    let tests: Vec<Expr> =
        lowering.get_input_arrays()?.iter().map(|input| Expr::join_balanced(Op::And, &input.items)).collect();
    let mut is_assumed = Expr::TRUE;
    if assumptions > 0 {
        let flag = lowering.declare_flag("assumed", true);
        lowering.builder.emit_assign(
            flag,
            Expr::from(flag).and(Expr::join_balanced(Op::And, &tests[..assumptions.min(tests.len())])),
        );
        is_assumed = flag.into();
    }
    for (port, test) in
        block.inputs.iter().zip(&tests).skip(assumptions).filter_map(|(port, test)| Some(((*port)?, test)))
    {
        let source = &lowering.diagram.blocks[port.block];
        let name =
            if source.system == block.system { &source.name } else { &lowering.diagram.systems[source.system].name };
        lowering.builder.add_property(PropertyKind::Guarantee, name.trim_end_matches('.'), &is_assumed.not().or(test));
    }
    Ok(vec![Array::from_scalar(Type::Boolean, is_assumed.not().or(Expr::join_balanced(Op::And, &tests))).into()])
}
