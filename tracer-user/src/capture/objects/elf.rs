//! An executable or library that a traced process has mapped.

use std::fs::{File, Metadata};
use std::ops::Range;
use std::os::fd::AsRawFd as _;
use std::os::unix::fs::MetadataExt as _;
use std::path::PathBuf;
use std::time::SystemTime;

use gimli::{BaseAddresses, EhFrame, EhFrameHdr, FrameDescriptionEntry, LittleEndian, UnwindSection as _};
use object::elf::{
    DT_SONAME, PF_W, PF_X, PT_GNU_EH_FRAME, PT_INTERP, PT_LOAD, PT_TLS, ProgramHeader64, STT_FUNC, STT_OBJECT, STT_TLS,
};
use object::read::elf::{Dyn as _, ElfFile64, ProgramHeader as _, Rela as _, SectionHeader as _, Sym as _};
use object::{LittleEndian as Le, Object as _, ObjectSection as _, ObjectSymbol as _, ObjectSymbolTable as _};
use tracer_common::arch::cfi::Bytes;
use tracer_common::arch::{ELF_MACHINE, PAGE};
use xxhash_rust::xxh3::Xxh3;

use crate::capture::os::mapped_files::MappedFile;

/// A long read gives its pages back after so many bytes of code, or so many symbols or relocations.
const BYTES_AT_ONCE: usize = 4 << 20;
const SYMBOLS_AT_ONCE: usize = 1 << 14;

/// A file as it was at one moment. One that is rewritten in place is another version.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileVersion {
    device: u64,
    inode: u64,
    bytes: u64,
    modified: Option<SystemTime>,
}

impl FileVersion {
    pub fn of(found: &Metadata) -> Self {
        Self { device: found.dev(), inode: found.ino(), bytes: found.len(), modified: found.modified().ok() }
    }
}

/// An open ELF file. Holding it open keeps the very bytes that the process runs, even once the path is rebuilt.
pub struct Object {
    /// The tracer's number for it, from 1.
    pub number: u32,
    /// As the process named it.
    pub path: String,
    /// The GNU build id.
    pub build_id: Option<Vec<u8>>,
    /// The same for every copy of one build, with a build id or without.
    pub build_hash: u64,
    pub entry: u64,
    file: File,
    version: FileVersion,
    bytes: MappedFile,
    segments: Vec<ProgramHeader64<Le>>,
}

/// A function in a symbol table, or a variable.
#[derive(Clone, Copy)]
pub struct Function<'a> {
    pub name: &'a str,
    pub address: u64,
    pub size: u64,
    /// Kept only for programs linked against an old release of the library.
    pub is_obsolete: bool,
}

/// A slot that the loader fills.
pub struct Relocation {
    pub kind: u32,
    pub slot: u64,
    /// The symbol's value and the addend.
    pub value: u64,
}

/// The unwind information of one function.
pub struct UnwindEntry<'a> {
    pub section: EhFrame<Bytes<'a>>,
    pub bases: BaseAddresses,
    pub entry: FrameDescriptionEntry<Bytes<'a>>,
}

impl Object {
    /// `None` if the file is not an ELF file for this architecture.
    pub fn new(file: File, path: &str, number: u32) -> Option<Self> {
        let version = FileVersion::of(&file.metadata().ok()?);
        let bytes = MappedFile::new(&file).ok()?;
        let elf =
            ElfFile64::<Le>::parse(&*bytes).ok().filter(|elf| elf.elf_header().e_machine.get(Le) == ELF_MACHINE)?;
        let code = || elf.section_by_name(".text").and_then(|section| section.data().ok()).unwrap_or(&bytes);
        let build_id = elf.build_id().ok().flatten().map(<[u8]>::to_vec);
        let mut hasher = Xxh3::new();
        for part in build_id.as_deref().unwrap_or_else(code).chunks(BYTES_AT_ONCE) {
            hasher.update(part);
            bytes.release();
        }
        let build_hash = hasher.digest();
        let (entry, segments) = (elf.entry(), elf.elf_program_headers().to_vec());
        Some(Self { number, path: path.to_owned(), build_id, build_hash, entry, file, version, bytes, segments })
    }

    fn elf(&self) -> Option<ElfFile64<'_, Le>> {
        ElfFile64::parse(&*self.bytes).ok()
    }

    /// Whether its file has been written to, so that nothing read from it can be trusted. A new time alone, as `touch`
    /// gives, is no change if the build id is still there.
    pub fn has_changed(&self) -> bool {
        let Ok(now) = self.file.metadata().map(|found| FileVersion::of(&found)) else { return false };
        let is_same_build =
            || self.build_id.is_some() && self.elf().and_then(|elf| elf.build_id().ok()?) == self.build_id.as_deref();
        now != self.version && !(now.bytes == self.version.bytes && is_same_build())
    }

    /// Whether it takes room only because it is open here: it is a copy in memory, or has been deleted.
    pub fn has_no_name(&self) -> bool {
        self.file.metadata().is_ok_and(|found| found.nlink() == 0)
    }

    /// A path that opens this very file.
    pub fn handle(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.file.as_raw_fd()).into()
    }

    /// Gives back the pages that reading the file has brought into this process.
    pub fn release_pages(&self) {
        self.bytes.release();
    }

    fn release_after(&self, entries: usize) {
        if entries % SYMBOLS_AT_ONCE == SYMBOLS_AT_ONCE - 1 {
            self.release_pages();
        }
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = &ProgramHeader64<Le>> {
        self.segments.iter().filter(move |segment| segment.p_type(Le) == kind)
    }

    fn code_segments(&self) -> impl Iterator<Item = &ProgramHeader64<Le>> {
        self.segments(PT_LOAD).filter(|segment| segment.p_flags(Le) & PF_X != 0)
    }

    fn span<'a>(segments: impl Iterator<Item = &'a ProgramHeader64<Le>>) -> Range<u64> {
        let ranges =
            segments.map(|segment| segment.p_vaddr(Le)..segment.p_vaddr(Le).saturating_add(segment.p_memsz(Le)));
        ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
    }

    /// The addresses of its code.
    pub fn code_range(&self) -> Range<u64> {
        Self::span(self.code_segments())
    }

    /// The addresses of its variables.
    pub fn writable_range(&self) -> Range<u64> {
        Self::span(self.segments(PT_LOAD).filter(|segment| segment.p_flags(Le) & PF_W != 0))
    }

    /// The addresses of its code and data.
    pub fn whole_range(&self) -> Range<u64> {
        Self::span(self.segments(PT_LOAD))
    }

    /// Whether it runs without the dynamic loader, if it is an executable.
    pub fn is_static(&self) -> bool {
        self.segments(PT_INTERP).next().is_none()
    }

    /// The load bias, given that the page of code at `offset` in the file is mapped at `address`.
    pub fn bias(&self, address: u64, offset: u64) -> Option<u64> {
        let holds = |segment: &&ProgramHeader64<Le>| {
            (segment.p_offset(Le) & !(PAGE - 1)..segment.p_offset(Le).saturating_add(segment.p_filesz(Le)))
                .contains(&offset)
        };
        let segment = self.code_segments().find(holds)?;
        Some(address.wrapping_sub(offset).wrapping_add(segment.p_offset(Le)).wrapping_sub(segment.p_vaddr(Le)))
    }

    /// Where `address` is in the file, up to the end of its segment.
    pub fn file_range(&self, address: u64) -> Option<Range<u64>> {
        let segment =
            self.segments(PT_LOAD).find(|segment| address.wrapping_sub(segment.p_vaddr(Le)) < segment.p_filesz(Le))?;
        let start = segment.p_offset(Le);
        Some(start.checked_add(address - segment.p_vaddr(Le))?..start.checked_add(segment.p_filesz(Le))?)
    }

    /// The bytes from `address` to the end of its segment.
    pub fn bytes_at(&self, address: u64) -> &[u8] {
        self.file_range(address)
            .and_then(|range| self.bytes.get(range.start as usize..range.end as usize))
            .unwrap_or_default()
    }

    /// Zero if the file has none there.
    pub fn word_at(&self, address: u64) -> u64 {
        self.bytes_at(address).first_chunk().map_or(0, |&word| u64::from_le_bytes(word))
    }

    /// Visits the functions of both symbol tables, so most are seen twice.
    pub fn functions<'a>(&'a self, mut visit: impl FnMut(Function<'a>)) {
        self.symbols(|kind, _| kind == STT_FUNC, |function, _| visit(function));
    }

    /// Visits the functions and all variables.
    pub fn definitions<'a>(&'a self, mut visit: impl FnMut(Function<'a>)) {
        self.symbols(|kind, _| kind == STT_FUNC || kind == STT_OBJECT, |symbol, _| visit(symbol));
    }

    /// Visits the variables that can be written, and says of each whether it is thread-local.
    pub fn variables<'a>(&'a self, mut visit: impl FnMut(Function<'a>, bool)) {
        let writable = self.writable_range();
        let is_wanted = |kind, address| kind == STT_TLS || (kind == STT_OBJECT && writable.contains(&address));
        self.symbols(is_wanted, |variable, kind| visit(variable, kind == STT_TLS));
    }

    /// Visits the symbols whose type and address are wanted, with their type.
    fn symbols<'a>(&'a self, is_wanted: impl Fn(u8, u64) -> bool, mut visit: impl FnMut(Function<'a>, u8)) {
        let Some(elf) = self.elf() else { return };
        let versions = elf.elf_section_table().versions(Le, elf.data()).ok().flatten();
        for (table, versions) in [(elf.elf_dynamic_symbol_table(), versions.as_ref()), (elf.elf_symbol_table(), None)] {
            for (index, symbol) in table
                .enumerate()
                .inspect(|(index, _)| self.release_after(index.0))
                .filter(|(_, symbol)| is_wanted(symbol.st_type(), symbol.st_value(Le)) && !symbol.is_undefined(Le))
            {
                if let Some(name) = symbol.name(Le, table.strings()).ok().and_then(|name| str::from_utf8(name).ok()) {
                    let is_obsolete = versions.is_some_and(|versions| versions.version_index(Le, index).is_hidden());
                    visit(
                        Function { name, address: symbol.st_value(Le), size: symbol.st_size(Le), is_obsolete },
                        symbol.st_type(),
                    );
                }
            }
        }
    }

    /// Where in the file a name is that one of the visits above has given.
    pub fn place_of(&self, name: &str) -> Range<u32> {
        let start = self.bytes.element_offset(name.as_bytes().first().unwrap_or(&0)).unwrap_or(0);
        u32::try_from(start + name.len()).map_or(0..0, |end| start as u32..end)
    }

    pub fn name_at(&self, place: Range<u32>) -> &str {
        self.bytes
            .get(place.start as usize..place.end as usize)
            .and_then(|name| str::from_utf8(name).ok())
            .unwrap_or_default()
    }

    /// Empty if there is none that can be read in place.
    pub fn section(&self, name: &str) -> &[u8] {
        let data = || self.elf()?.section_by_name(name)?.compressed_data().ok();
        data().filter(|found| found.format == object::CompressionFormat::None).map_or(&[], |found| found.data)
    }

    /// What its compressed sections come to once they are unpacked.
    pub fn compressed_bytes(&self) -> u64 {
        let Some(elf) = self.elf() else { return 0 };
        let ranges = elf.sections().filter_map(|section| section.compressed_file_range().ok());
        let compressed = ranges.filter(|range| range.format != object::CompressionFormat::None);
        compressed.map(|range| range.uncompressed_size.min(u32::MAX.into())).sum()
    }

    /// The name by which programs ask for it, if it is a library that has one.
    pub fn soname(&self) -> Option<&str> {
        let elf = self.elf()?;
        let (entries, link) = elf.elf_section_table().dynamic(Le, elf.data()).ok()??;
        let strings = elf.elf_section_table().strings(Le, elf.data(), link).ok()?;
        let entry = entries.iter().find(|entry| entry.tag(Le) == DT_SONAME)?;
        str::from_utf8(entry.string(Le, strings).ok()?).ok()
    }

    /// The room that its thread-locals take in each thread.
    pub fn thread_local_bytes(&self) -> Option<u64> {
        let segment = self.segments(PT_TLS).next()?;
        segment.p_memsz(Le).checked_next_multiple_of(segment.p_align(Le).max(1))
    }

    /// Visits the relocations, each with the name of the function or variable that it takes from another object, or none.
    pub fn relocations(&self, mut visit: impl FnMut(Relocation, &str)) {
        let Some(elf) = self.elf() else { return };
        let symbols = elf.elf_dynamic_symbol_table();
        let tables = elf.elf_section_table().iter().filter_map(|section| section.rela(Le, elf.data()).ok()?);
        for (index, relocation) in tables.flat_map(|(relocations, _)| relocations).enumerate() {
            self.release_after(index);
            let symbol = relocation.symbol(Le, false).and_then(|index| symbols.symbol(index).ok());
            let value = symbol.map_or(0, |symbol| symbol.st_value(Le)).wrapping_add_signed(relocation.r_addend(Le));
            let import = symbol.filter(|symbol| symbol.is_undefined(Le));
            let name = import.and_then(|symbol| str::from_utf8(symbol.name(Le, symbols.strings()).ok()?).ok());
            let (kind, slot) = (relocation.r_type(Le, false), relocation.r_offset(Le));
            visit(Relocation { kind, slot, value }, name.unwrap_or_default());
        }
    }

    /// The first relocation of one of these kinds that concerns no other object.
    pub fn own_relocation(&self, kinds: &[u32]) -> Option<Relocation> {
        let mut first = None;
        self.relocations(|found, import| {
            if first.is_none() && import.is_empty() && kinds.contains(&found.kind) {
                first = Some(found);
            }
        });
        first
    }

    /// Whether the debug information has this string. `None` if there is none that can be read in place.
    pub fn debug_info_mentions(&self, name: &str) -> Option<bool> {
        let strings = Some(self.section(".debug_str")).filter(|strings| !strings.is_empty())?;
        Some(memchr::memmem::find(strings, format!("\0{name}\0").as_bytes()).is_some())
    }

    /// The function of this object that the loader will put in the table entry at `slot`.
    pub fn own_import(&self, slot: u64) -> Option<u64> {
        let elf = self.elf()?;
        let (_, relocation) = elf.dynamic_relocations()?.find(|(address, _)| *address == slot)?;
        let object::RelocationTarget::Symbol(index) = relocation.target() else { return None };
        let symbol = elf.dynamic_symbol_table()?.symbol_by_index(index).ok()?;
        (!symbol.is_undefined()).then(|| symbol.address())
    }

    /// The address of `.eh_frame_hdr`, and the end of its segment.
    pub fn unwind_header(&self) -> Option<Range<u64>> {
        let start = self.segments(PT_GNU_EH_FRAME).next()?.p_vaddr(Le);
        Some(start..start + self.bytes_at(start).len() as u64)
    }

    /// The same, if the rules that it points to lie in that segment too, so that all between is mapped.
    pub fn mapped_unwind_header(&self) -> Option<Range<u64>> {
        let (header, rules) = (self.unwind_header()?, self.parsed_header()?.eh_frame_ptr().direct().ok()?);
        (rules.checked_add(self.bytes_at(rules).len() as u64) == Some(header.end)).then_some(header)
    }

    /// The `.eh_frame` section.
    pub fn unwind_section(&self) -> Option<(EhFrame<Bytes<'_>>, BaseAddresses)> {
        let (address, bytes) = match self.elf()?.section_by_name(".eh_frame") {
            Some(section) => (section.address(), section.data().ok()?),
            None => {
                self.parsed_header()?.eh_frame_ptr().direct().ok().map(|address| (address, self.bytes_at(address)))?
            }
        };
        let header = self.unwind_header().unwrap_or_default().start;
        Some((
            EhFrame::new(bytes, LittleEndian),
            BaseAddresses::default().set_eh_frame(address).set_eh_frame_hdr(header),
        ))
    }

    fn parsed_header(&self) -> Option<gimli::ParsedEhFrameHdr<Bytes<'_>>> {
        let start = self.unwind_header()?.start;
        EhFrameHdr::new(self.bytes_at(start), LittleEndian)
            .parse(&BaseAddresses::default().set_eh_frame_hdr(start), 8)
            .ok()
    }

    /// The extent of the function around `address`, which the unwind information gives even in stripped code.
    pub fn function_range(&self, address: u64) -> Option<Range<u64>> {
        self.unwind_entry(address).map(|UnwindEntry { entry, .. }| entry.initial_address()..entry.end_address())
    }

    pub fn unwind_entry(&self, address: u64) -> Option<UnwindEntry<'_>> {
        let (section, bases) = self.unwind_section()?;
        let entry = match self.parsed_header().as_ref().and_then(|header| header.table()) {
            Some(table) => table.fde_for_address(&section, &bases, address, EhFrame::cie_from_offset),
            None => section.fde_for_address(&bases, address, EhFrame::cie_from_offset),
        };
        Some(UnwindEntry { entry: entry.ok()?, section, bases })
    }
}
