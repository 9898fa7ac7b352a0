//! Factory defaults, and parameters that are modelled or rejected by name.

use crate::common::TestDirectory;
use crate::mdl_builder::{build_chart_model, build_model, build_single_block_model, build_system};
use crate::{REPLAY, assert_rejected, assert_suite_passes, run_in_directory};

/// A model with a step of 0.5 and no table of defaults, as releases since R2022a save it.
fn build_bare_model(blocks: &str) -> String {
    format!("Model {{\nSolver FixedStepDiscrete\nFixedStep \"0.5\"\n{}}}\n", build_system(blocks, &[]))
}

#[test]
fn omitted_sample_times_are_the_factory_defaults() {
    let blocks = "Constant one\nSum add\nUnitDelay last\nDiscreteIntegrator sum\nOutport count\nOutport area
        one -> add -> last -> add:2\nlast -> count\none -> sum -> area";
    assert_suite_passes(&build_bare_model(blocks), "count,area 0,0 0,0 1,1 1,1 2,2");
}

#[test]
fn omitted_parameters_are_the_factory_defaults() {
    let cases = [
        ("double", "DataTypeConversion b OutDataTypeStr=int8", "a,y -2.7,-2 300,127"),
        ("int8", "Math b Operator=square", "a,y 3,9 100,127"),
        ("int8", "Abs b", "a,y -128,127"),
        ("int8", "Bias b Bias=100", "a,y 100,127 -128,-28"),
        ("int8", "Gain b Gain=2", "a,y 100,200"),
        ("int8", "Gain b Gain=2 & OutDataTypeStr=int8", "a,y 100,-56"),
        ("uint8 & PortDimensions=2", "Sum b Inputs=+", "a_1,a_2,y 200,100,44"),
        ("double & PortDimensions=4", "Demux b", "a_1,a_2,a_3,a_4,y 5,6,7,8,5"),
        ("double & PortDimensions=3", "Selector b", "a_1,a_2,a_3,y 5,6,7,5"),
        ("double", "DiscreteIntegrator b IntegratorMethod=Backward Euler & SampleTime=-1", "a,y 2,0 2,1"),
    ];
    for (input, block, suite) in cases {
        assert_suite_passes(
            &build_bare_model(&format!("Inport a OutDataTypeStr={input}\n{block}\nOutport y\na -> b -> y")),
            suite,
        );
    }
}

#[test]
fn rounding_signed_powers_and_table_ports_are_modelled() {
    assert_suite_passes(
        &build_single_block_model("DataTypeConversion OutDataTypeStr=int16 & RndMeth=Simplest", &["double"]),
        "a,y 2.7,2 -2.7,-2",
    );
    assert_suite_passes(
        &build_single_block_model("Math Operator=pow & SignedPower=on", &["double"; 2]),
        "a,b,y -4,0.5,-2 4,0.5,2 -3,2,9",
    );
    let table = "Lookup_n-D NumberOfTableDimensions=1 & BreakpointsForDimension1=[0 2] & TableSource=Input port";
    assert_suite_passes(&build_single_block_model(table, &["double"; 2]), "a,b_1,b_2,y 1,10,20,15 2,0,4,4");
}

#[test]
fn a_constant_propagates_its_sample_time() {
    let blocks = "Constant one SampleTime=2\nSum add\nUnitDelay last\nOutport y\none -> add -> last -> add:2\nadd -> y";
    assert_suite_passes(&build_model(blocks, &[]), "y 1 1 2 2 3");
}

#[test]
fn the_initial_trigger_state_decides_the_first_edge() {
    for (state, suite) in [("zero", "a,y 1,1"), ("positive", "a,y 1,0"), ("negative", "a,y 0,1")] {
        let body = build_system(
            &format!("TriggerPort t InitialTriggerSignalState={state}\nConstant c\nOutport y InitialOutput=0\nc -> y"),
            &[],
        );
        assert_suite_passes(
            &build_model("Inport a\nSubSystem s\nOutport y\na -> s:trigger\ns -> y", &[("s", body)]),
            suite,
        );
    }
}

#[test]
fn a_matlab_function_block_saturates_by_default() {
    let function = "matlab f function y = f(u) | y = int8(u) + int8(100);";
    assert_suite_passes(&build_chart_model("type EML_CHART", function), "u,y 100,127");
    assert_suite_passes(&build_chart_model("type EML_CHART\nsaturateOnIntegerOverflow 0", function), "u,y 100,-56");
}

#[test]
fn unmodelled_parameters_are_rejected_by_name() {
    let cases = [
        ("Gain NewOption=on", "NewOption"),
        ("DataTypeConversion ConvertRealWorld=Stored Integer (SI)", "ConvertRealWorld"),
        ("Trigonometry ApproximationMethod=CORDIC", "ApproximationMethod"),
        ("Selector IndexOptions=Starting and ending indices (port)", "IndexOptions"),
        ("Lookup_n-D BreakpointsForDimension2Source=Input port", "BreakpointsForDimension2Source"),
        ("Gain InitFcn=k = 2;", "InitFcn"),
    ];
    for (block, key) in cases {
        assert_rejected("m.mdl", &build_single_block_model(block, &["double"]), &["m/it", key, "not supported"]);
    }
    assert_rejected("m.mdl", &build_chart_model("newSemantics 1", "state A"), &["m/C", "newSemantics"]);
    for (key, value) in [("StartTime", "5"), ("LoadInitialState", "on")] {
        assert_rejected(
            "m.mdl",
            &build_single_block_model("Abs", &["double"]).replacen('\n', &format!("\n{key} {value}\n"), 1),
            &[key],
        );
    }
    assert_suite_passes(&build_single_block_model("Gain FontSize=12 & BackgroundColor=red", &["double"]), "a,y 2,2");
}

#[test]
fn port_names_that_clash_once_normalised_are_rejected() {
    let directory = TestDirectory::with_files(&[("m.mdl", &build_model("Inport a-b\nOutport a_b\na-b -> a_b", &[]))]);
    let run = run_in_directory(&directory, "m.mdl", REPLAY);
    assert!(run.status == 2 && run.stderr.contains("both named `a_b`"), "{}", run.stderr);
}

/// Code that Simulink Coder generated for 32-bit processors keeps `uint16` in a sum, and makes `int16` of two `int8`
/// factors. MathWorks' support states that a gain gets the word length and sign of its input, with the best precision.
#[test]
fn the_internal_rule_is_modelled_where_its_choice_is_known() {
    let cases = [
        ("Sum Inputs=+-", &["uint16"; 2][..], "a,b,y 1,2,65535"),
        ("Sum OutDataTypeStr=Inherit: Same as accumulator", &["uint8"; 2], "a,b,y 200,100,300"),
        ("Product", &["int8"; 2], "a,b,y -128,100,-12800"),
        // 1.1 is 141/128 in 8 unsigned bits, and 70/64 in 8 signed bits.
        ("Gain Gain=1.1", &["uint8"], "a,y 128,141"),
        ("Gain Gain=1.1", &["int8"], "a,y 64,70"),
        ("Sum", &["int8", "int16"], "a,b,y 100,1000,1100"),
    ];
    for (block, inputs, suite) in cases {
        assert_suite_passes(&build_single_block_model(block, inputs), suite);
    }
}

#[test]
fn a_value_that_depends_on_an_unknown_choice_of_the_internal_rule_is_an_error() {
    let on_fpga = |model: String| model.replacen("Model {", "Model {\nProdHWDeviceType \"ASIC/FPGA->ASIC/FPGA\"", 1);
    let inherited = "Inport a OutDataTypeStr=int8\nInport b OutDataTypeStr=int16\nSum s\nBias it Bias=32767\nOutport y
        a -> s -> it -> y\nb -> s:2";
    let cases = [
        (build_single_block_model("Sum", &["int8", "int16"]), "1,32767"),
        (build_single_block_model("Product", &["int32"; 2]), "65536,65536"),
        (on_fpga(build_single_block_model("Sum", &["uint8"; 2])), "200,100"),
        (build_model(inherited, &[]), "1,1"),
    ];
    for (model, inputs) in cases {
        let directory = TestDirectory::with_files(&[("m.mdl", &model), ("suite.csv", &format!("a,b,y\n{inputs},0\n"))]);
        let run = run_in_directory(&directory, "m.mdl", REPLAY);
        assert!(
            run.status == 2 && run.stderr.contains("m/it is not") && run.stderr.contains("target hardware"),
            "{}",
            run.stderr
        );
    }
    let scaled = "Inport a OutDataTypeStr=uint8\nGain g Gain=0.3\nSum s\nOutport y\na -> g -> s -> y\na -> s:2";
    assert_rejected("m.mdl", &build_model(scaled, &[]), &["fixed-point type", "m/g"]);
    assert_rejected("m.mdl", &build_single_block_model("Gain Gain=0.3", &["int32"]), &["may drop bits"]);
}

/// With `BooleanDataType` off, a comparison is a double. The sum of the two below is then -1, and not the `uint8` 255.
#[test]
fn logic_signals_are_doubles_unless_they_are_implemented_as_booleans() {
    let blocks =
        "Inport a\nInport b\nRelationalOperator less Operator=<\nLogic not Operator=NOT\nSum s Inputs=+-\nOutport y
        a -> less -> s -> y\nb -> less:2\nless -> not -> s:2";
    for (setting, suite) in [("off", "a,b,y 2,1,-1"), ("on", "a,b,y 2,1,255")] {
        let section = format!("Model {{\nSimulink.OptimizationCC {{\nBooleanDataType {setting}\n}}");
        assert_suite_passes(&build_model(blocks, &[]).replacen("Model {", &section, 1), suite);
    }
}

/// The rules are those of MathWorks' pages "Conditional Subsystem Initial Output Values" and "Merge".
#[test]
fn unspecified_initial_output_is_inherited() {
    let set_mode = |model: &str, mode: &str| {
        let section = format!("Model {{\nSimulink.DebuggingCC {{\nUnderspecifiedInitializationDetection {mode}\n}}");
        model.replacen("Model {", &section, 1)
    };
    let top = "Inport a\nSubSystem s\nOutport y\na -> s:enable\ns -> y";
    for (source, simplified, classic) in [
        ("Constant c Value=7", 7, 0),
        ("Constant k Value=7\nInitialCondition c Value=7\nk -> c", 7, 0),
        ("Constant k Value=7\nGain c\nk -> c", 0, 0),
    ] {
        let body = build_system(&format!("EnablePort e\nOutport y\n{source}\nc -> y"), &[]);
        let model = build_model(top, &[("s", body)]);
        assert_suite_passes(&model, &format!("a,y 0,{simplified} 1,7 0,7"));
        assert_suite_passes(&set_mode(&model, "Simplified"), &format!("a,y 0,{simplified} 1,7"));
        assert_suite_passes(&set_mode(&model, "Classic"), &format!("a,y 0,{classic} 1,7"));
    }

    let build_enabled =
        |initial| build_system(&format!("EnablePort e\nConstant c\nOutport y InitialOutput={initial}\nc -> y"), &[]);
    let nested = "EnablePort e\nConstant on\nSubSystem inner\nOutport y\non -> inner:enable\ninner -> y";
    let model = build_model(top, &[("s", build_system(nested, &[("inner", build_enabled("9"))]))]);
    assert_suite_passes(&set_mode(&model, "Classic"), "a,y 0,9 1,1");

    let merge = "Inport a\nSubSystem s\nSubSystem t\nMerge m\nOutport y\na -> s:enable\na -> t:enable
        s -> m -> y\nt -> m:2";
    let build_merge = |initial| build_model(merge, &[("s", build_enabled("9")), ("t", build_enabled(initial))]);
    assert_suite_passes(&set_mode(&build_merge("[]"), "Classic"), "a,y 0,9 1,1");
    assert_suite_passes(&set_mode(&build_merge("[]"), "Simplified"), "a,y 0,0 1,1");
    assert_rejected("m.mdl", &set_mode(&build_merge("8"), "Classic"), &["different initial outputs", "m/m"]);
}

#[test]
fn an_outport_that_resets_does_not_inherit_its_initial_output() {
    let build_resetting = |source: &str| {
        let body = build_system(&format!("EnablePort e\nOutport y OutputWhenDisabled=reset\n{source}\nc -> y"), &[]);
        build_model("Inport a\nSubSystem s\nOutport y\na -> s:enable\ns -> y", &[("s", body)])
    };
    assert_rejected("m.mdl", &build_resetting("Constant c Value=7"), &["cannot inherit its initial output", "m/s/y"]);
    assert_suite_passes(&build_resetting("Constant k Value=7\nGain c\nk -> c"), "a,y 0,0 1,7 0,0");
}

#[test]
fn a_data_type_duplicate_block_propagates_a_type_back() {
    let blocks =
        "Inport a OutDataTypeStr=int8\nInport b OutDataTypeStr=double\nDataTypeConversion c\nDataTypeDuplicate same
        Outport y\nb -> c -> y\na -> same\nc -> same:2";
    assert_suite_passes(&build_model(blocks, &[]), "a,b,y 0,2.7,2");
}

/// The first model is the example of MathWorks' page "Backpropagation in Sample Times", with an output at the Gain.
#[test]
fn sample_times_propagate_backwards() {
    let sine = "Sin s Frequency=pi/2 & Phase=pi/2\nGain g Gain=2\nDiscreteIntegrator i SampleTime=2\nOutport y\ns -> g -> i\ng -> y";
    assert_suite_passes(&build_model(sine, &[]), "y 2 2 -2 -2 2");
    let counter = "Constant one\nSum add\nUnitDelay last\nZeroOrderHold hold SampleTime=2\nOutport y
        one -> add -> last -> add:2\nadd -> hold -> y";
    assert_suite_passes(&build_model(counter, &[]), "y 1 1 2 2 3");
    let ambiguous = format!("{counter}\nZeroOrderHold other SampleTime=3\nadd -> other");
    assert_rejected("m.mdl", &build_model(&ambiguous, &[]), &["differing ones", "m/last"]);
}
