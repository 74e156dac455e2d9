//! The words that flags take. Each enum stands for one of the same name elsewhere, which knows nothing of clap.

use crate::analysis::views::metric;
use crate::{capture, model};

/// Defines an enum for clap, and its conversion to the one that it stands for. The comments are the help text.
macro_rules! choices {
    ($name:ident for $target:ty { $($(#[$help:meta])* $variant:ident,)* }) => {
        #[derive(Clone, Copy, clap::ValueEnum)]
        pub enum $name {
            $($(#[$help])* $variant,)*
        }

        impl From<$name> for $target {
            fn from(choice: $name) -> Self {
                match choice { $($name::$variant => Self::$variant,)* }
            }
        }
    };
}

choices!(Track for model::Track {
    /// Requests, communicators, groups, datatypes, windows, files, infos and ops
    MpiHandles,
    /// Communicators, groups, datatypes, windows and files alone
    MpiObjects,
    /// Threads that still run, or were never joined or detached
    Threads,
    /// Mappings made with mmap, mremap and shmat
    Mmap,
});

choices!(EngineChoice for capture::EngineChoice {
    /// eBPF if it can attach, else preload
    Auto,
    /// Probes in the kernel: needs privilege, and traces static programs too
    Ebpf,
    /// A library in the job: needs no privilege, and costs less
    Preload,
});

choices!(ScanChoice for capture::ScanChoice {
    /// As far as 1% of the run and 0.2 s allow
    Auto,
    /// However long that takes
    Always,
    #[value(hide = true)]
    Nonstop,
    /// The report cannot then tell lost memory from held
    Never,
});

choices!(EmptyProbes for capture::EmptyProbes {
    /// Where leakrank puts them
    Placed,
    /// At each function's first instruction
    Symbols,
});

choices!(Metric for metric::Metric {
    /// Bytes gained between the first reading and the last before shutdown
    Growth,
    /// Bytes live at the end of the observed window
    Live,
    /// The most bytes that each site had live at once
    Peak,
    /// All bytes ever allocated
    Allocated,
    /// Live bytes, and a leak that shutdown freed at its size when the loop ended
    Kept,
});
