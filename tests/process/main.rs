//! Process networks, active objects, and the equivalences of their state graphs.

#[path = "../common/mod.rs"]
mod common;

mod abs;
mod aut;
mod bisimulation;
mod ccl;
mod scenarios;

use common::{CommandOutput, TestDirectory};

/// A model and the one analysis that was run on it, which is named `a`.
struct Case {
    directory: TestDirectory,
    run: CommandOutput,
}

impl Case {
    /// The first file is the model. `keys` are the scenario's own, and `analysis` those of its table.
    fn run_analysis(files: &[(&str, &str)], keys: &str, analysis: &str) -> Case {
        Case::run_with_options(files, keys, analysis, &[])
    }

    fn run_with_options(files: &[(&str, &str)], keys: &str, analysis: &str, options: &[&str]) -> Case {
        let directory = TestDirectory::with_files(files);
        directory.write("s.toml", format!("model = '{}'\n{keys}\n[[analysis]]\nname = 'a'\n{analysis}", files[0].0));
        let run = directory.run(&[&["run", "s.toml", "--out", "out"], options].concat());
        Case { directory, run }
    }

    fn read_column(&self, name: &str) -> Vec<String> {
        self.read_table_column("a", name)
    }

    fn read_table_column(&self, table: &str, name: &str) -> Vec<String> {
        let file = self.directory.path(&format!("out/{table}.csv"));
        let mut reader = csv::Reader::from_path(file).unwrap_or_else(|_| panic!("{}", self.run.stderr));
        let column = reader.headers().unwrap().iter().position(|header| header == name).unwrap();
        reader.records().map(|row| row.unwrap()[column].to_owned()).collect()
    }

    fn read_cell(&self, name: &str) -> String {
        self.read_column(name).remove(0)
    }

    fn read_graph_size(&self) -> [u64; 2] {
        ["states", "transitions"].map(|name| self.read_cell(name).parse().unwrap())
    }

    #[track_caller]
    fn assert_rejected(&self, status: i32, message: &str) {
        assert!(self.run.status == status && self.run.stderr.contains(message), "{message}:\n{}", self.run.stderr);
    }
}

/// Returns `text` with a byte order mark and CRLF line endings.
fn to_windows_text(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
}
