use crate::common::TestDirectory;
use crate::mdl_builder::{build_model, build_single_block_model, build_system};
use crate::{REPLAY, assert_rejected, assert_suite_passes, read_column, run_in_directory, run_model};

#[test]
fn stateless_blocks_match_their_equations() {
    let cases: &[(&str, &[&str], &str)] = &[
        ("Sum Inputs=|+-", &["double"; 2], "a,b,y 5,7,-2"),
        ("Sum Inputs=++", &["uint8"; 2], "a,b,y 200,100,44"),
        ("Sum Inputs=++ & SaturateOnIntegerOverflow=on", &["uint8"; 2], "a,b,y 200,100,255"),
        ("Product Inputs=*/", &["double"; 2], "a,b,y 1,4,0.25 1,0,inf"),
        ("Product Inputs=*/ & RndMeth=Zero", &["int8"; 2], "a,b,y -7,2,-3 -7,0,-128"),
        ("Product OutDataTypeStr=int32", &["int32"; 2], "a,b,y 2147483647,2147483647,1"),
        (
            "Gain Gain=[1 2; 3 4] & Multiplication=Matrix(K*u)",
            &["double & PortDimensions=2"],
            "a_1,a_2,y_1,y_2 1,10,21,43",
        ),
        (
            "Product Inputs=/ & Multiplication=Matrix(*)",
            &["double & PortDimensions=[2 2]"],
            "a_1_1,a_1_2,a_2_1,a_2_2,y_1_1,y_1_2,y_2_1,y_2_2 0,2,4,1,-0.125,0.25,0.5,0",
        ),
        ("DataTypeConversion OutDataTypeStr=int8 & RndMeth=Convergent", &["double"], "a,y 2.5,2 3.5,4 130,-126"),
        ("Logic Operator=XOR", &["boolean"; 3], "a,b,c,y 1,1,1,1 1,0,1,0 0,0,1,1"),
        ("Logic Operator=NOR", &["boolean"; 2], "a,b,y 0,0,1 0,1,0"),
        ("Switch Criteria=u2 > Threshold & Threshold=2", &["double"; 3], "a,b,c,y 1,2,3,3 1,2.5,3,1"),
        ("MultiPortSwitch", &["double"; 3], "a,b,c,y 1,7,8,7 2.9,7,8,8"),
        ("Saturate UpperLimit=3 & LowerLimit=-1", &["double"], "a,y 5,3 -5,-1 2,2"),
        ("Math Operator=mod", &["double"; 2], "a,b,y -7,3,2"),
        ("Math Operator=rem", &["double"; 2], "a,b,y -7,3,-1"),
        ("Fcn Expr=u(1)^2 / u[2]", &["double & PortDimensions=2"], "a_1,a_2,y 3,2,4.5"),
        ("Lookup InputValues=[0 1 3] & Table=[0 10 14]", &["double"], "a,y 0.5,5 2,12 4,16 -1,-10"),
        ("Lookup2D RowIndex=[0 1] & ColumnIndex=[0 2] & Table=[0 2; 10 12]", &["double"; 2], "a,b,y 0.5,1,6"),
        (
            "Selector IndexOptions=Index vector (dialog) & Indices=[3 1] & InputPortWidth=3",
            &["double"],
            "a_1,a_2,a_3,y_1,y_2 4,5,6,6,4",
        ),
        (
            "Reference SourceBlock=simulink/Logic/Compare To Constant & relop=< & const=2",
            &["double"],
            "a,y 1,true 2,false",
        ),
    ];
    cases
        .iter()
        .for_each(|(block, inputs, suite)| assert_suite_passes(&build_single_block_model(block, inputs), suite));
}

#[test]
fn stateful_blocks_match_their_difference_equations() {
    let cases = [
        ("UnitDelay InitialCondition=7", "1,7 2,1 3,2"),
        ("Delay DelayLength=2 & InitialCondition=[8 9]", "1,8 2,9 3,1 4,2"),
        ("DiscreteIntegrator gainval=2", "1,0 2,2 3,6"),
        (
            "DiscreteIntegrator IntegratorMethod=Integration Backward Euler & LimitOutput=on & UpperSaturationLimit=4",
            "1,1 2,3 3,4 -1,3",
        ),
        ("DiscreteIntegrator IntegratorMethod=Integration Trapezoidal", "2,1 4,4 0,6"),
        ("DiscreteTransferFcn Numerator=1 & Denominator=[1 -0.5]", "8,0 0,8 0,4 0,2"),
        ("DiscreteFilter Numerator=[1 1] & Denominator=[2 -1]", "8,4 0,6 0,3"),
        ("DiscreteStateSpace A=[0 1; 0 0] & B=[0; 1] & C=[1 0] & D=0", "5,0 6,0 7,5"),
        ("RateLimiter RisingSlewLimit=2 & FallingSlewLimit=-1 & SampleTimeMode=inherited", "5,2 5,4 0,3"),
        ("Relay OnSwitchValue=2 & OffSwitchValue=0", "1,0 2,1 1,1 0,0"),
        ("Reference SourceBlock=simulink/Logic/Detect Rise Positive", "1,1 2,0 0,0 3,1"),
        ("ZeroOrderHold SampleTime=[3 1]", "1,0 2,2 3,2 4,2 5,5"),
    ];
    cases.iter().for_each(|(block, rows)| {
        assert_suite_passes(&build_single_block_model(block, &["double"]), &format!("a,y {rows}"))
    });
}

#[test]
fn source_blocks_depend_on_simulation_time() {
    assert_suite_passes(&build_single_block_model("Step Time=2 & After=5", &[]), "y 0 0 5 5");
    assert_suite_passes(
        &build_single_block_model(
            "DiscretePulseGenerator PulseType=Time based & Period=4 & PulseWidth=50 & PhaseDelay=1",
            &[],
        ),
        "y 0 1 1 0 0 1",
    );
    assert_suite_passes(
        &build_single_block_model("FromWorkspace VariableName=[0 0; 2 4; 2 9; 3 9]", &[]),
        "y 0 2 9 9 9",
    );
}

const COUNTER: &str = "Constant one\nUnitDelay last\nSum add\none -> add -> y\nadd -> last -> add:2\n";

fn build_conditional_model(control: &str, port: &str, outport: &str) -> String {
    let body = build_system(&format!("{control}\nOutport y {outport}\n{COUNTER}"), &[]);
    build_model(&format!("Inport a\nSubSystem s\nOutport y\na -> s:{port}\ns -> y"), &[("s", body)])
}

#[test]
fn conditional_subsystems_hold_or_reset() {
    assert_suite_passes(
        &build_conditional_model("EnablePort e", "enable", "InitialOutput=9"),
        "a,y 0,9 1,1 1,2 0,2 1,3",
    );
    assert_suite_passes(
        &build_conditional_model(
            "EnablePort e StatesWhenEnabling=reset",
            "enable",
            "InitialOutput=9 & OutputWhenDisabled=reset",
        ),
        "a,y 1,1 1,2 0,9 1,1",
    );
    assert_suite_passes(
        &build_conditional_model("TriggerPort t TriggerType=rising", "trigger", ""),
        "a,y 1,0 0,0 1,1 1,1 -1,1 0,2 1,2",
    );
    assert_suite_passes(
        &build_conditional_model("TriggerPort t TriggerType=either", "trigger", ""),
        "a,y 0,0 1,1 0,2 0,2 1,3",
    );
    let called = build_system(&format!("TriggerPort t TriggerType=function-call\nOutport y\n{COUNTER}"), &[]);
    let caller =
        "Reference g SourceBlock=simulink/Ports/Function-Call Generator & sample_time=2 & numberOfIterations=3";
    assert_suite_passes(
        &build_model(&format!("{caller}\nSubSystem s\nOutport y\ng -> s:trigger\ns -> y"), &[("s", called)]),
        "y 3 3 6 6",
    );
}

#[test]
fn if_block_runs_one_action_and_merge_selects_its_output() {
    let action =
        |gain| build_system(&format!("ActionPort p\nInport u\nGain g Gain={gain}\nOutport y\nu -> g -> y"), &[]);
    let text =
        "Inport a\nIf if IfExpression=u1 > 5 & ElseIfExpressions=u1 > 0 & ShowElse=off\nSubSystem big\nSubSystem small
        Merge m\nOutport y\na -> if -> big:ifaction\nif:2 -> small:ifaction\na -> big -> m -> y\na -> small -> m:2";
    assert_suite_passes(&build_model(text, &[("big", action(10)), ("small", action(2))]), "a,y 6,60 1,2 -1,2 7,70");
}

#[test]
fn sample_rate_propagates_downstream() {
    let text = "Inport a\nZeroOrderHold hold SampleTime=2\nUnitDelay late\nOutport y\na -> hold -> late -> y";
    assert_suite_passes(&build_model(text, &[]), "a,y 1,0 2,0 3,1 4,1 5,3");
}

#[test]
fn infers_type_and_size_in_feedback_loop() {
    let text = "Inport a OutDataTypeStr=uint8 & PortDimensions=2\nSum add\nUnitDelay last\nOutport y\na -> add -> last -> add:2\nlast -> y";
    assert_suite_passes(&build_model(text, &[]), "a_1,a_2,y_1,y_2 200,1,0,0 100,1,200,1 0,0,44,2");
}

#[test]
fn size_inference_recovers_from_wrong_initial_assumption() {
    // While `last` is assumed to be a scalar, `turn` outputs a matrix, which `add` rejects.
    let text = "Inport a PortDimensions=2\nSum add\nUnitDelay last\nConstant swap Value=[0 1; 1 0]\nReshape flat
        Product turn Multiplication=Matrix(*)\nOutport y
        a -> add -> last -> turn:2\nswap -> turn -> flat -> add:2\nadd -> y";
    assert_suite_passes(&build_model(text, &[]), "a_1,a_2,y_1,y_2 1,2,1,2 0,0,2,1");
}

#[test]
fn goto_tags_and_data_stores_forward_signals() {
    let text =
        "Inport a\nGoto g GotoTag=T\nFrom f GotoTag=T\nDataStoreMemory m InitialValue=4\nDataStoreRead r Priority=1
        DataStoreWrite w Priority=2\nOutport y\na -> g\nf -> w\nr -> y";
    assert_suite_passes(&build_model(text, &[]), "a,y 1,4 2,1");
}

#[test]
fn data_store_accesses_require_explicit_order() {
    let text =
        "Inport a\nDataStoreMemory m InitialValue=4\nDataStoreRead r\nDataStoreWrite w\nOutport y\na -> w\nr -> y";
    let directory = TestDirectory::with_files(&[("m.mdl", &build_model(text, &[])), ("suite.csv", "a\n1\n2\n")]);
    let error_output = run_in_directory(&directory, "m.mdl", REPLAY).stderr;
    assert!(
        error_output.contains("`r` and `w` share the data store `A`") && error_output.contains(r#"order = ["r", "w"]"#)
    );
    for (order, expected) in [("['r', 'w']", ["4", "1"]), ("['w', 'r']", ["1", "2"])] {
        assert_eq!(
            run_in_directory(&directory, "m.mdl", &format!("order = {order}\n{REPLAY}compare = false")).status,
            0
        );
        assert_eq!(read_column(&directory, "replay", "y"), expected);
    }
    assert!(
        run_in_directory(&directory, "m.mdl", &format!("order = ['r', 'x']\n{REPLAY}")).stderr.contains("no block `x`")
    );
}

#[test]
fn line_between_atomic_subsystems_orders_their_blocks() {
    let text = "Inport a\nDataStoreMemory m\nSubSystem first TreatAsAtomicUnit=on\nSubSystem after TreatAsAtomicUnit=on
        Outport y\na -> first -> after -> y";
    let writes = build_system("Inport u\nOutport v\nDataStoreWrite w\nu -> v\nu -> w", &[]);
    let reads = build_system("Inport u\nOutport v\nDataStoreRead r\nr -> v", &[]);
    assert_suite_passes(&build_model(text, &[("first", writes), ("after", reads)]), "a,y 1,1 2,2");
}

#[test]
fn scenario_parameter_overrides_script_and_derived_values() {
    let directory = TestDirectory::with_files(&[
        ("m.mdl", &build_single_block_model("Gain Gain=p.k", &["double"])),
        ("suite.csv", "a\n1\n"),
    ]);
    directory.write("p.m", "clear all\nbase = 2; % a comment\np.k = base * sum([1 2]);\n");
    directory
        .write("s.toml", format!("model = ['m.mdl', 'p.m']\n[parameters]\nbase = [2, 5]\n{REPLAY}compare = false"));
    assert_eq!(directory.run(&["run", "s.toml", "--out", "out"]).status, 0);
    assert_eq!(read_column(&directory, "replay", "y"), ["6", "15"]);
    assert!(directory.run(&["run", "s.toml", "--set", "bsae=1"]).stderr.contains("did you mean `base`"));
    assert!(run_in_directory(&directory, "m.mdl", REPLAY).stderr.contains("`p.k` is not defined"));
}

#[test]
fn unsupported_block_error_includes_path() {
    let inside = |block: &str| build_model("SubSystem outer", &[("outer", build_system(block, &[]))]);
    assert_rejected("m.mdl", &inside("S-Function custom"), &["m/outer/custom", "S-Function is not supported"]);
    assert_rejected("m.mdl", &inside("Integrator x"), &["m/outer/x", "continuous-time"]);
    assert_rejected("m.mdl", &inside("Reference x SourceBlock=lib/Thing"), &["m/outer/x", "`lib/Thing`"]);
    assert_rejected("m.mdl", &inside("Constant x OutDataTypeStr=fixdt(1,16,4)"), &["m/outer/x", "fixdt(1,16,4)"]);
    assert_rejected("m.mdl", &inside("Gain x\nx -> x"), &["m/outer/x", "algebraic loop"]);
    assert_rejected("m.mdl", &inside("UnitDelay x SampleTime=1.5"), &["m/outer/x", "not a multiple"]);
}

#[test]
fn trace_holds_unspecified_input_at_zero_and_reports_it() {
    let (directory, run) = run_model("m.mdl", &build_single_block_model("Bias Bias=2", &["double"]), "");
    assert!(run.stdout.contains("held at zero"), "{}", run.stdout);
    assert_eq!(read_column(&directory, "trace", "state")[100], "a=0 y=2");
    assert_eq!(read_column(&directory, "trace", "time")[..3], ["0", "0", "1"]);
}
