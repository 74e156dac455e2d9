//! Gathers what an engine sends of Python's frames, and puts them in their place among the native ones.

use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use tracer_common::events::{CodeBytes, NewCode, PythonEvent, PythonFrame, PythonFrames};
use tracer_common::python::{MOST_BYTES, Part};
use tracer_common::stack::MAX_DEPTH;
use zerocopy::{IntoBytes as _, try_transmute};

use super::names::{NamedFrame, Numbering};
use super::versions::Layout;
use super::{Build, lines};
use crate::recording::{Address, IMPORT_SYSTEM, StackEnd};

/// A part of a code object, as far as it has come.
#[derive(Default)]
struct Piece {
    bytes: Vec<u8>,
    width: usize,
}

impl Piece {
    fn text(&self) -> Arc<str> {
        let letter = |bytes: &[u8]| char::from_u32(bytes.iter().rev().fold(0, |all, &byte| all << 8 | u32::from(byte)));
        let letters = self.bytes.chunks(self.width.clamp(1, 4)).map(letter);
        let text: String = letters.map(|letter| letter.unwrap_or(char::REPLACEMENT_CHARACTER)).collect();
        if text.is_empty() { "<unknown>".into() } else { text.into() }
    }
}

struct Code {
    function: Arc<str>,
    file: Arc<str>,
    first_line: u32,
    prologue: u32,
    lines: Vec<u8>,
}

/// One process's.
#[derive(Default)]
pub struct Stacks {
    /// With the number of its object. It is kept after that is unloaded, for the events that are still to be read.
    build: Option<(Rc<Build>, u32)>,
    partial_codes: HashMap<u64, [Piece; 3]>,
    codes: HashMap<u64, Code>,
    /// By the site's key.
    partial_stacks: HashMap<u64, Vec<PythonFrame>>,
    /// By code and instruction. `None` is a frame that Python itself does not show.
    addresses: HashMap<(u64, u32), Option<Address>>,
    numbering: Numbering,
    /// The last site that had Python's frames was under an `import`.
    pub is_importing: bool,
}

impl Stacks {
    pub fn set_build(&mut self, build: Rc<Build>, object: u32) {
        self.build = Some((build, object));
    }

    pub fn receive(&mut self, event: &PythonEvent) {
        match event {
            PythonEvent::PythonFrames(part) => self.add_frames(part),
            // Two threads that meet a code object together both send it, and so does one that has forgotten it.
            PythonEvent::CodeBytes(CodeBytes { code, .. }) | PythonEvent::NewCode(NewCode { code, .. })
                if self.codes.contains_key(code) => {}
            PythonEvent::CodeBytes(part) => self.add_bytes(part),
            &PythonEvent::NewCode(NewCode { code, first_line, prologue }) => {
                let [name, file, lines] = self.partial_codes.remove(&code).unwrap_or_default();
                let (function, file, lines) = (name.text(), file.text(), lines.bytes);
                self.codes.insert(code, Code { function, file, first_line, prologue, lines });
            }
        }
    }

    fn add_frames(&mut self, part: &PythonFrames) {
        let frames = &part.frames[..(part.count as usize).min(PythonFrames::CAPACITY)];
        write_at(self.partial_stacks.entry(part.site).or_default(), (part.first as usize).min(MAX_DEPTH), frames);
    }

    fn add_bytes(&mut self, event: &CodeBytes) {
        let Ok::<Part, _>(part) = try_transmute!(event.part) else { return };
        let piece = &mut self.partial_codes.entry(event.code).or_default()[part as usize];
        let bytes = event.words.as_bytes();
        piece.width = event.width.into();
        let first = u64::from(event.first).min(MOST_BYTES) as usize;
        write_at(&mut piece.bytes, first, &bytes[..usize::from(event.count).min(bytes.len())]);
    }

    /// The frames that have been given addresses since the last call.
    pub fn take_fresh(&mut self) -> Vec<NamedFrame> {
        std::mem::take(&mut self.numbering.fresh)
    }

    /// Puts the Python frames that have come for a site in its `native` ones. Returns false if there are none.
    pub fn splice(&mut self, site: u64, native: &mut Vec<Address>, end: &mut StackEnd) -> bool {
        let (Some(frames), Some((build, object))) = (self.partial_stacks.remove(&site), self.build.clone()) else {
            return false;
        };
        let imports =
            |frame: &PythonFrame| self.codes.get(&frame.code).is_some_and(|code| &*code.file == IMPORT_SYSTEM);
        self.is_importing = frames.iter().any(imports);
        let mut calls: Vec<Vec<Address>> = vec![Vec::new()];
        for frame in &frames {
            if frame.mark == PythonFrame::CUT || (frame.code != 0 && !self.codes.contains_key(&frame.code)) {
                *end = if frames.len() > MAX_DEPTH { StackEnd::TooDeep } else { StackEnd::Broken };
                break;
            }
            let address = self.address(&build.layout, frame);
            calls.last_mut().into_iter().for_each(|call| call.extend(address));
            if is_outermost_of_its_call(&build.layout, frame) {
                calls.push(Vec::new());
            }
        }
        let role = |frame: Address| match frame.module == object {
            true if build.evaluator.iter().any(|part| part.contains(&frame.offset.into())) => Role::Evaluator,
            true if build.is_hidden => Role::Hidden,
            _ => Role::Shown,
        };
        *native = merge(native, calls, *end == StackEnd::Complete, role);
        if native.len() > MAX_DEPTH {
            native.truncate(MAX_DEPTH);
            *end = StackEnd::TooDeep;
        }
        true
    }

    fn address(&mut self, layout: &Layout, frame: &PythonFrame) -> Option<Address> {
        *self.addresses.entry((frame.code, frame.instruction)).or_insert_with(|| {
            let code = self.codes.get(&frame.code)?;
            let instruction = i64::from(frame.instruction as i32);
            let offset = match layout.minor {
                ..=9 => instruction,
                10 => instruction * 2,
                _ => Some(instruction - layout.code_bytes as i64).filter(|&at| at >= 2 * i64::from(code.prologue))?,
            };
            // A frame that has yet to run is at the line of its `def`.
            let line = u64::try_from(offset).map_or(Some(code.first_line), |offset| {
                lines::line(layout.minor, &code.lines, code.first_line, offset)
            });
            Some(self.numbering.address(&code.function, &code.file, line.unwrap_or(0), offset as u64))
        })
    }
}

fn write_at<T: Copy + Default>(all: &mut Vec<T>, first: usize, part: &[T]) {
    all.resize(all.len().max(first + part.len()), T::default());
    all[first..first + part.len()].copy_from_slice(part);
}

/// Since Python 3.11, one call of the evaluator runs a function and all that this calls directly.
fn is_outermost_of_its_call(layout: &Layout, frame: &PythonFrame) -> bool {
    match layout.minor {
        ..=10 => true,
        11 => frame.mark != 0,
        _ => frame.mark >= PythonFrame::SHIM,
    }
}

/// What becomes of a native frame.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// The frames that it runs take its place.
    Evaluator,
    Hidden,
    Shown,
}

/// `calls` has the frames of each call of the evaluator. All lists are innermost first.
fn merge(native: &[Address], calls: Vec<Vec<Address>>, is_whole: bool, role: impl Fn(Address) -> Role) -> Vec<Address> {
    let (mut calls, mut merged, mut after_python) = (calls.into_iter(), Vec::new(), 0);
    for (depth, &frame) in (1..).zip(native) {
        match role(frame) {
            Role::Evaluator => {
                merged.extend(calls.next().unwrap_or_default());
                after_python = merged.len();
            }
            // The outermost tells the main thread from the others.
            Role::Hidden if !is_whole || depth < native.len() => {}
            Role::Hidden | Role::Shown => merged.push(frame),
        }
    }
    let place = if is_whole { after_python } else { merged.len() };
    merged.splice(place..place, calls.flatten());
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `E` is the evaluator, `i` another frame of the interpreter, and a digit one of Python's.
    fn merged(native: &str, calls: &[&str], is_whole: bool) -> String {
        let frames =
            |text: &str| text.bytes().map(|name| Address { module: 1, offset: name.into() }).collect::<Vec<_>>();
        let role = |frame: Address| match frame.offset as u8 {
            b'E' => Role::Evaluator,
            b'i' => Role::Hidden,
            _ => Role::Shown,
        };
        let all = merge(&frames(native), calls.iter().map(|call| frames(call)).collect(), is_whole, role);
        all.iter().map(|frame| frame.offset as u8 as char).collect()
    }

    #[test]
    fn each_call_of_the_evaluator_gives_way_to_its_frames() {
        assert_eq!(merged("aiEibiEiici", &["12", "3", ""], true), "a12b3ci");
    }

    #[test]
    fn frames_with_no_evaluator_of_their_own_are_kept_in_order() {
        assert_eq!(merged("aEici", &["1", "2"], true), "a12ci");
        assert_eq!(merged("aEbi", &["1", "2"], false), "a1b2");
    }
}
