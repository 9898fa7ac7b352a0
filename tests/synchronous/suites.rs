use crate::common::{CommandOutput, TestDirectory, resolve_project_path};
use crate::mdl_builder::build_single_block_model;
use crate::{REPLAY, read_column, run_in_directory};

fn run_replay(suite: &str) -> (TestDirectory, CommandOutput) {
    let directory = TestDirectory::with_files(&[
        ("m.mdl", &build_single_block_model("DiscreteIntegrator", &["double"])),
        ("suite.csv", suite),
    ]);
    let run = run_in_directory(&directory, "m.mdl", REPLAY);
    (directory, run)
}

#[test]
fn reports_each_mismatch() {
    let (directory, run) = run_replay("test,a,y\none,1,0\none,1,5\none,1,\ntwo,1,0\ntwo,1,1.001\n");
    assert_eq!(run.status, 1);
    assert_eq!(read_column(&directory, "replay", "matches"), ["true", "false", "true", "true", "false"]);
    assert_eq!(
        directory.read("out/replay.differences.csv"),
        "test,step,time,signal,expected,actual\none,2,1,y,5,1\ntwo,2,1,y,1.001,1\n"
    );
}

#[test]
fn csv_dialects_parse_identically() {
    let variants = [
        "a,y\n1.5,0\n2,1.5\n",
        "\u{feff}A;Y\r\n1,5;0\r\n;\r\n2;1,5\r\n",
        "My tests\n\n a \t y \n1.5\t0\n2\t1.5",
        "```csv\na,y\nkm/h,-\n1.5,0\n2,1.5\n```\n",
        "test,a,y\r\r\n\x1b[1mCaf\u{e9}\x1b[0m,1.5,0\rcafe\u{301}.,2,1.5\r",
        "y,a,\n0,1.5,\n1.5,2,\n",
        "test,a,y,comment\nOne,1.5,0,Ann\none,2,1.5,Bo\n",
    ];
    for suite in variants {
        let (directory, run) = run_replay(suite);
        assert_eq!(run.status, 0, "{suite}: {}", run.stderr);
        assert_eq!(read_column(&directory, "replay", "y"), ["0", "1.5"]);
    }
}

#[test]
fn inputs_are_held_over_a_gap_in_the_times() {
    let (directory, _) = run_replay("time,a,y\n0,2,0\n3,0,\n0,1,\n");
    assert_eq!(read_column(&directory, "replay", "y"), ["0", "6", "0"]);
}

#[test]
fn rejects_invalid_or_ambiguous_suite() {
    let cases = [
        ("a,yy\n1,0\n", "no signal `yy`"),
        ("y\n0\n", "`a` has no column"),
        ("a\nfast\n", "expected a number for `a`, not `fast`"),
        ("time,a\n0.5,1\n", "no step has this time"),
        ("a,a\n1,2\n", "duplicate column header"),
        ("a,result\n1,2\n", "no signal `result`"),
        ("a,expected y\n1,Off\n", "no signal `expected y`"),
        ("a,y,reviewer\n1,0,Ann\n", "no signal `reviewer`"),
        ("a\n1\n", "nothing was compared"),
        ("a,y\n1,\n", "nothing was compared"),
        ("test,a\none,1\noen,1\none,1\n", "between its rows"),
    ];
    for (suite, message) in cases {
        let (_, run) = run_replay(suite);
        assert!(run.status == 2 && run.stderr.contains(message), "{suite}: {}", run.stderr);
    }
}

#[test]
fn bundled_models_pass_their_suites_after_sal_export() {
    let models = [
        ("cruise-control", "mdl", "MIN_SPEED = 30\nKP = 2\nKI = 5"),
        ("gas-station", "mdl", "LIMIT = 3\nPRICE = 180"),
        ("autopilot", "sal", ""),
    ];
    for (name, extension, parameters) in models {
        let directory = TestDirectory::with_files(&[(
            "suite.csv",
            &std::fs::read_to_string(resolve_project_path(&format!("scenarios/models/{name}-tests.csv"))).unwrap(),
        )]);
        let keys = format!("[parameters]\nfault = 0\n{parameters}\n{REPLAY}[[analysis]]\nkind = 'sal'");
        assert_eq!(
            run_in_directory(&directory, &resolve_project_path(&format!("scenarios/models/{name}.{extension}")), &keys)
                .status,
            0,
            "{name}"
        );
        let outputs = directory.read("out/replay.csv");
        directory.write("m.sal", directory.read("out/sal.sal"));
        assert_eq!(run_in_directory(&directory, "m.sal", REPLAY).status, 0, "{name}");
        assert_eq!(directory.read("out/replay.csv"), outputs);
    }
}
