//! Reduces each object's `.eh_frame` to sorted rows, and keeps them where the probes can search them.

use std::collections::HashMap;
use std::ops::Range;

use gimli::{CieOrFde, EhFrame, UnwindContext, UnwindSection as _};
use tracer_common::arch::Rule;
use tracer_common::arch::cfi::{self, Storage};
use tracer_common::kernel::{PAGE_ROWS, Row};
use zerocopy::FromZeros as _;

use super::syscall::Table;
use crate::capture::objects::Object;

pub type Page = [Row; PAGE_ROWS];

/// The rows of all objects that any of the tracer's processes has loaded.
pub struct Rows {
    pages: Table<u32, Page>,
    used: u32,
    /// By the hash of their build.
    placed: HashMap<u64, Range<u64>>,
}

impl Rows {
    pub fn new(pages: Table<u32, Page>) -> Self {
        Self { pages, used: 0, placed: HashMap::new() }
    }

    /// About how much of the kernel's memory they take.
    pub fn bytes(&self) -> u64 {
        u64::from(self.used) * size_of::<Page>() as u64
    }

    /// Where the rows of `object` are. If there is no room for them, stacks end at its frames, and are marked.
    pub fn place(&mut self, object: &Object) -> Range<u64> {
        let place = self.placed.entry(object.build_hash).or_insert_with(|| {
            let (rows, first) = (rows(object), u64::from(self.used) * PAGE_ROWS as u64);
            let mut page = Page::new_zeroed();
            let stored = rows.chunks(PAGE_ROWS).try_for_each(|chunk| {
                page[..chunk.len()].copy_from_slice(chunk);
                self.used += 1;
                self.pages.set(&(self.used - 1), &page)
            });
            log::debug!("{}: {} unwind rows: {stored:?}", object.path, rows.len());
            first..first + if stored.is_ok() { rows.len() as u64 } else { 0 }
        });
        place.clone()
    }
}

fn rows(object: &Object) -> Vec<Row> {
    let mut rows = vec![Row { offset: 0, rule: Rule::UNKNOWN }];
    let Some((section, bases)) = object.unwind_section() else { return rows };
    let (mut functions, mut entries) = (Vec::new(), section.entries(&bases));
    let mut common: Option<gimli::CommonInformationEntry<_>> = None;
    while let Ok(Some(entry)) = entries.next() {
        let CieOrFde::Fde(partial) = entry else { continue };
        let parsed = partial.parse(|section, bases, offset| {
            match common.as_ref().filter(|common| common.offset() == offset.0) {
                Some(common) => Ok(common.clone()),
                None => EhFrame::cie_from_offset(section, bases, offset).inspect(|found| common = Some(found.clone())),
            }
        });
        functions
            .extend(parsed.ok().filter(|function| function.len() != 0 && function.end_address() <= u32::MAX.into()));
    }
    let mut order: Vec<(u64, usize)> = functions.iter().map(|function| function.initial_address()).zip(0..).collect();
    order.sort_unstable();

    let mut add = |offset: u64, rule: Rule| {
        rows.pop_if(|last| u64::from(last.offset) == offset && offset != 0);
        if rows.last().is_some_and(|last| last.rule != rule && u64::from(last.offset) < offset) {
            rows.push(Row { offset: offset as u32, rule });
        }
    };
    let mut context = UnwindContext::<usize, Storage>::new_in();
    for (place, &(start, index)) in order.iter().enumerate() {
        let function = &functions[index];
        let mut reached = start;
        if let Ok(mut table) = function.rows(&section, &bases, &mut context) {
            while let Ok(Some(row)) = table.next_row() {
                add(row.start_address(), cfi::rule(&section, row, function.is_signal_trampoline()));
                reached = row.end_address();
            }
        }
        let is_padding = reached == function.end_address()
            && order.get(place + 1).is_some_and(|next| next.0.saturating_sub(reached) < cfi::PADDING);
        add(reached, if is_padding { Rule::OUTERMOST } else { Rule::UNKNOWN });
    }
    rows
}
