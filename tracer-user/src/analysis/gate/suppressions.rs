//! Suppressions, in valgrind's form and in LeakSanitizer's. One file may hold both.

use std::fmt::Write as _;
use std::sync::Arc;

use super::{Mistake, glob, typed};
use crate::analysis::{Job, Site, Verdict};
use crate::recording::Frame;
use crate::units;

/// Under valgrind the allocator's frame is in this object, and suppressions that it wrote may say so.
const VALGRIND_ALLOCATOR: &str = "/usr/libexec/valgrind/vgpreload_memcheck-amd64-linux.so";
/// valgrind refuses an entry with more frames.
const MOST_FRAMES: usize = 24;
/// The other sanitizers' kinds of line, which may share a file with `leak:`.
const OTHER_KINDS: &str = "race race_top mutex thread signal deadlock called_from_lib interceptor_name interceptor_via_fun interceptor_via_lib odr_violation vptr_check";

#[derive(Debug, PartialEq, Eq)]
enum Step {
    Function(String),
    Object(String),
    Source(String, Option<u32>),
    AnyFrames,
}

#[derive(Debug, PartialEq, Eq)]
enum Pattern {
    /// Matches from the allocator outwards.
    Stack(Vec<Step>),
    /// Matches any frame's function, file or module.
    Anywhere(String),
}

#[derive(Debug)]
pub struct Suppression {
    name: String,
    place: String,
    pattern: Pattern,
}

/// What one suppression matched.
#[derive(Debug, serde::Serialize)]
pub struct Use {
    pub name: String,
    /// `file:line`.
    pub place: String,
    pub sites: usize,
    pub live_bytes: u64,
    /// How many of those sites keep growing.
    pub leaks: usize,
}

/// Reads the entries of `file` that are about leaks.
pub fn parse(file: &str, bytes: &[u8]) -> Result<Vec<Suppression>, Mistake> {
    let (mut lines, mut found) = (typed::lines(bytes).into_iter(), Vec::new());
    while let Some((number, line)) = lines.next() {
        let place = format!("{file}:{number}");
        match line.split_once(':').map(|(kind, rest)| (kind.trim(), rest.trim())) {
            _ if line == "{" => {
                let mut body = Vec::new();
                loop {
                    match lines.next().filter(|(_, line)| line != "{") {
                        Some((_, line)) if line == "}" => break,
                        Some(line) => body.push(line),
                        None => {
                            return Err(Mistake::new(file, number, "this entry is never closed. Add a line with `}`"));
                        }
                    }
                }
                found.extend(entry(file, number, &body)?.map(|(name, steps)| Suppression {
                    name,
                    place,
                    pattern: Pattern::Stack(steps),
                }));
            }
            Some(("leak", "")) => {
                return Err(Mistake::new(file, number, "`leak:` has no pattern. Name a function, a file or a library"));
            }
            Some(("leak", text)) => {
                let start = text.strip_prefix('^').map_or_else(|| format!("*{text}"), str::to_owned);
                let pattern = start.strip_suffix('$').map_or_else(|| format!("{start}*"), str::to_owned);
                found.push(Suppression { name: format!("leak:{text}"), place, pattern: Pattern::Anywhere(pattern) });
            }
            Some((kind, _)) if OTHER_KINDS.split(' ').any(|other| other == kind) => {}
            _ => {
                return Err(Mistake::new(
                    file,
                    number,
                    format!("`{line}` starts no suppression. Write `leak:PATTERN`, or `{{` for an entry of valgrind's"),
                ));
            }
        }
    }
    Ok(found)
}

/// The name and the frames of a valgrind entry. `None` if it is about something else than leaks.
fn entry(file: &str, start: usize, body: &[(usize, String)]) -> Result<Option<(String, Vec<Step>)>, Mistake> {
    let [(_, name), (number, kind), frames @ ..] = body else {
        return Err(Mistake::new(file, start, "this entry needs a name, a line such as `Memcheck:Leak`, and frames"));
    };
    let Some((tools, kind)) =
        kind.split_once(':').filter(|(tools, _)| !["fun", "obj", "src", "match-leak-kinds"].contains(tools))
    else {
        return Err(Mistake::new(file, *number, "after the entry's name comes its kind, such as `Memcheck:Leak`"));
    };
    if !kind.trim().eq_ignore_ascii_case("Leak")
        || !tools.split(',').any(|tool| tool.trim().eq_ignore_ascii_case("Memcheck"))
    {
        return Ok(None);
    }
    let mut steps = Vec::new();
    for (number, line) in frames {
        match line.split_once(':').map(|(kind, rest)| (kind.trim(), rest.trim())) {
            _ if line == "..." => steps.push(Step::AnyFrames),
            // The kinds say what points to a block at exit, which leakrank does not ask.
            Some(("match-leak-kinds", "none")) => return Ok(None),
            Some(("match-leak-kinds", _)) => {}
            Some(("fun", pattern)) => steps.push(Step::Function(pattern.to_owned())),
            Some(("obj", pattern)) => steps.push(Step::Object(pattern.to_owned())),
            Some(("src", place)) => {
                steps.push(match place.rsplit_once(':').and_then(|(file, line)| Some((file, line.parse().ok()?))) {
                    Some((file, line)) => Step::Source(file.to_owned(), Some(line)),
                    None => Step::Source(place.to_owned(), None),
                })
            }
            _ => {
                return Err(Mistake::new(
                    file,
                    *number,
                    format!("`{line}` is not a frame. Write `fun:`, `obj:`, `src:` or `...`"),
                ));
            }
        }
    }
    if steps.iter().all(|step| *step == Step::AnyFrames) {
        return Err(Mistake::new(
            file,
            start,
            "this entry would match everything. Give it a `fun:`, `obj:` or `src:` line",
        ));
    }
    steps.push(Step::AnyFrames);
    Ok(Some((name.clone(), steps)))
}

impl Step {
    fn fits(&self, frame: &Frame) -> bool {
        match self {
            Self::Function(pattern) => {
                // Of a function's aliases, valgrind shows the shortest, and the profiling name for MPI.
                let name = frame.function.as_deref().unwrap_or("???");
                let spellings = [frame.symbol.as_deref().unwrap_or(name), name, name.trim_start_matches('_')];
                spellings.iter().any(|spelling| glob::text(pattern, spelling, true))
                    || (name.starts_with("MPI_") && glob::text(pattern, &format!("P{name}"), true))
                    || (pattern == "(below main)" && name.starts_with("__libc_start"))
            }
            Self::Object(pattern) => glob::text(pattern, &frame.module_path, true),
            Self::Source(pattern, line) => {
                line.is_none_or(|line| frame.line == Some(line))
                    && [frame.file(), frame.path.as_deref()]
                        .iter()
                        .flatten()
                        .any(|file| glob::text(pattern, file, true))
            }
            Self::AnyFrames => true,
        }
    }
}

/// A site's stack as valgrind would show it: from the allocator, or from `operator new`, which valgrind replaces.
fn as_under_valgrind(site: &Site) -> Vec<Arc<Frame>> {
    let frames = &site.stack.frames;
    let news = frames
        .iter()
        .take_while(|frame| frame.function.as_deref().is_some_and(|name| name.starts_with("operator new")))
        .count();
    let symbol = news
        .checked_sub(1)
        .and_then(|last| frames[last].symbol.clone())
        .unwrap_or_else(|| site.stack.allocator.as_str().into());
    let function = Some(crate::recording::demangle(&symbol, false).into());
    let allocator =
        Frame { function, symbol: Some(symbol), module_path: VALGRIND_ALLOCATOR.into(), ..Frame::default() };
    [Arc::new(allocator)].into_iter().chain(frames[news..].iter().cloned()).collect()
}

impl Pattern {
    fn matches(&self, stack: &[Arc<Frame>]) -> bool {
        match self {
            Self::Stack(steps) => {
                let from = |frames: &[Arc<Frame>]| {
                    glob::matches(steps, frames, |step| *step == Step::AnyFrames, |step, frame| step.fits(frame))
                };
                // `new[]` jumps to `new` and leaves no frame, so the two cannot be told apart.
                let as_array = || {
                    let other = Frame {
                        symbol: Some(
                            stack[0]
                                .symbol
                                .as_deref()?
                                .strip_prefix("_Znwm")
                                .map(|rest| format!("_Znam{rest}"))?
                                .into(),
                        ),
                        ..(*stack[0]).clone()
                    };
                    Some([&[Arc::new(other)], &stack[1..]].concat())
                };
                from(stack) || as_array().is_some_and(|stack| from(&stack))
            }
            Self::Anywhere(pattern) => stack.iter().enumerate().any(|(index, frame)| {
                // LeakSanitizer's names have their parameters.
                let whole = frame
                    .symbol
                    .as_deref()
                    .filter(|_| pattern.contains('('))
                    .and_then(|symbol| cpp_demangle::Symbol::new(symbol).ok()?.demangle().ok());
                let names = [
                    frame.function.as_deref(),
                    whole.as_deref(),
                    frame.path.as_deref(),
                    (index != 0).then_some(&*frame.module_path),
                ];
                names.iter().flatten().any(|name| glob::text(pattern, name, false))
            }),
        }
    }
}

/// Marks the sites that `suppressions` match, and warns of each that keeps growing.
pub fn apply(job: &mut Job, suppressions: &[Suppression]) -> Vec<Use> {
    let unused = |each: &Suppression| Use {
        name: each.name.clone(),
        place: each.place.clone(),
        sites: 0,
        live_bytes: 0,
        leaks: 0,
    };
    let mut uses: Vec<Use> = suppressions.iter().map(unused).collect();
    for site in job.sites.iter_mut().filter(|site| {
        !suppressions.is_empty() && (site.verdict == Verdict::Leak || site.total(|entry| entry.live_blocks) != 0)
    }) {
        let stack = as_under_valgrind(site);
        for (suppression, used) in
            suppressions.iter().zip(&mut uses).filter(|(suppression, _)| suppression.pattern.matches(&stack))
        {
            used.sites += 1;
            used.live_bytes = used.live_bytes.saturating_add(site.total(|entry| entry.live_bytes));
            used.leaks += usize::from(site.verdict == Verdict::Leak);
            site.suppressed_by.get_or_insert_with(|| suppression.name.clone());
        }
    }
    let hidden = job.sites.iter().filter(|site| site.verdict == Verdict::Leak).filter_map(|site| {
        let name = site.place().map(|frame| frame.name()).unwrap_or_default();
        Some(format!(
            "the suppression `{}` HIDES A LEAK that keeps growing, in {name}. {}",
            site.suppressed_by.as_ref()?,
            job.reason(site)
        ))
    });
    let hidden: Vec<String> = hidden.collect();
    job.warnings.splice(..0, hidden);
    uses
}

/// Entries, in valgrind's form, that match `sites`.
pub fn generate<'a>(sites: impl IntoIterator<Item = &'a Site>) -> String {
    let (mut text, mut written) = (String::new(), std::collections::HashSet::new());
    for site in sites {
        let stack = as_under_valgrind(site);
        let depth = stack
            .iter()
            .position(|frame| frame.function.as_deref() == Some("main"))
            .map_or(stack.len(), |main| main + 1);
        let literal = |name: &str| {
            name.chars()
                .map(
                    |letter| if letter.is_ascii_graphic() { letter.to_string() } else { "?".repeat(letter.len_utf8()) },
                )
                .collect::<String>()
        };
        let line = |frame: &Arc<Frame>| match &frame.symbol {
            Some(symbol) => format!("   fun:{}\n", literal(symbol)),
            None => format!("   obj:*{}\n", literal(frame.module())),
        };
        let frames: String = stack.iter().take(depth.min(MOST_FRAMES)).map(line).collect();
        if written.insert(frames.clone()) {
            let name = site.place().map(|frame| frame.name()).unwrap_or_default();
            _ = writeln!(text, "{{\n   leak in {}\n   Memcheck:Leak\n{frames}}}", units::printable(&name));
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "# pools\n{\n  pool\n  Memcheck:Leak\n  match-leak-kinds: all\n  fun:malloc\n  ...\n  src:a.c:7\n}\n{\n  other\n  Memcheck:Param\n  write(buf)\n  fun:x\n}\nleak:^grow\nrace:x\n";

    fn patterns(bytes: &[u8]) -> Vec<Pattern> {
        parse("f", bytes).unwrap().into_iter().map(|each| each.pattern).collect()
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let steps = vec![
            Step::Function("malloc".into()),
            Step::AnyFrames,
            Step::Source("a.c".into(), Some(7)),
            Step::AnyFrames,
        ];
        let expected = [Pattern::Stack(steps), Pattern::Anywhere("grow*".into())];
        let wide: Vec<u8> = format!("\u{feff}{FILE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(patterns(&wide), expected);
        for text in [
            FILE.into(),
            FILE.replace('\n', "\r\n"),
            format!("\u{feff}{FILE}"),
            FILE.replace("  ", "\t"),
            FILE.replace('\n', "  # why\n\n"),
            FILE.trim_end().into(),
        ] {
            assert_eq!(patterns(text.as_bytes()), expected, "{text}");
        }
    }

    #[test]
    fn a_mistake_names_its_line() {
        for (text, line) in [
            ("leak:a\nlek:b", 2),
            ("\n{\nname\nMemcheck:Leak\nfun:a", 2),
            ("{\nname\nMemcheck:Leak\nfn:a\n}", 4),
            ("{\nMemcheck:Leak\nfun:a\n}", 3),
            ("leak:", 1),
        ] {
            assert_eq!(parse("f", text.as_bytes()).unwrap_err().line, line, "{text}");
        }
    }
}
