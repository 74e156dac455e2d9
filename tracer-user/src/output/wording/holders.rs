//! Whether memory is lost or held, and by what.

use super::names::{Names, shorten};
use crate::analysis::job::fate::Unknown;
use crate::analysis::judge::Reach;
use crate::analysis::views::findings::Finding;
use crate::analysis::views::losses::LostOnce;
use crate::analysis::views::recycling::Maker;
use crate::analysis::{Job, Origin, Role, Site, Verdict};
use crate::model::{Holder, Root, RootKind, Skipped, Stack, Way};
use crate::units;

/// Of a longer way, the first step and the last are told.
const MOST_STEPS: usize = 2;

/// The standard containers of C++ and Rust, by the starts of the names of their allocating functions.
const CONTAINERS: [(&str, &str); 8] = [
    ("std::vector<", "vector"),
    ("std::deque<", "deque"),
    ("std::__cxx11::list<", "list"),
    ("std::_Rb_tree<", "tree"),
    ("std::_Hashtable<", "hash table"),
    ("std::__cxx11::basic_string<", "string"),
    ("alloc::vec::", "vector"),
    ("hashbrown::", "hash table"),
];

/// What the scans say of a site that grows, or of a pool.
pub fn fate(job: &Job, site: &Site, names: Names) -> Option<String> {
    let Some(fate) = site.fate() else {
        let why = job.why_no_fate(site).filter(|_| site.verdict == Verdict::Leak)?;
        return Some(format!("Whether it is lost or held is not known: {}.", unknown(why)));
    };
    let by = fate.holder.as_ref().map(|holder| held_by(job, holder, names)).unwrap_or_default();
    Some(match (fate.reach, site.verdict) {
        (Reach::Lost, Verdict::Leak) => {
            "It is lost: nothing points to it any more, so it can never be freed.".to_owned()
        }
        (Reach::Lost, _) => "It is lost: nothing points to it any more.".to_owned(),
        (Reach::Held, Verdict::Leak) => format!("It is {by}. That may be meant; if not, that is what to clear."),
        (Reach::Held, _) => format!("It is {by}."),
        (Reach::Mixed, _) => format!("Part of it is lost, and part is {by}."),
    })
}

/// The same for a finding, and where its blocks were allocated if that is not where its objects are made.
pub fn of_finding(job: &Job, finding: &Finding<'_>, names: Names) -> Option<String> {
    let reuse = match finding.maker {
        Maker::Lead => String::new(),
        Maker::First(_) => format!(
            " This call seems to have made the first of the objects that pile up there. The library reuses freed blocks, \
             so the memory for the later ones was allocated elsewhere, under {}.",
            names.site(finding.lead())
        ),
        Maker::Unclear => {
            " The library reuses freed blocks, so this call may only be where it ran out of them: check what \
             the calls beside it make, too."
                .to_owned()
        }
    };
    fate(job, finding.lead(), names).map(|fate| fate + &reuse)
}

/// `held by the global `history` (solver.cpp:12), through the vector allocated in `record` (solver.cpp:40)`.
fn held_by(job: &Job, Holder { root: first, through }: &Holder<Way<Stack>>, names: Names) -> String {
    let mut steps: Vec<String> = through.to_vec().into_iter().map(|stack| block(job, stack, names)).collect();
    steps.dedup();
    if steps.len() > MOST_STEPS && !names.whole {
        let between = units::counted((steps.len() - MOST_STEPS) as u64, "more blocks");
        steps.splice(1..steps.len() - 1, [between]);
    }
    let way = if steps.is_empty() { String::new() } else { format!(", through {}", steps.join(", then ")) };
    format!("held by {}{way}", root(first, names))
}

/// From the root that holds a site's blocks, through each block on the way, to those blocks. Empty if nothing is known to.
pub fn path(job: &Job, site: &Site, names: Names) -> Vec<String> {
    let Some(holder) = site.holder() else { return Vec::new() };
    let way = holder.through.to_vec().into_iter().chain([&site.stack]).map(|stack| block(job, stack, names));
    [root(&holder.root, names)].into_iter().chain(way).collect()
}

pub fn root(root: &Root, names: Names) -> String {
    let module = root.module_name();
    let name = root.display_name().map(|name| if names.whole { name } else { shorten(&name) });
    let source = if root.line == 0 { format!("of {module}") } else { format!("({}:{})", root.file_name(), root.line) };
    match (root.kind, name) {
        (RootKind::Global, Some(name)) => format!("the global `{name}` {source}"),
        (RootKind::Global, None) => format!("a global of {module}"),
        (RootKind::ThreadLocal, Some(name)) => format!("the thread-local `{name}` {source}"),
        (RootKind::ThreadLocal, None) if module.is_empty() => "a thread's own data".to_owned(),
        (RootKind::ThreadLocal, None) => format!("a thread-local of {module}"),
        (RootKind::Stack, Some(name)) => format!("the stack frame of `{name}`"),
        (RootKind::Stack, None) if module.is_empty() => "a thread's stack".to_owned(),
        (RootKind::Stack, None) => format!("the stack frame of a function in {module}"),
        (RootKind::Mapping, _) if root.is_python_objects() => "a Python object".to_owned(),
        (RootKind::Mapping, Some(name)) => format!("a mapping of {name}"),
        (RootKind::Mapping, None) => "an anonymous mapping, such as an interpreter's or a pool's own heap".to_owned(),
    }
}

fn block(job: &Job, stack: &Stack, names: Names) -> String {
    let origin = Origin::of(stack, &job.owners);
    let container = stack.to_vec()[..origin.caller].iter().rev().find_map(|frame| {
        let function = frame.function()?;
        CONTAINERS.iter().find(|(start, _)| function.starts_with(start)).map(|&(_, noun)| noun)
    });
    let place = origin.place(stack).map(|frame| match frame.function() {
        Some(_) => format!(" allocated in `{}` ({})", names.function(frame), super::names::source(frame)),
        None => format!(" allocated at {}", names.function(frame)),
    });
    format!("the {}{}", container.unwrap_or("block"), place.unwrap_or_default())
}

fn unknown(why: Unknown) -> &'static str {
    match why {
        Unknown::Skipped(reason) => skipped(reason),
        Unknown::NotSeen => "no pointer scan inside the loop saw enough of it. Run for longer, or with --scan always",
        Unknown::OnlyStale => {
            "all that points to it is memory that may be free, in a heap from before a fork or an attach, \
             or of an allocator other than glibc's"
        }
    }
}

pub fn skipped(reason: Skipped) -> &'static str {
    match reason {
        Skipped::Off => "the job was not scanned for pointers. Add --scan auto",
        Skipped::Sampled => "a pointer scan needs every block, and --sample counts few. Record without it",
        Skipped::NotAllowed => {
            "a pointer scan was not allowed to read the process's memory. \
             A container or kernel.yama.ptrace_scope can forbid that"
        }
        Skipped::TooSlow => "a pointer scan would have taken more than 1% of the run. Add --scan always",
        Skipped::CutShort => "a pointer scan was cut short at 1% of the run. Add --scan always",
        Skipped::Busy => "the process was not ready for a pointer scan, or ended during it",
        Skipped::LostEvents => "a pointer scan needs every block, and some were lost from the recording",
        Skipped::NoRoom => "the job was too close to its memory limit for a pointer scan. Raise the limit",
    }
}

/// Says why some processes had no scan at all.
pub fn unscanned(job: &Job) -> Option<String> {
    let reason =
        job.main_processes().filter(|member| member.scans.count == 0).find_map(|member| member.scans.skipped)?;
    let who = job.who_is(|member| {
        member.role != Role::Other && member.scans.count == 0 && member.scans.skipped == Some(reason)
    })?;
    Some(format!("Lost blocks were not looked for on {who}: {}.", skipped(reason)))
}

/// `120 B in 3 blocks`.
pub fn amount(loss: &LostOnce<'_>) -> String {
    format!("{} in {}", units::size(loss.amount.bytes), units::counted(loss.amount.blocks, "blocks"))
}
