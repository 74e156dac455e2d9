//! `run` and `attach`.

use std::ffi::OsString;
use std::io::Write as _;

use anyhow::Result;

use super::arguments::{Attach, Listing, Recorder, Run, Source};
use super::{show, terminal};
use crate::analysis::Job;
use crate::capture::{self, Options, Outcome, ScanChoice};
use crate::model::Ending;
use crate::output::text;
use crate::say;

impl Recorder {
    /// `scan` applies unless the user has chosen.
    fn options(&self, scan: ScanChoice, verbose: bool) -> Options {
        Options {
            directory: self.output.clone(),
            iteration: self.iteration.clone(),
            track: self.track.iter().copied().map(Into::into).collect(),
            no_track: self.no_track.iter().copied().map(Into::into).collect(),
            ignore_sessions: self.ignore_sessions,
            scan: self.scan.map_or(scan, Into::into),
            max_blocks: self.max_blocks,
            max_sites: self.max_sites,
            buffer: self.buffer,
            trace_launchers: self.trace_launchers,
            legacy_links: self.legacy_links,
            verbose,
            ..Options::default()
        }
    }
}

pub fn run(asked: Run, verbose: bool) -> Result<u8> {
    let options = Options {
        engine: asked.engine.into(),
        sample: asked.sample.unwrap_or(0),
        python_objects: asked.python_objects,
        release_after: asked.release_after,
        empty_probes: asked.empty_probes.map(Into::into),
        ..asked.recorder.options(ScanChoice::Auto, verbose)
    };
    let outcome = capture::run(options, &asked.command)?;
    let status = match outcome.ending {
        Some(Ending::Exited(status)) => status as u8,
        Some(Ending::Killed(signal)) => 128 + signal as u8,
        _ => super::RUN_FAILED,
    };
    if let Some(job) = conclude(&outcome, &asked.recorder, status) {
        suggest_one_tracer_per_rank(&job, &outcome, &asked.command);
    }
    Ok(status)
}

pub fn attach(asked: Attach, verbose: bool) -> Result<()> {
    let options = Options { risk_seccomp: asked.risk_seccomp, ..asked.recorder.options(ScanChoice::Never, verbose) };
    let outcome = capture::attach(options, &asked.pid, asked.duration)?;
    conclude(&outcome, &asked.recorder, 0);
    Ok(())
}

/// Says where the recording is and, unless this is one tracer of many, what it shows. If that takes more memory than
/// there is room for, the process ends with `status`.
fn conclude(outcome: &Outcome, asked: &Recorder, status: u8) -> Option<Job> {
    let on_stdout = outcome.ending.is_none();
    let directory = quote(outcome.directory.as_os_str());
    if let Some(error) = &outcome.write_error {
        let advice = match error.raw_os_error() {
            Some(libc::EMFILE) => "Raise `ulimit -Hn`",
            _ => "Make room, or name another place with -o",
        };
        say(format_args!(
            "the recording in {directory} is incomplete, because it could not be written: {error}. {advice}"
        ));
    }
    if !outcome.saw_a_process {
        say(format_args!("nothing was recorded: no program started under {}", outcome.engine));
        return None;
    }
    let closing = format!("is in {directory}; see `leakrank report {directory}`");
    if let Some(rank) = outcome.rank {
        if rank == 0 && !asked.quiet {
            say(format_args!("the recording, made with {}, {closing}", outcome.engine));
        }
        return None;
    }
    if asked.quiet {
        return None;
    }
    let instead = format!("the report needs more memory than this job has left. The recording {closing}");
    outcome.if_room_runs_out(move || {
        say(format_args!("{instead}"));
        std::process::exit(status.into());
    });
    let this_run = Source { directory: outcome.directory.clone(), first_run: true };
    let (job, _) =
        show::load(&this_run, &asked.judging, None).inspect_err(|error| say(format_args!("{error:#}"))).ok()?;
    let mut page = if on_stdout {
        terminal::page(std::io::stdout(), &Listing::default())
    } else {
        terminal::page(std::io::stderr(), &Listing::default())
    };
    text::report(&mut page, &job);
    let summary = format!("\n{}\n\n", page.finish().trim_end());
    _ = if on_stdout {
        std::io::stdout().write_all(summary.as_bytes())
    } else {
        std::io::stderr().write_all(summary.as_bytes())
    };
    say(format_args!("the recording {closing}"));
    Some(job)
}

fn quote(word: &std::ffi::OsStr) -> String {
    let word = word.to_string_lossy();
    let is_plain =
        !word.is_empty() && word.chars().all(|letter| letter.is_alphanumeric() || "-_./:,=+@%".contains(letter));
    if is_plain { word.into_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// A tracer sees only its own descendants, so ranks that the launcher starts elsewhere each need their own.
fn suggest_one_tracer_per_rank(job: &Job, outcome: &Outcome, command: &[OsString]) {
    let seen = job.processes.iter().filter(|member| member.rank.is_some()).count() as u32;
    let size = job.processes.iter().filter_map(|member| member.identity.rank.as_ref()?.size).max();
    let is_missing = size.map_or(seen == 0, |size| seen < size);
    let Some(program) = capture::program_index(command).filter(|_| is_missing && capture::names_a_starter(&command[0]))
    else {
        return;
    };
    let own: Vec<OsString> = std::env::args_os().collect();
    let mut ours: Vec<String> =
        own[..own.len() - command.len()].iter().map(|word| quote(word)).filter(|word| word != "--").collect();
    // The directory is taken now, by this run.
    let (taken, fresh) = (
        quote(outcome.directory.as_os_str()),
        quote(format!("{}-all", outcome.directory.components().as_path().display()).as_ref()),
    );
    match ours.iter().rposition(|word| word.ends_with(&taken) && *word != "run") {
        Some(index) => ours[index] = format!("{}{fresh}", &ours[index][..ours[index].len() - taken.len()]),
        None => ours.push(format!("-o {fresh}")),
    }
    let [launcher, rest] = [&command[..program], &command[program..]]
        .map(|words| words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" "));
    let which = if seen == 0 { "no rank was traced" } else { "some ranks were not traced" };
    say(format_args!(
        "{which}: ranks that start on other hosts, or under a daemon, need a tracer each. This traces them all:\n  {launcher} {} -- {rest}",
        ours.join(" ")
    ));
}
