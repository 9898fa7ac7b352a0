//! Simulations with very many objects or enabled steps.

use super::common::TestDirectory;

/// Of the steps that can happen, 30 are calls, 10 are pings and 5 are coins. The other messages have no receiver, and
/// equal messages are one step.
const MODEL: &str = "mod CROWD is protecting NAT . including CONFIGURATION .
  op n : Nat -> Oid [ctor] . op Node : -> Cid [ctor] . ops call ping coin : Oid -> Msg [ctor msg] .
  op start : Nat -> Configuration . var I : Nat . var O : Oid .
  eq start(0) = none .
  eq start(s I) = call(n(I)) call(n(I + 100)) < n(I) : Node | none >
    (if I < 10 then ping(n(I)) ping(n(I)) else none fi) ping(n(I + 100)) (if I < 5 then coin(n(I)) else none fi)
    start(I) .
  rl [call] : call(O) < O : Node | none > => call(O) < O : Node | none > .
  rl [ping] : ping(O) < O : Node | none > => ping(O) < O : Node | none > .
  rl [coin] : coin(O) => coin(O) .
endm";

const SCENARIO: &str = r#"model = "crowd.maude"
initial = "start(30)"

[[analysis]]
kind = "estimate"
runs = 2
max_steps = 9000
measures.call = { steps = "[call]" }
measures.ping = { steps = "[ping]" }
measures.coin = { steps = "[coin]" }
"#;

fn read_estimate(directory: &TestDirectory, measure: &str) -> f64 {
    let table = directory.read("out/estimate.csv");
    let row = table.lines().find_map(|line| line.strip_prefix(&format!("{measure},"))).unwrap();
    row.split(',').next().unwrap().parse().unwrap()
}

#[test]
fn enabled_transitions_are_sampled_uniformly() {
    let directory = TestDirectory::with_files(&[("crowd.maude", MODEL), ("crowd.toml", SCENARIO)]);
    let run = directory.run(&["run", "crowd.toml", "--out", "out"]);
    assert_eq!(run.status, 0, "{}", run.stderr);
    for (measure, expected) in [("call", 6000.0), ("ping", 2000.0), ("coin", 1000.0)] {
        let mean = read_estimate(&directory, measure);
        // The standard deviation of each mean is at most 32.
        assert!((mean - expected).abs() < 130.0, "{measure}: {mean}");
    }
}

/// Each node wakes at its own period, and adds its number to its neighbour's sum and to a common one.
const RING: &str = "tomod RING is protecting NAT-TIME-DOMAIN . including EVENT-QUEUE .
  class Node | sum : Nat .
  op n : Nat -> Oid [ctor] . op all : -> Oid [ctor] . msg wake : Oid -> Msg . msg add : Nat Oid -> Msg .
  op start : Nat -> Configuration . op weighted : Configuration -> Nat . ops total common : GlobalSystem -> Nat .
  vars I K S T : Nat . var O : Oid . var C : Configuration .
  eq start(0) = < all : Node | sum : 0 > .
  eq start(s I) = < n(I) : Node | sum : 0 > (wake(n(I)) after (1 + I rem 37)) start(I) .
  eq weighted(< n(I) : Node | sum : S > C) = I * S + weighted(C) .
  eq weighted(C) = 0 [owise] .
  eq total({C}) = weighted(C) .
  eq common({< all : Node | sum : S > C}) = S .
  rl [wake] : wake(n(I)) < n(I) : Node | > => < n(I) : Node | > add(I, n(s I rem 4500)) (wake(n(I)) after (1 + I rem 37)) .
  rl [add] : add(K, O) < O : Node | sum : S > < all : Node | sum : T >
          => < O : Node | sum : S + K > < all : Node | sum : s T > .
endtom";

#[test]
fn object_index_loses_no_event_with_or_without_state_reads() {
    let (nodes, until) = (4500u64, 20);
    let wakes = |node: u64, time: u64| time / (1 + node % 37);
    let total: u64 = (0..nodes).map(|node| (node + 1) % nodes * node * wakes(node, until)).sum();
    let area: u64 = (0..until).flat_map(|time| (0..nodes).map(move |node| wakes(node, time))).sum();
    for (measure, expected) in
        [("final = \"total\"", total as f64), ("average = \"common\"", area as f64 / until as f64)]
    {
        let scenario = format!(
            "model = \"ring.rtmaude\"\ninitial = \"{{start({nodes})}}\"\n[[analysis]]\nkind = \"estimate\"\nruns = 1\n\
             until = {until}\nmeasures.it = {{ {measure} }}"
        );
        let directory = TestDirectory::with_files(&[("ring.rtmaude", RING), ("ring.toml", &scenario)]);
        let run = directory.run(&["run", "ring.toml", "--out", "out"]);
        assert_eq!(run.status, 0, "{}", run.stderr);
        assert!((read_estimate(&directory, "it") / expected - 1.0).abs() < 1e-12, "{measure}");
    }
}
