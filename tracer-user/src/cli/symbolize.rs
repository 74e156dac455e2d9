//! `symbolize`.

use anyhow::Result;

use super::arguments::{Listing, Symbolize};
use super::terminal;
use crate::capture::{self, Attempt};
use crate::units::{counted, hex};

pub fn run(asked: &Symbolize) -> Result<()> {
    let attempts = capture::symbolize(&asked.source.open()?, &asked.debug_dir)?;
    terminal::print(&Listing { all: true, ..Listing::default() }, |page| {
        for attempt in &attempts {
            page.say(0, &attempt.module.path);
            page.say(4, outcome(attempt));
            attempt.problems.iter().for_each(|problem| page.say(4, problem));
        }
        page.gap();
        let gained = attempts.iter().filter(|attempt| attempt.gain.is_some()).count();
        page.say(0, match gained {
            _ if attempts.is_empty() => "Every frame has its name and line already.".to_owned(),
            0 => "The recording is unchanged. Name a directory that has the debug files, or unstripped copies, with --debug-dir, \
                  or a server in DEBUGINFOD_URLS. On Debian that is https://debuginfod.debian.net."
                .to_owned(),
            _ => format!("Names were added for {}. Every command now shows them.", counted(gained as u64, "modules")),
        });
    })
}

fn outcome(Attempt { module, without_line, without_name, gain, .. }: &Attempt) -> String {
    let lacking = format!("{} without a line, {without_name} without a name", counted(*without_line as u64, "frames"));
    match (gain, &module.build_id) {
        (Some(gain), _) => {
            let (names, lines) = (counted(gain.names as u64, "names"), counted(gain.lines as u64, "lines"));
            format!("{lacking}: {names} and {lines} added, from {}", gain.source)
        }
        (None, Some(id)) => format!("{lacking}: nothing more was found for build id {}", hex(id)),
        (None, None) if module.build_hash == 0 => {
            format!("{lacking}: a recording of format 1 does not say which build ran")
        }
        (None, None) => format!("{lacking}: it has no build id, so only an unstripped copy of it can help"),
    }
}
