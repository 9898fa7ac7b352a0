//! Work that is shared between rewrite conditions, between commands and between calls of the meta-level.

use itertools::Itertools;

use crate::{collect_results, run_maude};

const NEGATIONS: &str = "
    mod NEGATIONS is protecting NAT . sorts Expression Value . subsort Value < Expression .
      ops yes no : -> Value [ctor] . op negate : Expression -> Expression [ctor frozen] .
      op evaluate : Expression -> [Value] [frozen] . op nest : Nat -> Expression .
      var E : Expression . var V : Value . var N : Nat .
      eq nest(0) = yes . eq nest(s N) = negate(nest(N)) .
      rl evaluate(V) => V .
      crl evaluate(negate(E)) => yes if evaluate(E) => no .
      crl evaluate(negate(E)) => no if evaluate(E) => yes .
    endm";

/// Each premise is evaluated by two rules, so without tabling this takes 2^60 steps.
#[test]
fn big_step_premises_are_evaluated_once() {
    let text = format!("{NEGATIONS}\nrewrite evaluate(nest(60)) .\nrewrite evaluate(nest(61)) .");
    let run = run_maude(&text, &["--max-rewrites", "10000"]);
    assert_eq!(run.status, 0, "{}", run.stderr);
    let results = run.stdout.lines().filter(|line| line.starts_with("result ")).collect_vec();
    assert_eq!(results, ["result Value: yes", "result Value: no"]);
}

/// The two conditions iterate over one search at different positions.
#[test]
fn nested_conditions_with_one_start_term_yield_all_pairs() {
    let text = "
        mod PAIRS is protecting NAT . sorts Counter Pair .
          op count : Nat -> Counter [ctor] . op pair : Nat Nat -> Pair [ctor] . op start : -> Pair [ctor] .
          vars M N : Nat .
          crl count(N) => count(s N) if N < 3 .
          crl start => pair(M, N) if count(0) => count(M) /\\ count(0) => count(N) .
        endm
        search start =>1 P:Pair .";
    let run = run_maude(text, &[]);
    let pairs = run.stdout.lines().filter_map(|line| line.strip_prefix("P:Pair --> ")).collect_vec();
    let expected = (0..4).cartesian_product(0..4).map(|(m, n)| format!("pair({m}, {n})")).collect_vec();
    assert_eq!(pairs, expected);
}

/// The words of up to 6 letters over two. Equal letters are different cells, and one letter has a long code.
const WORDS: &str = "
    mod WORDS is protecting NAT . including MODEL-CHECKER . sorts Letter Word . subsorts Nat Letter < Word .
      op letter : Nat -> Letter [ctor] . op nil : -> Word [ctor] . op __ : Word Word -> Word [ctor assoc id: nil] .
      op word : Word Nat -> State [ctor] . op short : Nat -> Prop [ctor] .
      var W : Word . vars M N : Nat .
      crl [small] : word(W, N) => word(W letter(N quo 9), s N) if N < 6 .
      crl [large] : word(W, N) => word(W 100000000000000000, s N) if N < 6 .
      eq word(W, N) |= short(M) = N <= M .
    endm";

#[test]
fn repeated_searches_reuse_transitions_and_agree() {
    let search = "search word(nil, 0) =>! S:State .";
    let checks = "reduce modelCheck(word(nil, 0), [] short(6)) .\nreduce modelCheck(word(nil, 0), [] short(5)) .";
    let run = run_maude(&format!("{WORDS}\n{search}\n{checks}\n{search}\nshow path labels 126 ."), &[]);
    assert_eq!(run.status, 0, "{}", run.stderr);
    let solutions =
        run.stdout.lines().filter(|line| line.starts_with("Solution") || line.contains("-->")).collect_vec();
    assert_eq!(solutions.len(), 2 * 2 * 64);
    assert_eq!(solutions[..128], solutions[128..]);
    assert!(solutions[..128].iter().all_unique());
    let rewrite_counts = run.stdout.lines().filter_map(|line| line.strip_prefix("states: 127  rewrites: "));
    let rewrite_counts =
        rewrite_counts.map(|rest| rest.split(' ').next().unwrap().parse::<u64>().unwrap()).collect_vec();
    assert!(matches!(rewrite_counts[..], [first, second] if second + 126 <= first), "{rewrite_counts:?}");
    assert!(run.stdout.contains("result Bool: true") && run.stdout.contains("counterexample("));
    assert_eq!(run.stdout.lines().filter(|line| *line == "large").count(), 6);
}

#[test]
fn timed_searches_follow_the_tick_mode() {
    let search = "(tsearch {clock(0)} =>* {clock(R:Time)} in time <= 6 .)";
    let text = format!(
        "(tmod CLOCK is protecting NAT-TIME-DOMAIN . op clock : Time -> System [ctor] . vars R T : Time .
           rl [tick] : {{clock(R)}} => {{clock(R + T)}} in time T [nonexec] . endtm)
         (set tick def 2 .) {search} {search} (set tick def 3 .) {search}"
    );
    let run = run_maude(&text, &[]);
    assert_eq!(run.status, 0, "{}", run.stderr);
    let times = run.stdout.lines().filter_map(|line| line.strip_prefix("R:Time --> ")?.split(' ').next()).join(" ");
    assert_eq!(times, "0 2 4 6 0 2 4 6 0 3 6");
}

/// The result of each call is the subject of the next, and both heaps are collected in between.
#[test]
fn meta_level_results_stay_distinct_across_collections() {
    let text = "
        mod COUNT is protecting NAT . sort Box . op box : Nat -> Box [ctor] . op wrap : Box -> Box [ctor] .
          rl [step] : box(N:Nat) => box(N:Nat + 3) . endm
        mod DRIVER is protecting META-LEVEL + COUNT . op iterate : Term Nat -> Term .
          eq iterate(T:Term, 0) = T:Term .
          eq iterate(T:Term, s N:Nat)
           = iterate(getTerm(metaXapply(upModule('COUNT, false), T:Term, 'step, none, 0, unbounded, 0)), N:Nat) .
        endm
        reduce downTerm(iterate(upTerm(wrap(box(1))), 3000), box(0)) .";
    assert_eq!(collect_results(text), ["Box: wrap(box(9001))"]);
}

/// `costly` takes 200,000 rewrites, so the limit allows no second evaluation. `first` passes through every tier.
#[test]
fn ground_term_is_reduced_once_for_all_functions_and_tiers() {
    let text = "
        fmod GROUND is protecting NAT .
          op costly : -> Nat . ops count first second : Nat Nat -> Nat . vars N S : Nat .
          eq costly = count(200000, 0) .
          eq count(0, S) = S . eq count(s N, S) = count(N, s S) .
          eq first(0, S) = S . eq first(s N, S) = first(N, S + costly) .
          eq second(0, S) = S . eq second(s N, S) = second(N, S + costly) .
        endfm
        reduce second(10, first(300000, 0)) .";
    let run = run_maude(text, &["--max-rewrites", "600000"]);
    assert!(run.stdout.contains(&format!("result NzNat: {}\n", 300_010u64 * 200_000)), "{}", run.stderr);
}
