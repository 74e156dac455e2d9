//! The names by which a site is known in baselines and across recordings.

use std::borrow::Cow;

use super::owners::Owner;
use super::site::Site;
use super::traits::TOP_LEVEL;
use crate::model::Frame;

/// A baseline holds names as lines of text, in which `# ` starts a comment.
fn as_line(name: &str) -> String {
    crate::units::printable(name.trim()).replace("# ", "#_")
}

/// Whether `name` is how some release, or this one before `symbolize`, has spelled the frame.
fn is_spelled(frame: &Frame, name: &str) -> bool {
    let function = frame.function().filter(|&function| function != TOP_LEVEL);
    let is_symbol = |symbol: &str| name == symbol || Some(name) == symbol.strip_suffix('_');
    as_line(function.unwrap_or(frame.module())) == name
        || as_line(&format!("{}+{:#x}", frame.module(), frame.offset)) == name
        || frame
            .symbol()
            .is_some_and(|symbol| is_symbol(&format!("{}_", symbol.replace("::", "_"))) || is_symbol(symbol))
}

impl Site {
    /// The frames that are in its signature, with their indexes.
    fn signing_frames(&self) -> Vec<(usize, &Frame)> {
        let (owners, first) = (&self.origin.owners, self.origin.user.unwrap_or(0));
        let is_installed = self.stack.frame(first).is_some_and(|first| !owners.is_users(first));
        let is_kept = |(_, frame): &(usize, &Frame)| {
            owners.is_users(frame) || (is_installed && owners.of(frame) != Owner::Runtime) || self.origin.user.is_none()
        };
        let mut kept: Vec<(usize, &Frame)> = self.stack.frames().enumerate().skip(first).filter(is_kept).collect();
        // What calls `main` belongs to the C library, even where that is linked in.
        if let Some(main) = kept.iter().position(|(_, frame)| frame.function() == Some("main")) {
            kept.truncate(main + 1);
        }
        kept
    }

    /// The names by which it is known across builds and MPI libraries: the MPI call, and the user's functions. Where the
    /// user's code has no names, they are addresses, which hold for one build.
    pub(crate) fn signature(&self) -> Vec<String> {
        let names = self.signing_frames().into_iter().map(|(_, frame)| {
            match frame.function() {
                // Every file of Python's has a top level, so that goes by the file's name.
                Some(TOP_LEVEL) => frame.module().into(),
                None if !self.origin.owners.is_users(frame) => frame.module().into(),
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
        let (needed, mut matched) = (self.signing_frames().into_iter().map(|(index, _)| index).collect::<Vec<_>>(), 0);
        for (index, frame) in self.stack.frames().enumerate() {
            if names.get(matched).is_some_and(|name| is_spelled(frame, name)) {
                matched += 1;
            } else if needed.contains(&index) && !names[..matched].last().is_some_and(|name| is_spelled(frame, name)) {
                return false;
            }
        }
        matched == names.len()
    }
}
