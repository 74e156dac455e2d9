//! The command line.

mod arguments;
mod check;
mod choices;
mod doctor;
mod record;
mod show;
mod symbolize;
mod terminal;
mod top;

use std::io;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory as _, Parser as _};

use self::arguments::{Arguments, Command};
pub use crate::capture::note_inherited_signals;
use crate::capture::{self, LaunchError};

const USAGE: u8 = 2;
/// `run` passes on the command's status, so its own failures need one that commands seldom use.
const RUN_FAILED: u8 = 125;

pub fn main() -> ExitCode {
    let is_run = std::env::args_os()
        .skip(1)
        .find(|word| !word.as_encoded_bytes().starts_with(b"-"))
        .is_some_and(|word| word == "run");
    let failed = if is_run { RUN_FAILED } else { USAGE };
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) => {
            _ = error.print();
            return if error.use_stderr() { failed } else { 0 }.into();
        }
    };
    if arguments.verbose {
        terminal::start_logging();
    }
    let status = dispatch(arguments).unwrap_or_else(|error| {
        crate::say(format_args!("{error:#}"));
        error.downcast_ref::<LaunchError>().map_or(failed, LaunchError::status)
    });
    status.into()
}

fn dispatch(Arguments { command, verbose }: Arguments) -> Result<u8> {
    if !matches!(command, Command::Run(_) | Command::Attach(_) | Command::Doctor) {
        capture::drop_capabilities()?;
    }
    match command {
        Command::Run(run) => return record::run(run, verbose),
        Command::Check(check) => return check::check(&check),
        Command::Attach(attach) => record::attach(attach, verbose),
        Command::Report(report) => show::report(&report),
        Command::Ranks(ranks) => show::ranks(&ranks),
        Command::Flamegraph(flamegraph) => show::flamegraph(&flamegraph),
        Command::Export(export) => show::export(&export),
        Command::Diff(diff) => check::diff(&diff),
        Command::Symbolize(symbolize) => symbolize::run(&symbolize),
        Command::Top(top) => top::run(&top),
        Command::Doctor => doctor::run(),
        Command::Manuals { directory } => Ok(manuals(&directory)?),
    }
    .map(|()| 0)
}

fn manuals(directory: &std::path::Path) -> io::Result<()> {
    use clap_complete::Shell;
    let places = [
        (Shell::Bash, "bash-completion/completions", "leakrank"),
        (Shell::Zsh, "zsh/vendor-completions", "_leakrank"),
        (Shell::Fish, "fish/vendor_completions.d", "leakrank.fish"),
    ];
    for (shell, place, name) in places {
        std::fs::create_dir_all(directory.join(place))?;
        clap_complete::generate(
            shell,
            &mut Arguments::command(),
            "leakrank",
            &mut std::fs::File::create(directory.join(place).join(name))?,
        );
    }
    std::fs::create_dir_all(directory.join("man/man1"))?;
    clap_mangen::generate_to(Arguments::command(), directory.join("man/man1"))
}
