//! usage: merc-peer strong|branching INPUT.aut OUTPUT.aut

use std::fs::File;

use merc_lts::{read_aut, write_aut};
use merc_reduction::{Equivalence, reduce_lts};
use merc_utilities::{MercError, Timing};

fn main() -> Result<(), MercError> {
    let [_, modulo, input, output] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: merc-peer strong|branching INPUT.aut OUTPUT.aut".into());
    };
    let equivalence = if modulo == "strong" { Equivalence::StrongBisim } else { Equivalence::BranchingBisim };
    let reduced = reduce_lts(read_aut(File::open(input)?)?, equivalence, false, &Timing::new());
    write_aut(&mut File::create(output)?, &reduced)
}
