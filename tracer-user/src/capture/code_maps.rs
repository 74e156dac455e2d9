//! Lists the code that a process has mapped from files.
//!
//! A job waits for this at each library that it loads. The text of `maps` takes ten times as long as asking for the
//! code alone, which Linux allows from 6.11.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd as _;

use super::procfs::{Mapping, Proc};

/// One mapping of code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CodeMap {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub inode: u64,
    /// Empty if it was not asked for.
    pub path: String,
}

/// The mappings in order of address, with the paths of those that `wants_path` accepts. Empty if the process has gone.
pub fn list(process: &Proc, wants_path: impl Fn(&CodeMap) -> bool) -> Vec<CodeMap> {
    ask(process, wants_path).unwrap_or_else(|_| read(process))
}

/// The mapping that holds a function of this process.
pub fn own_at(address: u64) -> Option<CodeMap> {
    let holds = |code: &CodeMap| (code.start..code.end).contains(&address);
    list(&Proc::own(), holds).into_iter().find(holds)
}

fn read(process: &Proc) -> Vec<CodeMap> {
    let own = |Mapping { start, end, offset, inode, path, .. }: Mapping<'_>| CodeMap {
        start,
        end,
        offset,
        inode,
        path: path.to_owned(),
    };
    process.text("maps").lines().filter_map(Mapping::parse).filter(Mapping::is_code).map(own).collect()
}

fn ask(process: &Proc, wants_path: impl Fn(&CodeMap) -> bool) -> io::Result<Vec<CodeMap>> {
    let (maps, mut found) = (File::open(process.path("maps"))?, Vec::<CodeMap>::new());
    loop {
        match next(&maps, found.last().map_or(0, |last| last.end), &mut []) {
            Ok(code) if wants_path(&code) => found.push(next(&maps, code.start, &mut [0; libc::PATH_MAX as usize])?),
            Ok(code) => found.push(code),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(found),
            Err(error) => return Err(error),
        }
    }
}

/// The first mapping of code that ends after `address`. Its path is read through `name`, unless that is empty.
fn next(maps: &File, address: u64, name: &mut [u8]) -> io::Result<CodeMap> {
    const PROCMAP_QUERY: libc::c_ulong = 0xc068_6611;
    /// Executable, at or after the address, and backed by a file.
    const WANTED: u64 = 0x04 | 0x10 | 0x20;
    // `struct procmap_query`, as words.
    let mut query = [0u64; 13];
    (query[0], query[1], query[2]) = (size_of_val(&query) as u64, WANTED, address);
    if !name.is_empty() {
        (query[10], query[11]) = (name.len() as u64, name.as_mut_ptr() as u64);
    }
    // SAFETY: the structure has the size that it states, and the buffer that it may name is live and as long as it says.
    if unsafe { libc::ioctl(maps.as_raw_fd(), PROCMAP_QUERY, query.as_mut_ptr()) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let path = String::from_utf8_lossy(name.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned();
    Ok(CodeMap { start: query[3], end: query[4], offset: query[7], inode: query[8], path })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn asking_the_kernel_finds_what_the_text_lists() {
        let (own, here) = (Proc::own(), list as fn(&Proc, fn(&CodeMap) -> bool) -> _ as usize as u64);
        assert_eq!(list(&own, |_| true), read(&own));
        assert_eq!(own_at(here).map(|code| code.path), own.executable());
    }
}
