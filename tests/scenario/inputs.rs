//! Inputs, their classes, and input files as people save them.

use super::{TestDirectory, assert_rejected, create_scenario, run_and_read_table, run_scenario};

const EXPECTED: [&str; 3] = ["input,weight,min", "{wait(2)},0.375,2", "{wait(7)},0.625,7"];

fn create_input_scenario(text: &str) -> TestDirectory {
    let directory = create_scenario("inputs = 'in.csv'", "");
    directory.write("in.csv", text);
    directory
}

#[test]
fn equal_normal_forms_merge_into_first_input() {
    let top =
        "inputs = ['{wait(2)}', { term = '{wait(7)}', weight = 2.5 }, { term = '{wait(1 + 1)}', weight = '1/2' }]";
    assert_eq!(run_and_read_table(&create_scenario(top, ""), &[], 3), EXPECTED);
}

#[test]
fn csv_dialects_yield_identical_results() {
    for text in [
        "term,weight\n{wait(2)},1.5\n{wait(7)},2.5\n",
        "\u{feff}Weight ; TERM\r\n1,5 ; {wait(2)}\r\n;\r\n\r\n2,5 ; {wait(7)}",
        "Requêtes de l'été\n\nterm\tweight\tremark\n{wait(2)}\t37.5%\tcafé\n\"{wait(7)}\"\t62.5 %\t\n",
        "term,weight\n{wait(2)},1\n{wait(7)},2.5\n\"{wait(sd(3, 1))}\",0.5\n",
        &format!("term\n{}{}", "{wait(2)}\n".repeat(3), "{wait(7)}\n".repeat(5)),
    ] {
        assert_eq!(run_and_read_table(&create_input_scenario(text), &[], 3), EXPECTED, "{text:?}");
    }
}

#[test]
fn rejects_invalid_or_ambiguous_input_files() {
    for (text, parts) in [
        ("term,wieght\n{wait(2)},3\n", &["unknown column `wieght`", "in.csv:1:6"][..]),
        ("{wait(2)},3\n{wait(3)},3\n", &["the column `term` is missing"]),
        ("term;weight\n{wait(2)};1,500\n", &["`1,500` is ambiguous", "in.csv:2"]),
        ("term,weight\n{wait(2)},-1\n", &["a weight is a number, zero or more", "in.csv:2:11"]),
        ("term,weight\n{wait(2)},0\n", &["every weight is zero"]),
        ("term,weight\n{wait(2)},0.2\n{wait(7)},\n", &["this row has no weight", "in.csv:3"]),
        ("term,weight\n,1\n", &["this row has no term"]),
        ("term,weight\n", &["there are no inputs"]),
        ("term,weight\n{wait(2)},1\n{wiat(2)},1\n", &["in.csv:3"]),
        ("term,name\n{wait(2)},a\n{wait(3)},a\n", &["two different inputs are named `a`", "in.csv:3"]),
    ] {
        assert_rejected(run_scenario(&create_input_scenario(text), &[]), parts);
    }
}
