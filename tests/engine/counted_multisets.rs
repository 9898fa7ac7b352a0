//! Multisets with many copies of a few elements, against Petri nets that are kept as vectors of counts.

use std::collections::BTreeSet;
use std::fmt::Write;

use itertools::Itertools;
use rand::{RngExt, SeedableRng};
use tickwright_core::system::RandomGenerator;

const PLACES: usize = 4;
type Marking = [usize; PLACES];

const HEADER: &str = "protecting NAT . sorts Place Marking . subsort Place < Marking .
  op p : Nat -> Place [ctor] . op none : -> Marking [ctor] .
  op __ : Marking Marking -> Marking [ctor assoc comm id: none] .
  op copies : Nat Marking -> Marking . op count : Nat Marking -> Nat .
  vars I N : Nat . vars M K : Marking .
  eq copies(0, M) = none . eq copies(s N, M) = M copies(N, M) .
  eq count(I, p(I) M) = s count(I, M) . eq count(I, M) = 0 [owise] .";

fn format_marking(marking: &Marking) -> String {
    let tokens = (0..PLACES).flat_map(|place| std::iter::repeat_n(format!("p({place})"), marking[place]));
    tokens.chain(["none".to_owned()]).join(" ")
}

fn fire_transition(marking: &Marking, [consumed, produced]: &[Marking; 2]) -> Option<Marking> {
    let left: Option<Vec<usize>> = marking.iter().zip(consumed).map(|(has, needs)| has.checked_sub(*needs)).collect();
    left.map(|left| std::array::from_fn(|place| left[place] + produced[place]))
}

#[test]
fn a_search_finds_each_marking_once() {
    let mut random = RandomGenerator::seed_from_u64(5);
    let (mut text, mut expected) = (String::new(), Vec::new());
    for _ in 0..12 {
        let mut tokens = |count: usize| {
            let mut marking = [0; PLACES];
            (0..count).for_each(|_| marking[random.random_range(0..PLACES)] += 1);
            marking
        };
        // No transition adds tokens, so the net is bounded, and one takes some away, so it passes through each size.
        let transitions = [[tokens(2), tokens(2)], [tokens(1), tokens(1)], [tokens(3), tokens(1)]];
        let start = tokens(36);
        let rules = transitions
            .iter()
            .map(|[consumed, produced]| format!("rl {} => {} .", format_marking(consumed), format_marking(produced)));
        writeln!(text, "mod NET is {HEADER} {} endm search {} =>* M .", rules.format(" "), format_marking(&start))
            .unwrap();
        let (mut seen, mut pending) = (BTreeSet::from([start]), vec![start]);
        while let Some(marking) = pending.pop() {
            pending.extend(
                transitions.iter().filter_map(|it| fire_transition(&marking, it)).filter(|next| seen.insert(*next)),
            );
        }
        expected.push(seen.into_iter().collect_vec());
    }
    assert!(expected.iter().any(|markings| markings.len() > 500));
    let run = super::run_maude(&text, &[]);
    assert_eq!(run.status, 0, "{}", run.stderr);
    for (output, expected) in run.stdout.split("search in NET").skip(1).zip_eq(expected) {
        let read = |value: &str| std::array::from_fn(|place| value.matches(&format!("p({place})")).count());
        let actual: Vec<Marking> = output.split("M --> ").skip(1).map(read).sorted().collect();
        assert_eq!(actual, expected);
    }
}

#[test]
fn multiplicities_are_independent_of_construction_order() {
    let text = format!(
        "fmod M is {HEADER}
           op spread : Nat -> Marking . op doubled : Nat Marking -> Marking . op half : Marking -> Marking .
           eq spread(0) = none . eq spread(s N) = p(N) spread(N) .
           eq doubled(0, M) = M . eq doubled(s N, M) = doubled(N, M M) .
           eq half(M M) = M .
         endfm
         reduce count(2, copies(500, p(1) p(2) p(2))) .
         reduce count(3, copies(200, p(3)) spread(100) copies(50, p(3) p(200))) .
         reduce count(70, copies(30, spread(100))) .
         reduce count(1, doubled(10, p(0) p(1) p(1))) .
         reduce count(1, half(copies(20, p(0) p(1) p(1)))) .
         reduce copies(40, p(0) p(1)) == copies(40, p(1)) copies(2, copies(20, p(0))) .
         reduce copies(40, p(0) p(1)) == copies(41, p(1)) copies(39, p(0)) ."
    );
    let expected = ["NzNat: 1000", "NzNat: 251", "NzNat: 30", "NzNat: 2048", "NzNat: 20", "Bool: true", "Bool: false"];
    assert_eq!(super::collect_results(&text), expected);
}

#[test]
fn sort_depends_on_multiplicity() {
    let text = "fmod M is protecting NAT . sorts Odd Even Any . subsorts Odd Even < Any .
          op a : -> Odd . op __ : Any Any -> Any [assoc comm] .
          op __ : Odd Odd -> Even [ditto] . op __ : Even Even -> Even [ditto] . op __ : Odd Even -> Odd [ditto] .
          op copies : NzNat -> Any . var N : NzNat . eq copies(1) = a . eq copies(s N) = a copies(N) .
        endfm
        reduce copies(100) :: Even .
         reduce copies(101) :: Even .
         reduce copies(101) :: Odd .";
    assert_eq!(super::collect_results(text), ["Bool: true", "Bool: false", "Bool: true"]);
}

/// A long `rewrite` of a Petri net replays cached steps. A rule with a condition, which never applies, turns that off.
#[test]
fn cached_petri_net_steps_agree_with_the_general_search() {
    let run = |extra_rule: &str| {
        crate::collect_results(&format!(
            "mod NET is protecting NAT .
               sorts Place Marking . subsort Place < Marking .
               ops a b c d e unused : -> Place [ctor] .
               op box : Place -> Place [ctor] .
               op none : -> Marking [ctor] .
               op __ : Marking Marking -> Marking [ctor assoc comm id: none] .
               op _times_ : Nat Place -> Marking [prec 20] .
               var N : Nat . var P : Place . var M : Marking .
               eq 0 times P = none .
               eq (s N) times P = P (N times P) .
               rl a a b => c box(d) .
               rl c c c M => b b b a M .
               rl box(e) b => a a b .
               rl box(e) box(e) c => none .
               rl d => e .
               rl a => a a b .
               rl c => d .
               rl c => a .
               {extra_rule}
             endm
             rewrite [300] (30 times a) (7 times b) .
             continue 2001 .
             continue 1 .
             rewrite [3000] c ."
        ))
    };
    let cached = run("");
    assert_eq!(cached.len(), 4);
    assert_eq!(cached, run("crl unused => a if 1 < 0 ."));
}
