//! The modules that every file may import. Within a module, the order of declarations decides the order of terms.
//!
//! Each unit starts in the first column, so the index needs no lexer, and a unit is tokenized when it is first used.

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use rustc_hash::FxHashMap;
use tickwright_core::diagnostic::Span;

use crate::reader::{Item, ModuleSource, Reader, find_closing_keyword};

/// The name and the text of each file.
const FILES: [(&str, &str); 15] = [
    ("booleans.maude", include_str!("booleans.maude")),
    ("numbers.maude", include_str!("numbers.maude")),
    ("strings.maude", include_str!("strings.maude")),
    ("theories.maude", include_str!("theories.maude")),
    ("lists.maude", include_str!("lists.maude")),
    ("sets.maude", include_str!("sets.maude")),
    ("maps.maude", include_str!("maps.maude")),
    ("objects.maude", include_str!("objects.maude")),
    ("temporal-logic.maude", include_str!("temporal-logic.maude")),
    ("time.maude", include_str!("time.maude")),
    ("simulation.maude", include_str!("simulation.maude")),
    ("queueing.maude", include_str!("queueing.maude")),
    ("reflection.maude", include_str!("reflection.maude")),
    ("meta-level.maude", include_str!("meta-level.maude")),
    ("timed-meta-level.maude", include_str!("timed-meta-level.maude")),
];

pub(crate) struct PreludeUnit {
    /// Its position among all units.
    pub rank: u64,
    pub includes_bool: bool,
    file_index: usize,
    /// From its keyword to the end of its file.
    range: Range<usize>,
    source: OnceLock<ModuleSource>,
}

/// The modules and then the views, by name.
static INDEX: LazyLock<[FxHashMap<&str, PreludeUnit>; 2]> = LazyLock::new(|| {
    let mut units = [FxHashMap::default(), FxHashMap::default()];
    for (file_index, (_, text)) in FILES.into_iter().enumerate() {
        let includes_bool = !text.starts_with("set include BOOL off");
        let line_starts = std::iter::once(0).chain(memchr::memchr_iter(b'\n', text.as_bytes()).map(|end| end + 1));
        for offset in line_starts.filter(|offset| matches!(text.as_bytes().get(*offset), Some(b'a'..=b'z'))) {
            let mut words = text[offset..].split([' ', '{', '\n']);
            if let Some(keyword) = words.next().filter(|word| find_closing_keyword(word).is_some()) {
                let (rank, range, source) =
                    ((units[0].len() + units[1].len()) as u64, offset..text.len(), OnceLock::new());
                let unit = PreludeUnit { rank, includes_bool, file_index, range, source };
                units[usize::from(keyword == "view")].insert(words.next().unwrap_or_default(), unit);
            }
        }
    }
    units
});

pub(crate) fn find_unit(is_view: bool, name: &str) -> Option<&'static PreludeUnit> {
    INDEX[usize::from(is_view)].get(name)
}

pub(crate) fn iter_names<'a>(is_view: bool) -> impl Iterator<Item = &'a str> {
    INDEX[usize::from(is_view)].keys().copied()
}

impl PreludeUnit {
    pub(crate) fn get_source(&self) -> &ModuleSource {
        static TEXTS: [OnceLock<Span>; FILES.len()] = [const { OnceLock::new() }; FILES.len()];
        self.source.get_or_init(|| {
            let (name, text) = FILES[self.file_index];
            let file = TEXTS[self.file_index].get_or_init(|| Span::from_string(name, text));
            match Reader::new(&file.slice(self.range.clone())).next() {
                Some(Ok(Item::Unit(unit))) => unit,
                other => unreachable!("the prelude file {name} has {other:?} where a unit starts"),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn index_has_every_unit_that_the_reader_finds() {
        let mut unit_count = 0;
        for (name, text) in FILES {
            for item in Reader::new(&Span::from_string(name, text)) {
                let Item::Unit(unit) = item.unwrap() else { continue };
                let indexed = find_unit(unit.keyword() == "view", unit.name()).unwrap();
                assert_eq!((indexed.rank, indexed.get_source().span().range()), (unit_count, unit.span().range()));
                unit_count += 1;
            }
        }
        assert_eq!((INDEX[0].len() + INDEX[1].len()) as u64, unit_count);
    }
}
