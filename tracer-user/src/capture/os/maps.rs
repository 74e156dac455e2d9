//! What a process has mapped.
//!
//! A job waits for the list of its code at each library that it loads. The text of `maps` takes ten times as long as asking for the
//! code alone, which Linux allows from 6.11.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd as _;

use super::Proc;

/// One line of `maps`.
#[derive(Clone, Debug)]
pub struct Mapping<'a> {
    pub start: u64,
    pub end: u64,
    pub permissions: &'a str,
    pub offset: u64,
    pub inode: u64,
    pub path: &'a str,
}

impl<'a> Mapping<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let (start, end, permissions, offset) = (hex(start)?, hex(end)?, fields.next()?, hex(fields.next()?)?);
        let inode = fields.nth(1)?.parse().ok()?;
        Some(Self { start, end, permissions, offset, inode, path: fields.next().unwrap_or_default().trim_start() })
    }

    /// Whether it is the inaccessible gap that lies below a thread's stack.
    pub fn is_guard_of(&self, above: &Self) -> bool {
        const GUARD_BYTES: u64 = 64 << 10;
        self.permissions == "---p" && self.end == above.start && self.end - self.start <= GUARD_BYTES
    }

    pub fn is_code(&self) -> bool {
        self.inode != 0 && self.permissions.as_bytes().get(2) == Some(&b'x')
    }
}

/// The addresses of all that a process has mapped.
pub fn ranges(process: &Proc) -> Vec<Range<u64>> {
    process.living().text("maps").lines().filter_map(Mapping::parse).map(|mapping| mapping.start..mapping.end).collect()
}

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

/// The mappings of code in order of address, with the paths of those that `wants_path` accepts. Empty if the process has gone.
pub fn code(process: &Proc, wants_path: impl Fn(&CodeMap) -> bool) -> Vec<CodeMap> {
    ask(process, wants_path).unwrap_or_else(|_| read(process))
}

/// The mapping that holds a function of this process.
pub fn own_at(address: u64) -> Option<CodeMap> {
    let holds = |found: &CodeMap| (found.start..found.end).contains(&address);
    code(&Proc::own(), holds).into_iter().find(holds)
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
    // SAFETY: the structure is integers, for which zero is a value.
    let mut query: libc::procmap_query = unsafe { std::mem::zeroed() };
    query.size = size_of_val(&query) as u64;
    query.query_addr = address;
    query.query_flags = u64::from(
        libc::PROCMAP_QUERY_VMA_EXECUTABLE
            | libc::PROCMAP_QUERY_COVERING_OR_NEXT_VMA
            | libc::PROCMAP_QUERY_FILE_BACKED_VMA,
    );
    if !name.is_empty() {
        query.vma_name_addr = name.as_mut_ptr() as u64;
        query.vma_name_size = name.len() as u32;
    }
    // SAFETY: the structure has the size that it states, and the buffer that it may name is live and as long as it says.
    if unsafe { libc::ioctl(maps.as_raw_fd(), libc::PROCMAP_QUERY, &raw mut query) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let path = String::from_utf8_lossy(name.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned();
    Ok(CodeMap { start: query.vma_start, end: query.vma_end, offset: query.vma_offset, inode: query.inode, path })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn asking_the_kernel_finds_what_the_text_lists() {
        let (own, here) = (Proc::own(), code as fn(&Proc, fn(&CodeMap) -> bool) -> _ as usize as u64);
        assert_eq!(code(&own, |_| true), read(&own));
        assert_eq!(own_at(here).map(|found| found.path), own.executable());
    }
}
