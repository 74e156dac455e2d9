//! The names by which a site is known in baselines and across recordings.

use std::borrow::Cow;

use super::owners::Owner;
use super::scripts::TOP_LEVEL;
use super::site::Site;
use crate::recording::Frame;

/// A baseline holds names as lines of text, in which `# ` starts a comment.
fn as_line(name: &str) -> String {
    crate::units::printable(name.trim()).replace("# ", "#_")
}

/// Whether `name` is how some release, or this one before `symbolize`, has spelled the frame.
fn is_spelled(frame: &Frame, name: &str) -> bool {
    let function = frame.function.as_deref().filter(|&function| function != TOP_LEVEL);
    let is_symbol = |symbol: &str| name == symbol || Some(name) == symbol.strip_suffix('_');
    as_line(function.unwrap_or(frame.module())) == name
        || as_line(&format!("{}+{:#x}", frame.module(), frame.offset)) == name
        || frame
            .symbol
            .as_deref()
            .is_some_and(|symbol| is_symbol(&format!("{}_", symbol.replace("::", "_"))) || is_symbol(symbol))
}

impl Site {
    /// The indexes of the frames that are in its signature.
    fn signing_frames(&self) -> impl Iterator<Item = usize> {
        let (frames, first) = (&self.stack.frames, self.origin.user.unwrap_or(0));
        let is_installed = frames.get(first).is_some_and(|first| !self.owners.is_users(first));
        let is_kept = move |&index: &usize| {
            self.owners.is_users(&frames[index])
                || (is_installed && self.owners.of(&frames[index]) != Owner::Runtime)
                || self.origin.user.is_none()
        };
        // What calls `main` belongs to the C library, even where that is linked in.
        let main =
            (first..frames.len()).filter(is_kept).find(|&index| frames[index].function.as_deref() == Some("main"));
        (first..main.map_or(frames.len(), |main| main + 1)).filter(is_kept)
    }

    /// The names by which it is known across builds and MPI libraries: the MPI call, and the user's functions. Where the
    /// user's code has no names, they are addresses, which hold for one build.
    pub fn signature(&self) -> Vec<String> {
        let names = self.signing_frames().map(|index| {
            let frame = &self.stack.frames[index];
            match frame.function.as_deref() {
                // Every file of Python's has a top level, so that goes by the file's name.
                Some(TOP_LEVEL) => frame.module().into(),
                None if !self.owners.is_users(frame) => frame.module().into(),
                _ => frame.name(),
            }
        });
        let mut names: Vec<String> =
            self.mpi_call().into_iter().chain(names).map(|name: Cow<'_, str>| as_line(&name)).collect();
        names.dedup();
        names
    }

    /// Whether `names` were once its signature: with other spellings, or with frames that no longer count as the user's.
    pub(crate) fn was_known_as(&self, names: &[String]) -> bool {
        let names = match (names.split_first(), self.mpi_call()) {
            (Some((first, rest)), Some(call)) if *first == call => rest,
            // Such a signature has always started with the call, unless the library was not known for MPI.
            (_, Some(call)) if !names.iter().any(|name| *name == call) => return false,
            _ => names,
        };
        let (needed, mut matched) = (self.signing_frames().collect::<Vec<_>>(), 0);
        for (index, frame) in self.stack.frames.iter().enumerate() {
            if names.get(matched).is_some_and(|name| is_spelled(frame, name)) {
                matched += 1;
            } else if needed.contains(&index) && !names[..matched].last().is_some_and(|name| is_spelled(frame, name)) {
                return false;
            }
        }
        matched == names.len()
    }
}
