//! The compiled event loop against the general path, which is its oracle.

use std::process::Command;

use crate::common::TestDirectory;
use crate::random_event_models::generate_model;

const SCENARIO: &str = r#"
model = "model.rtmaude"
initial = "start"

[[analysis]]
kind = "trace"
max_steps = 150

[[analysis]]
kind = "estimate"
runs = 2
warmup = 2
until = 30
max_steps = 400
measures.observed = { observed = "x" }
measures.steps = { steps = ["[r0]", "[r1]", "[r2] {m0 Rest:Configuration}"] }
measures.level = { average = "level" }
measures.total = { average = "total" }
measures.pair = { time_to = "{u0(X:Nat) u1(X:Nat) Rest:Configuration}" }
measures.high = { reaches = "S:GlobalSystem such that level(S:GlobalSystem) > 2", within = 10 }
measures.last = { final = "total" }

# Without a condition on each state, the compiled loop takes a tick and its rule at once.
[[analysis]]
name = "unpaused"
kind = "estimate"
runs = 2
warmup = 2
until = 30
max_steps = 400
measures.observed = { observed = "x" }
measures.steps = { steps = ["[r0]", "[r1]", "[tick]"] }
measures.level = { average = "level" }
measures.last = { final = "total" }
"#;

/// Runs the scenario with `switches`, each `NAME=VALUE`, in its environment. Returns the exit status and the messages.
fn run_scenario(directory: &TestDirectory, switches: &[&str], options: &[&str]) -> (Option<i32>, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_tickwright"))
        .args(["run", "scenario.toml", "--quiet", "--jobs=1", "--out=out"])
        .args(options)
        .envs(switches.iter().map(|switch| switch.split_once('=').unwrap()))
        .current_dir(directory.path("."))
        .output()
        .unwrap();
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

/// `TICKWRIGHT_TEST_SEEDS` sets the number of models, for a longer campaign.
#[test]
fn random_models_give_the_traces_and_estimates_of_the_general_path() {
    let seed_count = std::env::var("TICKWRIGHT_TEST_SEEDS").map_or(2, |count| count.parse().unwrap());
    for seed in 0..seed_count {
        let model = generate_model(seed);
        let tier = ["TICKWRIGHT_TIER=jit", "TICKWRIGHT_TIER=baseline"][seed as usize % 2];
        let directory = TestDirectory::with_files(&[("model.rtmaude", &model), ("scenario.toml", SCENARIO)]);
        let [expected, compiled, collected] =
            [&["TICKWRIGHT_GENERAL_PATH=1"][..], &[], &["TICKWRIGHT_GC_STRESS=1", tier]].map(|switches| {
                let (status, messages) = run_scenario(&directory, switches, &[]);
                assert!(matches!(status, Some(0 | 3)), "{switches:?}: {messages}\n{model}");
                ["trace", "estimate", "unpaused"].map(|name| directory.read(&format!("out/{name}.csv"))).concat()
            });
        for actual in [compiled, collected] {
            let difference = actual.lines().zip(expected.lines()).find(|(actual, expected)| actual != expected);
            assert!(actual == expected, "{difference:#?}\n{model}");
        }
    }
}

/// The general path tests the condition on each pair of messages at each step, and the compiled loop on each pair once.
/// The delay has a call under a lazy operator, which must not keep the run on the general path.
#[test]
fn a_message_that_stays_unconsumed_is_not_matched_again() {
    let model = "tomod LEAK is
      protecting NAT-TIME-DOMAIN .  including EVENT-QUEUE .
      msg clock : -> Msg .  msg reply : Nat -> Msg .  var N : Nat .
      op isAwaited : Nat -> Bool .  eq isAwaited(N) = N > 1000 .
      op getPeriod : Nat -> Nat .  eq getPeriod(N) = N quo 2 .
      rl [clock] : clock => reply(now) (clock after (if isAwaited(0) then 1 + 1 else getPeriod(3) fi)) .
      crl [drop] : reply(N) reply(0) => none if isAwaited(N) .
    endtom";
    let scenario = "model = 'model.rtmaude'\ninitial = '{clock}'\n[[analysis]]\nkind = 'estimate'\nruns = 1\nuntil = 500\n\
                    measures.count = { steps = '[clock]' }";
    let directory = TestDirectory::with_files(&[("model.rtmaude", model), ("scenario.toml", scenario)]);
    let limit = ["--max-rewrites=5000"];
    assert_eq!(run_scenario(&directory, &[], &limit).0, Some(0));
    assert!(directory.read("out/estimate.csv").contains("count,501,"));
    assert_eq!(run_scenario(&directory, &["TICKWRIGHT_GENERAL_PATH=1"], &limit).0, Some(3));
}

/// The queue passes 16 jobs, from where the general path draws for rejection sampling even while no server is idle.
#[test]
fn jobs_that_wait_for_any_server_give_the_estimates_of_the_general_path() {
    let model = "tomod POOL is
      protecting FLOAT-TIME-DOMAIN .  protecting SAMPLING .  including EVENT-QUEUE .
      class Server | busy : Bool .  ops a b : -> Oid [ctor] .  var O : Oid .  var T : Float .
      msg arrive : -> Msg .  msg job : Float -> Msg .  msg done : Oid Float -> Msg .
      rl [arrive] : arrive => job(now) (arrive after exponential(2.5)) .
      rl [take] : job(T) < O : Server | busy : false >
        => < O : Server | busy : true > (done(O, T) after exponential(1.0)) .
      rl [done] : done(O, T) < O : Server | > => < O : Server | busy : false > observe('sojourn, now - T) .
    endtom";
    let scenario = "model = 'model.rtmaude'\ninitial = '{arrive < a : Server | busy : false > < b : Server | busy : false >}'\n\
                    [[analysis]]\nkind = 'estimate'\nruns = 2\nuntil = 100\nmeasures.sojourn = { observed = 'sojourn' }";
    let directory = TestDirectory::with_files(&[("model.rtmaude", model), ("scenario.toml", scenario)]);
    let [expected, actual] = [&["TICKWRIGHT_GENERAL_PATH=1"][..], &[]].map(|switches| {
        assert_eq!(run_scenario(&directory, switches, &[]).0, Some(0));
        directory.read("out/estimate.csv")
    });
    assert_eq!(actual, expected);
}

/// Each conditional has a path for a stuck condition, on which the other attributes of the object are built.
#[test]
fn nested_conditionals_around_an_object_compile_to_native_code() {
    let model = "tomod M is including FLOAT-QUEUEING . endtom";
    let scenario = "model = 'model.rtmaude'\ninitial = \"{resource('r, 1) request('r) request('r)}\"\n[[analysis]]\n\
                    kind = 'estimate'\nruns = 1\nmeasures.count = { steps = '[queueing.request]' }";
    let directory = TestDirectory::with_files(&[("model.rtmaude", model), ("scenario.toml", scenario)]);
    let (status, messages) = run_scenario(&directory, &["TICKWRIGHT_TIER=jit"], &[]);
    assert_eq!(status, Some(0), "{messages}");
    assert!(directory.read("out/estimate.csv").contains("count,2,"));
}

/// `[take]` has up to 20 matches, so the run also passes through rejection sampling.
#[test]
fn a_markov_chain_gives_the_estimates_of_the_general_path() {
    let model = "mod CHAIN is
      protecting SAMPLING .  protecting SET{Nat} .
      sort State .  op q : Nat Set{Nat} -> State [ctor] .
      op count : State -> Nat .  op all : Nat -> Set{Nat} .
      vars N K : Nat .  var S : Set{Nat} .
      eq count(q(N, S)) = N .  eq all(0) = empty .  eq all(s N) = N, all(N) .
      rl [take] : q(N, (K, S)) => q(N + K * uniformInt(0, 3), S) .
      crl [halve] : q(N, S) => q(N quo 2, S) if bernoulli(0.5) .
      crl [fill] : q(N, empty) => q(N, all(20)) if N > 0 .
    endm";
    let scenario = "model = 'model.maude'\ninitial = 'q(9, empty)'\n[[analysis]]\nkind = 'estimate'\nruns = 20\n\
                    max_steps = 100\nmeasures.count = { final = 'count' }\nmeasures.taken = { steps = '[take]' }\n\
                    [[analysis]]\nname = 'last'\nkind = 'estimate'\nruns = 5\nmax_steps = 100\n\
                    measures.count = { final = 'count' }";
    let directory = TestDirectory::with_files(&[("model.maude", model), ("scenario.toml", scenario)]);
    let [expected, actual] = [&["TICKWRIGHT_GENERAL_PATH=1"][..], &[]].map(|switches| {
        let (status, messages) = run_scenario(&directory, switches, &[]);
        assert_eq!(status, Some(0), "{messages}");
        directory.read("out/estimate.csv") + &directory.read("out/last.csv")
    });
    assert_eq!(actual, expected);
}

/// A second test of the condition after a tick would shift every later draw.
#[test]
fn a_draw_in_a_condition_is_made_once_for_a_delivered_message() {
    let model = "tomod COIN is
      protecting NAT-TIME-DOMAIN .  protecting SAMPLING .  including EVENT-QUEUE .
      msgs clock ping : -> Msg .
      rl [clock] : clock => (clock after 3) (ping after 1) .
      crl [take] : ping => observe('phase, now rem 3) if bernoulli(0.7) .
    endtom";
    let scenario = "model = 'model.rtmaude'\ninitial = '{clock}'\n[[analysis]]\nkind = 'estimate'\nruns = 2\n\
                    until = 300\nmeasures.phase = { observed = 'phase' }";
    let directory = TestDirectory::with_files(&[("model.rtmaude", model), ("scenario.toml", scenario)]);
    let [expected, actual] = [&["TICKWRIGHT_GENERAL_PATH=1"][..], &[]].map(|switches| {
        assert_eq!(run_scenario(&directory, switches, &[]).0, Some(0));
        directory.read("out/estimate.csv")
    });
    assert_eq!(actual, expected);
}

/// A delay or a value is passed without a cell unless it has an intermediate value that is not finite.
#[test]
fn unboxed_delays_and_observations_have_the_values_of_their_terms() {
    let model = "tomod UNBOXED is
      protecting FLOAT-TIME-DOMAIN .  protecting SAMPLING .  including EVENT-QUEUE .
      msg scale : Float Int -> Msg .  msg done : -> Msg .  var X : Float .  var N : Int .
      rl [scale] : scale(X, N) => observe('inverse, 1.0 + 1.0 / (X * X)) observe('converted, float(N) * 0.5)
        observe('large, float(N * 2 ^ 55) / 2.0 ^ 55.0) (done after (X * X + uniform(1.0, 1.0))) .
      rl [done] : done => observe('finished, now) .
    endtom";
    let measures = ["inverse", "converted", "large", "finished"].map(|it| format!("measures.{it}.observed = '{it}'\n"));
    let scenario = "model = 'model.rtmaude'\ninitial = '{scale(2.0, 7) scale(1.0e200, -3)}'\n[[analysis]]\n\
                    kind = 'estimate'\nruns = 1\n"
        .to_owned()
        + &measures.concat();
    let directory = TestDirectory::with_files(&[("model.rtmaude", model), ("scenario.toml", &scenario)]);
    for tier in ["TICKWRIGHT_TIER=interpreter", "TICKWRIGHT_TIER=baseline", "TICKWRIGHT_TIER=jit"] {
        let (status, messages) = run_scenario(&directory, &[tier], &[]);
        assert_eq!(status, Some(0), "{messages}");
        let table = directory.read("out/estimate.csv");
        for row in ["inverse,1.125,", "converted,1,", "large,2,", "finished,5,"] {
            assert!(table.contains(row), "{tier}: {table}");
        }
    }
}

#[test]
fn a_rule_applies_inside_a_stuck_function() {
    let model = "tomod STUCK is
      protecting NAT-TIME-DOMAIN .  including EVENT-QUEUE .
      msgs first second third done : -> Msg .  op await : Msg -> Msg .
      eq await(third) = done .
      rl [first] : first => await(second) .  rl [second] : second => third .  rl [done] : done => none .
    endtom";
    let scenario = "model = 'model.rtmaude'\ninitial = '{first after 1}'\n[[analysis]]\nkind = 'estimate'\nruns = 1\n\
                    measures.count = { steps = '[done]' }";
    let directory = TestDirectory::with_files(&[("model.rtmaude", model), ("scenario.toml", scenario)]);
    assert_eq!(run_scenario(&directory, &[], &[]).0, Some(0));
    assert!(directory.read("out/estimate.csv").contains("count,1,"));
}
