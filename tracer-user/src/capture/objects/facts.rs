//! What an object's file says of whose it is.

use std::path::Path;

use super::elf::Object;
use crate::model::ModuleFacts;

/// A library lies at most this far below its environment's top, as in `lib/openmpi/mca_btl_self.so`.
const ENVIRONMENT_DEPTH: usize = 3;

pub fn of(object: &Object) -> ModuleFacts {
    let has_version = |name: &str| name.split_once(".so.").is_some_and(|(_, rest)| rest.starts_with(char::is_numeric));
    let mut tops = Path::new(&object.path).ancestors().skip(2).take(ENVIRONMENT_DEPTH - 1);
    let mut has_mpi = false;
    object.functions(|function| has_mpi |= function.name == "PMPI_Init");
    ModuleFacts {
        has_versioned_soname: object.soname().is_some_and(has_version),
        has_mpi,
        is_in_environment: tops.any(|top| top.join("conda-meta").is_dir()),
    }
}
