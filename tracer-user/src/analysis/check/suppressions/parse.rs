//! Reads a file of suppressions.

use super::pattern::{Pattern, Step, Suppression};
use crate::analysis::check::lines::{Mistake, lines};

/// The other sanitizers' kinds of line, which may share a file with `leak:`.
const OTHER_KINDS: &str = "race race_top mutex thread signal deadlock called_from_lib interceptor_name interceptor_via_fun interceptor_via_lib odr_violation vptr_check";

/// Reads the entries of `file` that are about leaks.
pub fn parse(file: &str, bytes: &[u8]) -> Result<Vec<Suppression>, Mistake> {
    let (mut lines, mut found) = (lines(bytes).into_iter(), Vec::new());
    while let Some((number, line)) = lines.next() {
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
                found.extend(entry(file, number, &body)?);
            }
            Some(("leak", "")) => {
                return Err(Mistake::new(file, number, "`leak:` has no pattern. Name a function, a file or a library"));
            }
            Some(("leak", text)) => {
                let start = text.strip_prefix('^').map_or_else(|| format!("*{text}"), str::to_owned);
                let pattern = start.strip_suffix('$').map_or_else(|| format!("{start}*"), str::to_owned);
                let (name, place) = (format!("leak:{text}"), format!("{file}:{number}"));
                found.push(Suppression { name, place, pattern: Pattern::Anywhere(pattern), takes_lost: true });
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

/// An entry of valgrind's. `None` if it is about something else than leaks.
fn entry(file: &str, start: usize, body: &[(usize, String)]) -> Result<Option<Suppression>, Mistake> {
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
    let (mut steps, mut takes_lost) = (Vec::new(), true);
    for (number, line) in frames {
        match line.split_once(':').map(|(kind, rest)| (kind.trim(), rest.trim())) {
            _ if line == "..." => steps.push(Step::AnyFrames),
            Some(("match-leak-kinds", "none")) => return Ok(None),
            // The kinds are those at exit. Growth is of another kind while the loop runs, so it matches whichever they are.
            Some(("match-leak-kinds", kinds)) => takes_lost = kinds.split(',').any(|kind| kind.trim() != "reachable"),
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
    Ok(Some(Suppression {
        name: name.clone(),
        place: format!("{file}:{start}"),
        pattern: Pattern::Stack(steps),
        takes_lost,
    }))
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
