use crate::common::TestDirectory;
use crate::{REPLAY, assert_rejected, read_column, run_in_directory, run_model};

const LAMP: &str = "
module toggle
monitored variables  press : bool;
controlled variables  light : {Off, On};
definitions
  var light initially Off := case light [] Off -> ev [] @T(press) -> On ve [] On -> ev [] @T(press) -> Off ve esac
end module

module lamp
constants  LIMIT = 2;
monitored variables  button : bool;
controlled variables  is_on : bool;  uses : int in [0, LIMIT];
internal variables  shown : bool;
instances  T : toggle(press = button);
definitions
  var uses initially 0 := ev [] @T(is_on) when uses < LIMIT -> uses + 1 ve
  var is_on = shown
  var shown = T.light = On
end module";

#[test]
fn events_compare_previous_and_next_state() {
    let suite = "button,is_on,uses\n1,1,1\n1,1,1\n0,1,1\n1,0,1\n0,0,1\n1,1,2\n0,1,2\n1,0,2\n0,0,2\n1,1,2\n";
    let directory = TestDirectory::with_files(&[("m.sal", LAMP), ("suite.csv", suite)]);
    assert_eq!(run_in_directory(&directory, "m.sal", &format!("{REPLAY}[[analysis]]\nkind = 'sal'")).status, 0);
    let written = directory.read("out/sal.sal");
    assert!(written.contains("T.light :") && !written.contains("shown"), "the alias is left:\n{written}");
    directory.write("again.sal", written);
    assert_eq!(run_in_directory(&directory, "again.sal", REPLAY).status, 0);
}

#[test]
fn generic_analyses_enumerate_finite_inputs() {
    let keys =
        "[[analysis]]\nkind = 'delay'\nto = 'uses = 2'\n[[analysis]]\nkind = 'invariant'\nalways = 'is_on => uses > 0'";
    let (directory, run) = run_model("m.sal", LAMP, keys);
    assert_eq!(run.status, 0, "{}", run.stderr);
    assert_eq!([read_column(&directory, "delay", "min"), read_column(&directory, "delay", "max")], [["5"], ["inf"]]);
    assert_eq!(read_column(&directory, "invariant", "holds"), ["true"]);
}

#[test]
fn random_inputs_yield_geometric_distribution() {
    let keys = "[signals]\nbutton = { probability = 0.25 }\n[[analysis]]\nkind = 'reach'\nto = 'is_on'
        [[analysis]]\nkind = 'estimate'\nruns = 4000\nconfidence = 0.999\nmeasures.wait = { time_to = 'is_on' }";
    let (directory, run) = run_model("m.sal", LAMP, keys);
    assert_eq!(run.status, 0, "{}", run.stderr);
    let number = |analysis, header| read_column(&directory, analysis, header)[0].parse::<f64>().unwrap();
    assert!((number("reach", "max_mean") - 4.0).abs() < 1e-6);
    assert!((number("estimate", "low")..number("estimate", "high")).contains(&4.0));
}

#[test]
fn search_rejects_input_with_too_many_values() {
    let model = "module m monitored variables x : real; end module";
    let (_, run) = run_model("m.sal", model, "[[analysis]]\nkind = 'invariant'\nalways = 'x = 0'");
    assert!(run.status == 2 && run.stderr.contains("too many values"), "{}", run.stderr);
}

#[test]
fn invalid_sal_reports_error() {
    let module =
        |rest: &str| format!("module m controlled variables x, y : int in [0, 3]; definitions {rest} end module");
    assert_rejected("m.sal", &module("var x = y var y = x"), &["depends on its own value"]);
    assert_rejected("m.sal", &module("var x = 1"), &["no definition"]);
    assert_rejected("m.sal", &module("var x = 1 var y = z"), &["`z` is not declared"]);
    assert_rejected("m.sal", &module("var x = 1 var y := y + 1"), &["`y` has to be an integer from 0 to 3"]);
    assert_rejected("m.sal", "module m instances a : m(); end module", &["is cyclic"]);
}
