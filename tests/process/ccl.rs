//! CCL, against Kułakowski's "Concurrent systems modeling with CCL".

use std::io::Write;
use std::process::{Command, Stdio};

use super::common::resolve_project_path;
use super::{Case, to_windows_text};

const INSIDE: &str = include_str!("../reference_cases/queue-inside/depot.ccl");
const OUTSIDE: &str = include_str!("../reference_cases/queue-outside/depot.ccl");

fn run_ccl(model: &str, keys: &str, analysis: &str) -> Case {
    Case::run_analysis(&[("m.ccl", model)], keys, analysis)
}

/// Returns every value that process `a` can hold in `:r` in parallel with a process that runs `other`, and `waits` if
/// it can deadlock.
fn collect_results(queue: &str, body: &str, other: &str) -> String {
    let model = format!(
        "(def-queue q {queue}) (defn end [] true) (reg-as-prim end)
         (def-nlist A ({body} (end))) (def-nlist B ({other}))
         (nlist-model-execution (| A :a B :b))"
    );
    let dot = run_ccl(&model, "", "kind = 'graph'").directory.read("out/a.dot");
    let ends = dot.split("a in A at (end)").skip(1).map(|rest| rest.split_once(" | ").map_or(rest, |both| both.0));
    let value = |rest: &str| rest.strip_prefix(" :r=").map_or("nil", |rest| rest.split('"').next().unwrap()).to_owned();
    let mut results: std::collections::BTreeSet<String> = ends.map(value).collect();
    if run_ccl(&model, "", "kind = 'deadlock'").read_column("detail").iter().any(|detail| detail.starts_with("a waits"))
    {
        results.insert("waits".into());
    }
    Vec::from_iter(results).join(" ")
}

/// One row of Table 2: a lone `get`, a lone `put` on a full queue, then each of the two beside the other.
fn check_row(queue: &str, expected: [&str; 4]) {
    let fill = if queue.contains(":size 0") { "" } else { "(q-put q 1)" };
    let (get, put) = ("(:r (q-get q))", &format!("{fill} (:r (q-put q 7))"));
    let found = [(get, "nil"), (put, "nil"), (get, "(q-put q 7)"), (put, "(q-get q)")];
    assert_eq!(found.map(|(own, other)| collect_results(queue, own, other)), expected);
    // These two never block, and have no effect on an unbuffered queue.
    let is_buffered = !fill.is_empty();
    assert_eq!(collect_results(queue, "(:r (q-peek q))", "(q-put q 7)"), if is_buffered { "7 nil" } else { "nil" });
    assert_eq!(collect_results(queue, "(:r (q-try-put q 7))", "(q-get q)"), is_buffered.to_string());
    assert_eq!(collect_results(queue, &format!("{fill} (:r (q-try-put q 7))"), "nil"), "false");
}

#[test]
fn kind_1_never_transfers_a_value() {
    check_row(":size 0", ["nil", "false", "nil", "false"]);
}

#[test]
fn kind_2_passes_a_value_only_to_a_pending_get() {
    check_row(":size 0 :rb", ["waits", "false", "7 waits", "false true"]);
}

#[test]
fn kind_3_takes_a_value_only_from_a_pending_put() {
    check_row(":size 0 :wb", ["nil", "waits", "7 nil", "true waits"]);
}

#[test]
fn kind_4_is_a_rendezvous() {
    check_row(":size 0 :rb :wb", ["waits", "waits", "7", "true"]);
}

#[test]
fn kind_5_fails_at_both_ends() {
    check_row(":size 1", ["nil", "false", "7 nil", "false true"]);
}

#[test]
fn kind_6_blocks_when_empty_and_fails_when_full() {
    check_row(":size 1 :rb", ["waits", "false", "7", "false true"]);
}

#[test]
fn kind_7_fails_when_empty_and_blocks_when_full() {
    check_row(":size 1 :wb", ["nil", "waits", "7 nil", "true waits"]);
}

#[test]
fn kind_8_blocks_at_both_ends() {
    check_row(":size 1 :rb :wb", ["waits", "waits", "7", "true"]);
}

#[test]
fn queue_is_fifo_and_reports_size() {
    let body = "(q-put q 1) (q-put q 2) (:r [(q-peek q) (q-size q) (q-get q) (q-get q) (q-size q) (q-capacity q)])";
    assert_eq!(collect_results(":size 3", body, "nil"), "[1 2 1 2 0 3]");
}

#[test]
fn scenario_makes_queue_external_or_internal() {
    assert_eq!(run_ccl(INSIDE, "external = 'shelf'", "kind = 'graph'").read_graph_size(), [5, 9]);
    assert_eq!(run_ccl(OUTSIDE, "internal = 'shelf'", "kind = 'graph'").read_graph_size(), [55, 103]);
    assert_eq!(run_ccl(&to_windows_text(INSIDE), "", "kind = 'graph'").read_graph_size(), [55, 103]);
    let swept = run_ccl(INSIDE, "parameters.shelf = ['internal', 'external', 2]", "kind = 'graph'");
    assert_eq!(swept.read_column("states"), ["55", "5", "28"]);
    run_ccl(INSIDE, "external = 'self'", "kind = 'graph'").assert_rejected(2, "did you mean `shelf`");
}

#[test]
fn each_submodel_runs_independently() {
    let case = run_ccl(OUTSIDE, "inputs = ['Packer', 'Driver']", "kind = 'graph'");
    assert_eq!(case.read_column("states"), ["2", "2"]);
    assert!(case.directory.read("out/a.1.aut").contains("\"packer.pack\""));
}

#[test]
fn dataflow_groups_processes_by_internal_queues() {
    assert_eq!(run_ccl(INSIDE, "", "kind = 'dataflow'").read_column("submodel"), ["1"; 4]);
    let outside = run_ccl(OUTSIDE, "", "kind = 'dataflow'");
    assert_eq!(outside.read_column("submodel"), ["1", "1", "2", "2"]);
    assert!(outside.directory.read("out/a.dot").contains("q0 -> p1 [label=\"get\", style=dashed]"));
}

/// A walk from 1 that goes up with probability 2/3 reaches 3 before 0 with probability (1 - 1/2) / (1 - 1/8).
#[test]
fn weighted_choice_matches_gamblers_ruin_probability() {
    let model = "(defn win [] (do (println \"rich\") true)) (reg-as-prim win)
        (def-nlist (Play :n) (? (= :n 3) (win) (pos? :n) (?? 2 (Play (inc :n)) 1 (Play (- :n 1)))))
        (nlist-model-execution (Play 1))";
    let exact = run_ccl(model, "", "kind = 'reach'\nto = '[Play.win]'");
    assert!((exact.read_cell("min").parse::<f64>().unwrap() - 4.0 / 7.0).abs() < 1e-9);
    let keys = "kind = 'estimate'\nruns = 2000\nconfidence = 0.999\nmeasures.won = { reaches = '[Play.win]' }";
    let [low, high] = ["low", "high"].map(|end| run_ccl(model, "", keys).read_cell(end).parse::<f64>().unwrap());
    assert!(low < 4.0 / 7.0 && 4.0 / 7.0 < high && high - low < 0.1);
    run_ccl(model, "", "kind = 'graph'\nmodulo = 'strong'").assert_rejected(2, "weighted outcomes");
}

#[test]
fn functions_compute_as_in_clojure() {
    for (expression, value) in [
        ("(loop [n 5 p 1] (if (zero? n) p (recur (dec n) (* p n))))", "120"),
        ("[(/ 6 4) (quot -7 2) (rem -7 2) (mod -7 2)]", "[3/2 -3 -1 1]"),
        ("(let [v (conj [1] 2)] (cond (empty? v) :none :else (nth v 1)))", "2"),
        ("[(or nil 0) (and 1 nil) (case 2 1 :a 2 :b :c)]", "[0 nil :b]"),
    ] {
        assert_eq!(collect_results(":size 0", &format!("(:r {expression})"), "nil"), value);
    }
}

#[test]
fn detects_partial_deadlock() {
    let model = "(def-queue l :size 1 :rb) (def-queue r :size 1 :rb) (defn tick [] true) (reg-as-prim tick)
        (def-nlist A ((q-get l) (q-put r 1) A)) (def-nlist B ((q-get r) (q-put l 1) B)) (def-nlist C ((tick) C))
        (nlist-model-execution (| A :a B :b C :c))";
    assert_eq!(
        run_ccl(model, "", "kind = 'deadlock'").read_column("detail"),
        ["a waits to get from l; b waits to get from r"]
    );
}

#[test]
fn predicates_query_queue_contents() {
    assert_eq!(run_ccl(INSIDE, "", "kind = 'invariant'\nalways = '(<= (q-size shelf) 5)'").read_cell("holds"), "true");
    let never = "kind = 'invariant'\nnever = '(and (blocked? :packer) (= 5 (q-size shelf)))'";
    assert_eq!(run_ccl(INSIDE, "", never).read_cell("holds"), "false");
}

#[test]
fn rejects_invalid_and_non_terminating_models() {
    let deep = "(".repeat(100_000);
    let forks = format!("(def-nlist A (| {})) (nlist-model-execution A)", "A :a ".repeat(500));
    for (model, status, message) in [
        ("(def-nlist A ((q-get shelf)", 2, "no matching `)`"),
        ("(defn f [] 1) (def-nlist A ((f))) (nlist-model-execution A)", 2, "`f` is not a primitive"),
        ("(def-nlist A (A)) (nlist-model-execution A)", 2, "without taking a step"),
        ("(def-nlist A (?? 0 A)) (nlist-model-execution A)", 2, "a sum above zero"),
        ("(def-nlist A ((:x (/ 1 0)))) (nlist-model-execution A)", 2, "division by zero"),
        ("(defn f [n] (inc (f n))) (def-nlist A ((:x (f 1)))) (nlist-model-execution A)", 3, "has not ended"),
        ("(def-nlist A ((println) A A)) (nlist-model-execution A)", 3, "nlists nest more than"),
        (&forks, 3, "processes"),
        ("", 2, "executes nothing"),
        (&deep, 2, "nest more than"),
    ] {
        run_ccl(model, "", "kind = 'graph'").assert_rejected(status, message);
    }
}

#[test]
fn repl_steps_forward_and_back() {
    let mut prompt = Command::new(env!("CARGO_BIN_EXE_tickwright"));
    prompt.args(["repl", &resolve_project_path("tests/reference_cases/queue-inside/depot.ccl")]);
    let mut prompt = prompt.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    prompt.stdin.take().unwrap().write_all(b"1\n1\nback\n").unwrap();
    let output = String::from_utf8(prompt.wait_with_output().unwrap().stdout).unwrap();
    let steps: Vec<&str> = output.split("step ").skip(1).collect();
    assert!(steps[1].contains("1  [packer.pack]") && steps[2].contains("[packer.call q-put shelf]"), "{output}");
    assert_eq!(steps[3], steps[1]);
}
