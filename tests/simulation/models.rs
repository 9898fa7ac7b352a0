//! Maude models through the command line, against closed forms.

use std::collections::HashMap;

use crate::common::{CommandOutput, TestDirectory, resolve_project_path};

pub(crate) type Row = HashMap<String, String>;

pub(crate) fn parse_rows(text: &str) -> Vec<Row> {
    csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
}

pub(crate) fn assert_interval_contains(row: &Row, true_value: f64, max_width: f64) {
    let [low, high] = ["low", "high"].map(|column| row[column].parse::<f64>().unwrap());
    assert!(low <= true_value && true_value <= high && high - low <= max_width, "{true_value}: {row:?}");
}

/// Runs one estimate of a model.
pub(crate) fn run_estimate(model: &str, top: &str, keys: &str) -> (CommandOutput, TestDirectory) {
    let scenario = format!("model = 'm.maude'\n{top}\n[[analysis]]\nkind = 'estimate'\nconfidence = 0.999\n{keys}");
    let directory = TestDirectory::with_files(&[("m.maude", model), ("s.toml", &scenario)]);
    (directory.run(&["run", "s.toml", "--out", "out"]), directory)
}

pub(crate) fn collect_estimates(model: &str, top: &str, keys: &str) -> Vec<Row> {
    let (run, directory) = run_estimate(model, top, keys);
    assert_eq!(run.status, 0, "{}", run.stderr);
    parse_rows(&directory.read("out/estimate.csv"))
}

pub(crate) fn wrap_timed_module(body: &str) -> String {
    format!("tomod M is pr FLOAT-TIME-DOMAIN . pr SAMPLING . inc EVENT-QUEUE . msgs a b c : -> Msg .\n{body}\nendtom")
}

#[test]
fn queueing_network_matches_jackson_formulas() {
    let directory = TestDirectory::with_files(&[]);
    let scenario = resolve_project_path("scenarios/queueing-network.toml");
    directory.run(&["run", &scenario, "--out", "out", "--set=rate=0.05", "--set=steady.confidence=0.999"]);
    let actual = parse_rows(&directory.read("out/steady.csv"));
    assert_interval_contains(
        &actual[0],
        [4.0, 7.5, 9.0].map(|demand| demand / (1.0 - 0.05 * demand)).iter().sum(),
        6.0,
    );
    assert_interval_contains(&actual[2], 0.45 / 0.55, 0.25);
    assert_interval_contains(&actual[3], 0.45, 0.06);
}

#[test]
fn pipeline_miss_probability_matches_enumeration() {
    let scenario = format!(
        "model = '{}'\ninitial = 'start'\n[[analysis]]\nkind = 'estimate'\nruns = 2000\nconfidence = 0.999\n\
         measures.late = {{ reaches = '[miss]', within = 70 }}\n[parameters]\ncrowded = 0.5",
        resolve_project_path("scenarios/models/camera-pipeline.rtmaude")
    );
    let directory = TestDirectory::with_files(&[("s.toml", &scenario)]);
    directory.run(&["run", "s.toml", "--out", "out"]);
    // A command at the very deadline wins its race half of the time.
    let late = |(link, detection, plan): (u32, u32, u32)| f64::from((link + detection + plan).cmp(&70) as i8 + 1) / 2.0;
    let probability = itertools::iproduct!(2..=4, 40..=60, 8..=12).map(late).sum::<f64>() / (3.0 * 21.0 * 5.0);
    assert_interval_contains(&parse_rows(&directory.read("out/estimate.csv"))[0], 0.5 * probability, 0.05);
}

#[test]
fn distribution_means_match_closed_forms() {
    let means = [
        ("uniform(1.0, 4.0)", 2.5),
        ("uniformInt(-1, 6)", 2.5),
        ("exponential(4.0)", 0.25),
        ("normal(3.0, 0.5)", 3.0),
        ("logNormal(0.0, 0.5)", 0.125f64.exp()),
        ("gamma(3.0, 2.0)", 6.0),
        ("weibull(2.0, 3.0)", 1.5 * std::f64::consts::PI.sqrt()),
        ("pareto(5.0, 2.0)", 2.5),
        ("triangular(0.0, 1.0, 5.0)", 2.0),
        ("poisson(3.5)", 3.5),
        ("geometric(0.2)", 4.0),
    ];
    let numbered = |text: fn(usize, &str) -> String| -> String {
        means.iter().enumerate().map(|(index, (draw, _))| text(index, draw)).collect()
    };
    let model =
        wrap_timed_module(&format!("rl a => {} .", numbered(|index, draw| format!("observe('d{index}, {draw}) "))));
    let keys = numbered(|index, _| format!("measures.d{index}.observed = 'd{index}'\n"));
    for (row, (_, mean)) in
        collect_estimates(&model, "initial = '{a}'", &format!("runs = 4000\n{keys}")).iter().zip(means)
    {
        assert_interval_contains(row, mean, 0.15 * mean);
    }
}

#[test]
fn the_mean_of_observations_is_pooled_over_runs() {
    // One M/M/1 busy cycle at load 0.8 in each run. The mean response time is 5, and the mean of the run means 1.37.
    let model = wrap_timed_module(
        "pr LIST{Float} * (op __ to _;_) . op q : List{Float} -> Object . var T : Float . var Q : List{Float} .
         rl a q(Q) => q(Q ; now) (a after exponential(0.8)) .
         rl b q(T ; Q) => observe('response, now - T)
           (if Q == nil then cancel(a) else q(Q) (b after exponential(1.0)) fi) .",
    );
    let initial = "initial = '{q(0.0) (a after exponential(0.8)) (b after exponential(1.0))}'";
    assert_interval_contains(
        &collect_estimates(&model, initial, "runs = 10000\nmeasures.m.observed = 'response'")[0],
        5.0,
        7.0,
    );
}

#[test]
fn an_unseen_burst_of_failures_is_within_the_intervals() {
    // One run in 1000 fails all of its 100 requests.
    let model = wrap_timed_module(
        "msg request : Bool Nat -> Msg . var N : Nat .
         rl a => request(bernoulli(0.001), 100) .
         rl request(false, s N) => observe('failed, 0) (request(false, N) after 1.0) .
         rl [fail] : request(true, s N) => observe('failed, 1) (request(true, N) after 1.0) .",
    );
    let keys = "runs = 20\nmeasures.rate.observed = 'failed'\nmeasures.count.steps = '[fail]'";
    for row in collect_estimates(&model, "initial = '{a}'", keys) {
        assert_eq!([&row["estimate"], &row["high"]], ["0", "inf"]);
    }
    let row = &collect_estimates(&model, "initial = '{request(false, 3)}'", keys)[0];
    assert_eq!([&row["low"], &row["high"], &row["method"]], ["0", "0", "deterministic"]);
}

#[test]
fn truncated_runs_give_status_3_also_when_quiet() {
    let model = wrap_timed_module("rl a => if bernoulli(0.5) then a after 1.0 else b fi . rl [answer] : b => c .");
    let keys = "runs = 200\nmax_steps = 3\nmeasures.m = { reaches = '[answer]', within = 200 }";
    let (_, directory) = run_estimate(&model, "initial = '{a}'", keys);
    assert_interval_contains(&parse_rows(&directory.read("out/estimate.csv"))[0], 1.0, 0.7);
    let quiet = directory.run(&["run", "s.toml", "--quiet"]);
    assert_eq!((quiet.status, quiet.stdout.trim()), (3, "undecided: estimate"));
}

#[test]
fn invalid_parameter_and_zeno_errors_name_rules() {
    let keys = "runs = 2\nuntil = 5\nmax_instant_steps = 100\nmeasures.m.reaches = '{c}'";
    let (bad, _) =
        run_estimate(&wrap_timed_module("rl [wait] : a => b after exponential(-1.0) ."), "initial = '{a}'", keys);
    assert!(bad.status == 2 && bad.stderr.contains("wait") && bad.stderr.contains("exponential"), "{}", bad.stderr);
    let (zeno, _) = run_estimate(
        &wrap_timed_module("rl [ping] : a => b . rl [pong] : b => a ."),
        "initial = '{a after 2.0}'",
        keys,
    );
    assert!(
        zeno.status == 3 && zeno.stderr.contains("time 2: over 100 consecutive zero-time steps, labels [ping], [pong]")
    );
}

#[test]
fn rejects_stuck_event_request() {
    for request in ["b after (1.0 / 0.0)", "observe('x, 1.0 / 0.0)", "c (b after (1.0 / 0.0))"] {
        let model = wrap_timed_module(&format!("rl [wait] : a => {request} ."));
        let (bad, _) = run_estimate(&model, "initial = '{a}'", "runs = 2\nmeasures.m.reaches = '{b}'");
        assert!(bad.status == 2 && bad.stderr.contains("needs a") && bad.stderr.contains("[wait]"), "{request}");
    }
}

#[test]
fn rules_are_sampled_by_weight_with_a_note() {
    let model = "mod M is sort S . ops a b c : -> S . rl a => b [metadata \"3\"] . rl a => c [metadata \"1\"] . endm";
    let (sampled, directory) = run_estimate(model, "initial = 'a'", "runs = 3000\nmeasures.m.reaches = 'b'");
    assert_interval_contains(&parse_rows(&directory.read("out/estimate.csv"))[0], 0.75, 0.06);
    assert!(sampled.stdout.contains("drawn by chance"), "{}", sampled.stdout);
    for (top, key) in [("choose = 'rewrite'", ""), ("", "choose = 'rewrite'")] {
        let keys = format!("runs = 20\nmeasures.m.reaches = 'b'\n{key}");
        assert_eq!(collect_estimates(model, &format!("initial = 'a'\n{top}"), &keys)[0]["estimate"], "1");
    }
}

#[test]
fn untimed_model_supports_clock_and_per_run_randomness() {
    let model = "mod M is pr RANDOM . sort S . op at : Nat Nat -> S . ops time count : S -> Nat . vars T N : Nat .
        eq time(at(T, N)) = T . eq count(at(T, N)) = N . rl at(T, N) => at(T + 1 + random(N) rem 2, s N) . endm";
    let actual = collect_estimates(
        model,
        "initial = 'at(0, 0)'\nclock = 'time'",
        "runs = 2000\nuntil = 2\nmeasures.m.final = 'count'",
    );
    assert_interval_contains(&actual[0], 1.25, 0.07);
}

#[test]
fn check_detects_rate_change_but_not_seed_change() {
    let model =
        std::fs::read_to_string(resolve_project_path("tests/reference_cases/single-server/single-server.rtmaude"))
            .unwrap();
    let top = "initial = '{arrive < desk : Server | queue : nil >}'";
    let (_, directory) = run_estimate(&model, top, "runs = 50\nuntil = 2000\nmeasures.served.steps = '[depart]'");
    assert_eq!(directory.run(&["run", "s.toml", "--out", "out", "--check", "--seed", "5", "--jobs", "3"]).status, 0);
    directory.write("m.maude", model.replace("rate = 0.5", "rate = 0.525"));
    assert_eq!(directory.run(&["run", "s.toml", "--out", "out", "--check", "--seed", "5"]).status, 1);
}

#[test]
fn splitting_estimates_a_rare_overflow() {
    let keys = "runs = 1000\nmeasures.m = { reaches = '[overflow]', importance = 'length' }";
    let rows =
        collect_estimates(include_str!("models/busy-cycle.rtmaude"), "initial = 'start'\nparameters.K = 12", keys);
    assert_interval_contains(&rows[0], 1.0 / (2f64.powi(12) - 1.0), 2e-3);
}

#[test]
fn automatic_warmup_finds_the_steady_state_of_a_queue() {
    let keys = "warmup = 'auto'\nruns = 20\nmeasures.m.observed = 'response'";
    let rows = collect_estimates(include_str!("models/mm1.rtmaude"), "initial = 'start'\nparameters.rate = 0.5", keys);
    assert_interval_contains(&rows[0], 2.0, 0.8);
}

#[test]
fn a_named_stream_is_unaffected_by_other_draws() {
    let estimate = |extra_draw: &str| {
        let body =
            format!("rl a => observe('x, uniform(0.0, 1.0, 'one)) observe('y, uniform(0.0, 1.0, 'two)) {extra_draw} .");
        let keys = "runs = 200\nmeasures.x.observed = 'x'\nmeasures.y.observed = 'y'";
        collect_estimates(&wrap_timed_module(&body), "initial = '{a a}'\nchoose = 'rewrite'", keys)
    };
    let (plain, disturbed) = (estimate(""), estimate("observe('z, normal(0.0, 1.0) + exponential(1.0, 'two))"));
    assert_eq!(plain[0], disturbed[0]);
    assert_ne!(plain[1], disturbed[1]);
    assert_ne!(plain[0]["estimate"], plain[1]["estimate"]);
    assert_interval_contains(&plain[0], 0.5, 0.12);
}

#[test]
fn a_run_that_stops_early_names_its_undelivered_messages() {
    let model = wrap_timed_module("rl a => (b after 2.5) observe('x, true) observe('x, 1 > 2) .");
    let (run, directory) = run_estimate(&model, "initial = '{a}'", "runs = 2\nuntil = 10\nmeasures.x.observed = 'x'");
    assert!(run.stdout.contains("Run 0 stops at time 2.5, and no rule takes `b`."), "{}", run.stdout);
    assert_eq!(parse_rows(&directory.read("out/estimate.csv"))[0]["estimate"], "0.5");
}

#[test]
fn the_interval_of_a_truth_value_stays_between_0_and_1() {
    let model = wrap_timed_module("rl a => observe('x, bernoulli(0.97)) observe('y, false) .");
    let rows =
        collect_estimates(&model, "initial = '{a}'", "runs = 99\nmeasures.x.observed = 'x'\nmeasures.y.observed = 'y'");
    assert_eq!((&*rows[0]["high"], &*rows[1]["low"]), ("1", "0"));
    assert!((rows[1]["high"].parse::<f64>().unwrap() - (1.0 - 0.0005f64.powf(1.0 / 99.0))).abs() < 1e-9);
}

#[test]
fn the_mistakes_of_a_newcomer_get_a_hint() {
    for (right_side, expected) in [
        ("b after 180", "write `180.0`"),
        ("b after exponential(2)", "write `2.0`"),
        ("b after size(Q)", "write `float(size(Q))`"),
        ("b after size(Q) * 0.5", "`float("),
        ("b after 0.5 * size(Q)", "`float("),
        ("observe('x, size(Q) * 0.5)", "`float("),
        ("if size(Q) > 1 then b else c", "lacks its `fi`"),
        ("if size(Q) > 1 then b fi", "lacks its `else`"),
    ] {
        let model = wrap_timed_module(&format!(
            "pr LIST{{Qid}} . msg q : List{{Qid}} -> Msg . var Q : List{{Qid}} . rl q(Q) => {right_side} ."
        ));
        let (run, _) = run_estimate(&model, "initial = '{a}'", "runs = 1\nmeasures.m.reaches = 'end'");
        assert!(run.status == 2 && run.stderr.contains(expected), "{expected}: {}", run.stderr);
    }
}
