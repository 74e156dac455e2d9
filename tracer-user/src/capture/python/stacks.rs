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
use crate::capture::parts::{Parts, write_at};
use crate::model::{Address, IMPORT_SYSTEM, StackEnd};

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

/// What a frame comes to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    At {
        address: Address,
        imports: bool,
    },
    /// Python itself does not show it.
    Unshown,
    /// It could not be read, and nothing beyond it can be trusted.
    Unknown,
}

/// The code objects that have come whole.
#[derive(Default)]
struct Codes {
    all: HashMap<u64, Code>,
    /// By code and instruction.
    places: HashMap<(u64, u32), Place>,
    numbering: Numbering,
}

impl Codes {
    fn place(&mut self, layout: &Layout, frame: &PythonFrame) -> Place {
        if frame.code == 0 {
            return if frame.mark == PythonFrame::CUT { Place::Unknown } else { Place::Unshown };
        }
        *self.places.entry((frame.code, frame.instruction)).or_insert_with(|| {
            let Some(code) = self.all.get(&frame.code) else { return Place::Unknown };
            let instruction = i64::from(frame.instruction as i32);
            let offset = match layout.minor {
                ..=9 => instruction,
                10 => instruction * 2,
                _ => instruction - layout.code_bytes as i64,
            };
            let line = match u64::try_from(offset) {
                _ if layout.minor > 10 && offset < 2 * i64::from(code.prologue) => return Place::Unshown,
                Ok(offset) => lines::line(layout.minor, &code.lines, code.first_line, offset).unwrap_or(0),
                // A frame that has yet to run is at the line of its `def`.
                Err(_) => code.first_line,
            };
            let address = self.numbering.address(&code.function, &code.file, line, offset as u64);
            Place::At { address, imports: &*code.file == IMPORT_SYSTEM }
        })
    }
}

/// One process's.
#[derive(Default)]
pub struct Stacks {
    /// With the number of its object. It is kept after that is unloaded, for the events that are still to be read.
    build: Option<(Rc<Build>, u32)>,
    partial_codes: HashMap<u64, [Piece; 3]>,
    codes: Codes,
    /// By the site's key.
    partial_stacks: Parts<PythonFrame>,
    /// The frames of the last stack, outermost first. The next mostly starts with the same.
    last: Vec<(PythonFrame, Place)>,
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
                if self.codes.all.contains_key(code) => {}
            PythonEvent::CodeBytes(part) => self.add_bytes(part),
            &PythonEvent::NewCode(NewCode { code, first_line, prologue }) => {
                let [name, file, lines] = self.partial_codes.remove(&code).unwrap_or_default();
                let (function, file, lines) = (name.text(), file.text(), lines.bytes);
                self.codes.all.insert(code, Code { function, file, first_line, prologue, lines });
            }
        }
    }

    fn add_frames(&mut self, part: &PythonFrames) {
        let frames = &part.frames[..(part.count as usize).min(PythonFrames::CAPACITY)];
        self.partial_stacks.add(part.site, (part.first as usize).min(MAX_DEPTH), frames);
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
        std::mem::take(&mut self.codes.numbering.fresh)
    }

    /// Drops the frames that have come for a site.
    pub fn forget(&mut self, site: u64) {
        self.partial_stacks.take(site);
    }

    /// Puts the Python frames that have come for a site in its `native` ones. Returns false if there are none.
    pub fn splice(&mut self, site: u64, native: &mut Vec<Address>, end: &mut StackEnd) -> bool {
        let frames = self.partial_stacks.take(site);
        let Some((build, object)) = self.build.as_ref().filter(|_| !frames.is_empty()) else { return false };
        let same = self.last.iter().zip(frames.iter().rev()).take_while(|((last, _), frame)| last == *frame).count();
        self.last.truncate(same);
        self.last.extend(frames.iter().rev().skip(same).map(|frame| (*frame, self.codes.place(&build.layout, frame))));
        self.is_importing = self.last.iter().any(|(_, place)| matches!(place, Place::At { imports: true, .. }));

        let known = self.last.iter().rev().take_while(|(_, place)| *place != Place::Unknown);
        let is_whole = *end == StackEnd::Complete;
        if known.clone().count() < frames.len() {
            *end = if frames.len() > MAX_DEPTH { StackEnd::TooDeep } else { StackEnd::Broken };
        }
        let python = known.map(|(frame, place)| Step {
            address: if let Place::At { address, .. } = *place { Some(address) } else { None },
            ends_call: is_outermost_of_its_call(&build.layout, frame),
        });
        let role = |frame: Address| match frame.module == *object {
            true if build.evaluator.iter().any(|part| part.contains(&frame.offset.into())) => Role::Evaluator,
            true if build.is_hidden => Role::Hidden,
            _ => Role::Shown,
        };
        *native = merge(native, python, is_whole, role);
        if native.len() > MAX_DEPTH {
            native.truncate(MAX_DEPTH);
            *end = StackEnd::TooDeep;
        }
        true
    }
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

/// One of Python's frames.
struct Step {
    /// `None` if it is not shown.
    address: Option<Address>,
    /// The next is run by an outer call of the evaluator.
    ends_call: bool,
}

/// All frames are innermost first.
fn merge(
    native: &[Address],
    mut python: impl Iterator<Item = Step>,
    is_whole: bool,
    role: impl Fn(Address) -> Role,
) -> Vec<Address> {
    let (mut merged, mut after_python) = (Vec::with_capacity(native.len()), 0);
    for (depth, &frame) in (1..).zip(native) {
        match role(frame) {
            Role::Evaluator => {
                for step in python.by_ref() {
                    merged.extend(step.address);
                    if step.ends_call {
                        break;
                    }
                }
                after_python = merged.len();
            }
            // The outermost tells the main thread from the others.
            Role::Hidden if !is_whole || depth < native.len() => {}
            Role::Hidden | Role::Shown => merged.push(frame),
        }
    }
    let place = if is_whole { after_python } else { merged.len() };
    merged.splice(place..place, python.filter_map(|step| step.address));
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
        let steps = |call: &&str| {
            let shown = frames(call).into_iter().map(|address| Step { address: Some(address), ends_call: false });
            shown.chain([Step { address: None, ends_call: true }])
        };
        let all = merge(&frames(native), calls.iter().flat_map(steps), is_whole, role);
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
