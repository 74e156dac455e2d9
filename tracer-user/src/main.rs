//! The `leakrank` command.

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = leakrank::cli::note_inherited_signals;

fn main() -> std::process::ExitCode {
    leakrank::cli::main()
}
