//! Iterates over the units and commands of a text, expanding `load` and `sload` in place.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use tickwright_core::diagnostic::{Error, Result, Span};
use tickwright_maude_syntax::{Item, ModuleSource, Reader, Tokens, read_file};

/// Tried in turn after the name that `load` is given.
const EXTENSIONS: [&str; 5] = ["", ".maude", ".rtmaude", ".fm", ".obj"];

/// The files of Maude's library, each with the text that stands for it. Those without text are in the prelude.
const LIBRARY: [(&str, &str); 9] = [
    ("prelude", ""),
    ("model-checker", ""),
    ("term-order", ""),
    ("file", include_str!("library/file.maude")),
    ("socket", include_str!("library/socket.maude")),
    ("process", concat!(include_str!("library/socket.maude"), include_str!("library/process.maude"))),
    ("time", include_str!("library/time.maude")),
    ("smt", include_str!("library/smt.maude")),
    ("metaInterpreter", include_str!("library/meta-interpreter.maude")),
];

/// The files of Maude's library for unsupported features.
const UNSUPPORTED_LIBRARIES: [(&str, &str); 3] =
    [("prng", "external objects"), ("linear", "the Diophantine solver"), ("machine-int", "machine integers")];

pub enum Entry {
    Unit(ModuleSource),
    Command { tokens: Tokens, parenthesised: bool },
    Warning(Error),
}

struct Frame {
    reader: Reader,
    /// The canonical path, or `None` for text that is not from a file.
    file: Option<PathBuf>,
    /// The base directory of its `load` commands.
    directory: PathBuf,
}

#[derive(Default)]
pub struct Loader {
    frames: Vec<Frame>,
    /// The base directory for text that is not from a file.
    directory: PathBuf,
    /// Each file read so far, under its canonical path: the path that named it, and its text.
    loaded_files: IndexMap<PathBuf, (PathBuf, Span)>,
    loaded_libraries: HashSet<&'static str>,
}

impl Loader {
    pub fn push_text(&mut self, text: &Span) {
        self.frames.push(Frame { reader: Reader::new(text), file: None, directory: self.directory.clone() });
    }

    pub fn push_file(&mut self, path: &Path) -> Result<()> {
        self.push_loaded_file(path, canonicalize_path(path), read_file(path)?);
        Ok(())
    }

    /// Discards all unread input.
    pub fn discard_pending(&mut self) {
        self.frames.clear();
    }

    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.loaded_files.values().map(|(path, _)| path)
    }

    pub fn directory(&self) -> &Path {
        self.frames.last().map_or(&self.directory, |frame| &frame.directory)
    }

    /// Changes the base directory of the current file, or of the prompt.
    pub fn change_directory(&mut self, name: &Span) -> Result<()> {
        let directory = self.directory().join(name.text().trim_matches('"'));
        if !directory.is_dir() {
            return Err(name.error(format!("there is no directory {}", directory.display())));
        }
        if let Some(frame) = self.frames.last_mut() {
            frame.directory = directory.clone();
        }
        if self.frames.last().is_none_or(|frame| frame.file.is_none()) {
            self.directory = directory;
        }
        Ok(())
    }

    fn push_loaded_file(&mut self, path: &Path, canonical_path: PathBuf, text: Span) {
        // The database recognises an unchanged unit by the identity of its source.
        let earlier_text = self.loaded_files.get(&canonical_path).map(|(_, earlier)| earlier);
        let text = earlier_text.filter(|earlier| earlier.text() == text.text()).cloned().unwrap_or(text);
        let directory = path.parent().unwrap_or(path).to_owned();
        self.frames.push(Frame { reader: Reader::new(&text), file: Some(canonical_path.clone()), directory });
        self.loaded_files.insert(canonical_path, (path.to_owned(), text));
    }

    fn push_library(&mut self, (name, text): (&'static str, &str), once: bool) {
        if self.loaded_libraries.insert(name) || !once {
            let reader = Reader::new(&Span::from_string(format!("{name}.maude"), text));
            self.frames.push(Frame { reader, file: Some(name.into()), directory: PathBuf::from(self.directory()) });
        }
    }

    fn load_file(&mut self, name: &Span, once: bool) -> Result<()> {
        let stem = Path::new(name.text().trim_end_matches(".maude")).file_name().unwrap_or_default().to_string_lossy();
        let versionless = stem.trim_end_matches(|c: char| c.is_ascii_digit() || matches!(c, '.' | '-'));
        if matches!(versionless, "real-time-maude" | "full-maude") {
            return Ok(());
        }
        let library = LIBRARY.into_iter().find(|(file, _)| *file == stem);
        let Some(path) = self.locate_file(name.text()) else {
            return match UNSUPPORTED_LIBRARIES.iter().find(|(file, _)| *file == stem) {
                _ if let Some(library) = library => {
                    self.push_library(library, once);
                    Ok(())
                }
                Some((_, what)) => {
                    Err(name.error(format!("`{stem}` is Maude's file for {what}, which is not supported")))
                }
                None => Err(name.error(format!("cannot find {}", self.directory().join(name.text()).display()))),
            };
        };
        let text = read_file(&path).map_err(|error| error.with_span(name))?;
        let file = canonicalize_path(&path);
        if let Some(library) = library
            && (text.text().contains("id-hook") || text.text().contains("fmod TERM-ORDER"))
        {
            self.push_library(library, once);
            return Ok(());
        }
        if once && self.loaded_files.get(&file).is_some_and(|(_, old)| old.text() == text.text()) {
            return Ok(());
        }
        if self.frames.iter().any(|frame| frame.file.as_ref() == Some(&file)) {
            let error = name.error(format!("{} is loaded from within itself", path.display()));
            return Err(error.help("`sload` skips a file that has been loaded"));
        }
        self.push_loaded_file(&path, file, text);
        Ok(())
    }

    /// Searches the directory of the loading file, then the directories in `MAUDE_LIB`.
    fn locate_file(&self, name: &str) -> Option<PathBuf> {
        let home_path = name.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
        let library = std::env::var_os("MAUDE_LIB").unwrap_or_default();
        let libraries = std::env::split_paths(&library).filter(|directory| directory.is_absolute());
        let directories = std::iter::once(self.directory().to_owned()).chain(libraries);
        let stems = home_path.into_iter().chain(directories.map(|directory| directory.join(name)));
        let mut paths = stems.flat_map(|stem| {
            EXTENSIONS.map(|extension| {
                let mut path = stem.clone().into_os_string();
                path.push(extension);
                PathBuf::from(path)
            })
        });
        paths.find(|path| path.is_file())
    }
}

fn canonicalize_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

impl Iterator for Loader {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Result<Entry>> {
        loop {
            match self.frames.last_mut()?.reader.next() {
                None => _ = self.frames.pop(),
                Some(Err(error)) => return Some(Err(error)),
                Some(Ok(Item::Unit(unit))) => return Some(Ok(Entry::Unit(unit))),
                Some(Ok(Item::Command { tokens, parenthesised })) => {
                    return Some(Ok(Entry::Command { tokens, parenthesised }));
                }
                Some(Ok(Item::Warning(warning))) => return Some(Ok(Entry::Warning(warning))),
                Some(Ok(Item::Load { path, once })) => {
                    if let Err(error) = self.load_file(&path, once) {
                        return Some(Err(error));
                    }
                }
            }
        }
    }
}
