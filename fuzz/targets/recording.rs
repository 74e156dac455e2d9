//! A process's file, of the format version that its seeds have.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

/// One change in this many is to the framing. The rest are inside a block, where a checksum would otherwise stop them.
const FRAMING: u32 = 8;
/// How much a block can grow in one change.
const ROOM: usize = 64;

static DIRECTORY: LazyLock<tempfile::TempDir> =
    LazyLock::new(|| tempfile::tempdir_in("/dev/shm").expect("a temporary directory"));

fuzz_target!(|file: &[u8]| {
    std::fs::write(DIRECTORY.path().join("process.lrk"), file).expect("the directory is ours");
    leakrank::fuzzing::recording(DIRECTORY.path());
});

fuzz_mutator!(|file: &mut [u8], size: usize, max_size: usize, seed: u32| {
    if seed.is_multiple_of(FRAMING) {
        return fuzzer_mutate(file, size, max_size);
    }
    let changed = leakrank::fuzzing::with_changed_block(&file[..size], (seed / FRAMING) as usize, |block| {
        let size = block.len();
        block.resize(size + ROOM, 0);
        let size = fuzzer_mutate(block, size, size + ROOM);
        block.truncate(size);
    });
    let size = changed.len().min(max_size);
    file[..size].copy_from_slice(&changed[..size]);
    size
});
