//! Atomic replacement of output files.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use tempfile::TempPath;
use tickwright_core::diagnostic::{Error, Result};

/// Writes every file under a temporary name. Only once all are complete does it remove `stale` and rename them.
pub fn replace_files(directory: &Path, files: &[(String, Cow<str>)], stale: &[String]) -> Result<()> {
    fs::create_dir_all(directory).map_err(|cause| create_write_error(directory, cause))?;
    let mut staged = Vec::new();
    for (name, content) in files {
        let target = directory.join(name);
        if let Some(temporary) =
            write_temporary_file(directory, &target, content).map_err(|cause| create_write_error(&target, cause))?
        {
            staged.push((temporary, target));
        }
    }
    for path in stale.iter().map(|name| directory.join(name)) {
        fs::remove_file(&path).map_err(|cause| create_write_error(&path, cause))?;
    }
    for (temporary, target) in staged {
        temporary.persist(&target).map_err(|persist_error| create_write_error(&target, persist_error.error))?;
    }
    Ok(())
}

/// Whether `path` is a regular file that contains exactly `content`.
pub fn has_content(path: &Path, content: &str) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() == content.len() as u64)
        && fs::read(path).is_ok_and(|bytes| bytes == content.as_bytes())
}

/// `None` if the file holds this content already.
fn write_temporary_file(directory: &Path, target: &Path, content: &str) -> io::Result<Option<TempPath>> {
    if has_content(target, content) {
        return Ok(None);
    }
    let old = target.metadata().ok();
    let temporary =
        tempfile::Builder::new().prefix(".unfinished-").make_in(directory, |path| File::create_new(path))?;
    let (mut file, path) = temporary.into_parts();
    file.write_all(content.as_bytes())?;
    if let Some(old) = old {
        file.set_permissions(old.permissions())?;
        // Some file systems report a full disk only on sync.
        file.sync_data()?;
    }
    Ok(Some(path))
}

fn create_write_error(path: &Path, cause: io::Error) -> Error {
    Error::input(format!("cannot write {}: {cause}", path.display()))
}
