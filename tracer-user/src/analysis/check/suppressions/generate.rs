//! Writes suppressions.

use std::fmt::Write as _;

use super::pattern::as_under_valgrind;
use crate::analysis::Site;
use crate::model::Frame;
use crate::units;

/// valgrind refuses an entry with more frames.
const MOST_FRAMES: usize = 24;

/// Entries, in valgrind's form, that match `sites`.
pub fn generate<'a>(sites: impl IntoIterator<Item = &'a Site>) -> String {
    let (mut text, mut written) = (String::new(), std::collections::HashSet::new());
    for site in sites {
        let stack = as_under_valgrind(site);
        let depth =
            stack.iter().position(|frame| frame.function() == Some("main")).map_or(stack.len(), |main| main + 1);
        let literal = |name: &str| {
            name.chars()
                .map(
                    |letter| if letter.is_ascii_graphic() { letter.to_string() } else { "?".repeat(letter.len_utf8()) },
                )
                .collect::<String>()
        };
        let line = |frame: &Frame| match (frame.symbol(), frame.line) {
            // A function of Python's is often all of a script, and would hide its later leaks too.
            (_, Some(line)) if frame.is_python() && site.user_frame() == Some(frame) => {
                format!("   src:{}:{line}\n", literal(frame.module()))
            }
            (Some(symbol), _) => format!("   fun:{}\n", literal(symbol)),
            (None, _) => format!("   obj:*{}\n", literal(frame.module())),
        };
        let frames: String = stack.iter().take(depth.min(MOST_FRAMES)).map(line).collect();
        if written.insert(frames.clone()) {
            let name = site.place().map(|frame| frame.name()).unwrap_or_default();
            _ = writeln!(text, "{{\n   leak in {}\n   Memcheck:Leak\n{frames}}}", units::printable(&name));
        }
    }
    text
}
