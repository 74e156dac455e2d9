//! The names that `leakrank symbolize` adds to a recording. They have a file of their own, which is replaced in one step, so
//! that no process's file is ever written to again.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write as _};
use std::path::Path;

use super::files;
use super::format::v2;
use crate::model::{AddedNames, Module};

/// What is sound of the names in `directory`, and whether that is all of them.
pub(super) fn read(directory: &Path) -> (AddedNames, bool) {
    match files::read(&directory.join(files::NAMES_FILE)) {
        Ok(bytes) => v2::read_names(&bytes),
        Err(error) => (AddedNames::new(), error.kind() == io::ErrorKind::NotFound),
    }
}

/// Whoever may read `model`, a process's file, may read the names too.
pub(super) fn write(directory: &Path, names: &AddedNames, model: &Path) -> io::Result<()> {
    let mut file = tempfile::Builder::new().prefix(".symbols").tempfile_in(directory)?;
    file.write_all(&v2::write_names(names))?;
    file.as_file().set_permissions(fs::metadata(model)?.permissions())?;
    file.as_file().sync_all()?;
    file.persist(directory.join(files::NAMES_FILE))?;
    Ok(())
}

/// For each module, the offsets of the frames that have no source line, and whether each has a name.
pub type WantedNames = BTreeMap<Module, BTreeMap<u32, bool>>;
