//! `symbolize`: names, from debug files, the frames that could not be named while the job ran.

mod debug_files;
mod debuginfod;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;

use self::debug_files::{DebugFile, DebugFiles};
use super::objects::Namer;
use crate::model::{AddedNames, Module, Symbol};
use crate::recording::Recording;

/// What became of one module that lacked source lines.
pub struct Attempt {
    pub module: Module,
    /// How many of its frames had no line, and how many of those no name either.
    pub without_line: usize,
    pub without_name: usize,
    pub gain: Option<Gain>,
    /// Files that were refused, and servers that failed.
    pub problems: Vec<String>,
}

/// What a debug file has added.
pub struct Gain {
    /// Its path or address.
    pub source: String,
    pub lines: usize,
    pub names: usize,
    symbols: BTreeMap<u32, Vec<Symbol>>,
}

/// Adds to a recording what files of the very same builds can tell.
pub fn symbolize(recording: &Recording, debug_directories: &[PathBuf]) -> Result<Vec<Attempt>> {
    let mut files = DebugFiles::new(debug_directories)?;
    let (mut attempts, mut added) = (Vec::new(), AddedNames::new());
    for (module, frames) in recording.wanted_names() {
        let mut problems = Vec::new();
        let nearby = files.nearby(&module, &mut problems);
        let gains = nearby.into_iter().filter_map(|file| gain_from(file, &frames, &mut files, &mut problems));
        let mut gain = gains.max_by_key(|gain| (gain.lines, gain.names));
        if gain.as_ref().is_none_or(|gain| gain.lines == 0)
            && let Some(file) = module.build_id.as_deref().and_then(|id| files.download(id, &mut problems))
        {
            gain = gain_from(file, &frames, &mut files, &mut problems).or(gain);
        }
        if let Some(gain) = &mut gain {
            added.entry(module.build_hash).or_default().append(&mut gain.symbols);
        }
        let without_name = frames.values().filter(|is_named| !**is_named).count();
        attempts.push(Attempt { module, without_line: frames.len(), without_name, gain, problems });
    }
    if !added.is_empty() {
        recording.add_names(added)?;
    }
    Ok(attempts)
}

/// `frames` says of each offset whether it has a name already. `None` if the file adds nothing.
fn gain_from(
    file: DebugFile,
    frames: &BTreeMap<u32, bool>,
    files: &mut DebugFiles,
    problems: &mut Vec<String>,
) -> Option<Gain> {
    let shared_part = files.with_shared_part(&file, problems);
    let offsets: Vec<u32> = frames.keys().copied().collect();
    let found = Namer::new(&file.object, Some(shared_part)).name(&file.object, &offsets);
    let mut gain = Gain { source: file.source, lines: 0, names: 0, symbols: BTreeMap::new() };
    for ((&offset, &was_named), symbols) in frames.iter().zip(found) {
        let has_new_line = symbols.iter().any(|symbol| symbol.line != 0);
        let has_new_name = !was_named && !symbols.is_empty();
        gain.lines += usize::from(has_new_line);
        gain.names += usize::from(has_new_name);
        if has_new_line || has_new_name {
            gain.symbols.insert(offset, symbols);
        }
    }
    (!gain.symbols.is_empty()).then_some(gain)
}
