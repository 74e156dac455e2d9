//! Finds the files of a build. Their names and places only say where to look: what counts is the build id inside.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use foldhash::HashMap;
use tempfile::TempDir;
use walkdir::WalkDir;
use xxhash_rust::xxh3::xxh3_64;

use super::debuginfod::Servers;
use crate::capture::objects::{Object, SYSTEM_DEBUG_DIRECTORY};
use crate::model::Module;
use crate::units::hex;

pub struct DebugFile {
    pub object: Object,
    /// Its path or address.
    pub source: String,
}

pub struct DebugFiles {
    /// The ELF files under the user's directories, each with its build's hash.
    given: Vec<(PathBuf, u64)>,
    servers: Servers,
    /// Laid out as a system's debug directory, for downloads and links.
    scratch: TempDir,
    /// Where each download came from, by its build id.
    downloads: HashMap<Vec<u8>, String>,
}

fn open(path: &Path) -> Option<Object> {
    // A FIFO would keep us waiting.
    Object::new(path.is_file().then(|| File::open(path).ok())??, &path.to_string_lossy(), 0)
}

/// Where a debug directory has the file of a build id.
fn by_build_id(directory: &Path, id: &[u8]) -> PathBuf {
    let (first, rest) = id.split_at(id.len().min(1));
    directory.join(format!(".build-id/{}/{}.debug", hex(first), hex(rest)))
}

fn refusal(source: &str, object: &Object) -> String {
    let id = object.build_id.as_deref().map_or("no build id".to_owned(), |id| format!("build id {}", hex(id)));
    format!("{source} was refused: it is of another build, with {id}")
}

impl DebugFiles {
    pub fn new(directories: &[PathBuf]) -> Result<Self> {
        let mut given = Vec::new();
        for directory in directories {
            directory.metadata().with_context(|| format!("cannot read {}; check --debug-dir", directory.display()))?;
            for entry in WalkDir::new(directory).follow_links(true).sort_by_file_name() {
                match entry {
                    Ok(entry) => given.extend(open(entry.path()).map(|object| (entry.into_path(), object.build_hash))),
                    Err(error) => crate::say(format_args!("passed over: {error}")),
                }
            }
        }
        let scratch = tempfile::tempdir().context("no temporary directory can be made. Set TMPDIR")?;
        Ok(Self { given, servers: Servers::from_environment(), scratch, downloads: HashMap::default() })
    }

    /// The files of a module's build that are on this host.
    pub fn nearby(&self, module: &Module, problems: &mut Vec<String>) -> Vec<DebugFile> {
        let name = Path::new(&module.path).file_name().unwrap_or_default();
        let seems_meant = |path: &Path| {
            let is_under_its_id =
                module.build_id.as_ref().is_some_and(|id| path.ends_with(by_build_id(Path::new(""), id)));
            is_under_its_id || [path.file_name(), path.file_stem()].contains(&Some(name))
        };
        let given = self.given.iter().filter(|(path, hash)| *hash == module.build_hash || seems_meant(path));
        let installed = module.build_id.iter().map(|id| by_build_id(SYSTEM_DEBUG_DIRECTORY.as_ref(), id));
        let own = [format!("{SYSTEM_DEBUG_DIRECTORY}{}.debug", module.path), module.path.clone()].map(PathBuf::from);
        let mut found = Vec::new();
        for object in given.map(|(path, _)| path.clone()).chain(installed).chain(own).filter_map(|path| open(&path)) {
            if object.build_hash == module.build_hash {
                found.push(DebugFile { source: object.path.clone(), object });
            } else {
                problems.push(refusal(&object.path, &object));
            }
        }
        found
    }

    /// The debug file of a build, from the first server that has it.
    pub fn download(&mut self, id: &[u8], problems: &mut Vec<String>) -> Option<DebugFile> {
        let path = self.place_for(id)?;
        if !self.downloads.contains_key(id) {
            let is_right = |source: &str| match open(&path) {
                Some(object) if object.build_id.as_deref() == Some(id) => Ok(()),
                Some(object) => Err(refusal(source, &object)),
                None => Err(format!("{source} was refused: it is no ELF file")),
            };
            let source = self.servers.fetch(id, &path, is_right, problems);
            if source.is_none() {
                _ = fs::remove_file(&path);
            }
            self.downloads.insert(id.to_vec(), source?);
        }
        Some(DebugFile { object: open(&path)?, source: self.downloads[id].clone() })
    }

    /// Distributions move what the debug files of a package have in common into one more. Returns a debug directory that
    /// has it, if there is one to be found.
    pub fn with_shared_part(&mut self, file: &DebugFile, problems: &mut Vec<String>) -> PathBuf {
        // The section holds a path, a NUL and a build id.
        let id = file.object.section(".gnu_debugaltlink").splitn(2, |&byte| byte == 0).nth(1).unwrap_or_default();
        if !id.is_empty() && !by_build_id(SYSTEM_DEBUG_DIRECTORY.as_ref(), id).exists() {
            let given = self.given.iter().find(|(_, hash)| *hash == xxh3_64(id));
            match given.and_then(|(path, _)| path.canonicalize().ok()).zip(self.place_for(id)) {
                Some((path, place)) => _ = std::os::unix::fs::symlink(path, place),
                None => _ = self.download(id, problems),
            }
        }
        self.scratch.path().to_owned()
    }

    fn place_for(&self, id: &[u8]) -> Option<PathBuf> {
        let path = by_build_id(self.scratch.path(), id);
        fs::create_dir_all(path.parent()?).ok()?;
        Some(path)
    }
}
