//! The explorer and the exact analyses, against brute force, closed forms and each other.

#[path = "../common/mod.rs"]
mod common;
mod limits;
mod ltl;
mod memory;
mod path_bounds;
mod reach;
mod safety;
mod table_system;
mod threads;

/// How many random cases to try. `CASES=100 cargo test --test exact` tries a hundred times as many.
fn scale_case_count(default_count: u64) -> u64 {
    default_count * std::env::var("CASES").map_or(1, |factor| factor.parse().unwrap())
}
