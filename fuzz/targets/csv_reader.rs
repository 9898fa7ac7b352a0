//! CSV as users save it, read as results are: an empty line at the end makes no difference.
#![no_main]

use tickwright::scenario::KINDS;
use tickwright_core::table::Verdict;
use tickwright_fuzz::{render_error, write_file};
use tickwright_report::compare::{self, Options};

libfuzzer_sys::fuzz_target!(|content: &[u8]| {
    // In UTF-16, one more byte is no line feed.
    let end: &[u8] = if matches!(content, [0xfe, 0xff, ..] | [0xff, 0xfe, ..]) { b"" } else { b"\n" };
    let (old, new) = (write_file("old.csv", content), write_file("new.csv", &[content, end].concat()));
    if let Some(comparison) = render_error(compare::compare_paths(&old, &new, &Options::default(), &KINDS)) {
        assert_ne!(comparison.verdict, Verdict::Violated, "{comparison}");
    }
});
