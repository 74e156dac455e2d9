//! The baseline: today's leaks, in a form fit for code review. It holds no address, line or process id.

use std::collections::BTreeMap;
use std::fmt::Write as _;

use serde::Deserialize as _;

use super::lines::{Mistake, lines};
use super::names::{Name, Rate};
use crate::model::Kind;

const VERSION: u32 = 1;

pub fn write(leaks: &BTreeMap<Name, Rate>) -> String {
    let mut text = format!(
        "# Leaks that `leakrank check --baseline` lets pass. Remove an entry once its leak is fixed.\n\
         # A rate is in bytes, or in handles or threads. Functions are innermost first.\nversion {VERSION}\n"
    );
    for (Name { kind, functions }, rate) in leaks {
        let amount: f64 = format!("{:.3e}", rate.amount).parse().unwrap_or(rate.amount);
        let unit = if rate.per_second { "second" } else { "iteration" };
        _ = write!(text, "\nleak {}\n    rate {amount} per {unit}\n    ranks {}\n", kind.words().0, rate.ranks);
        functions.iter().for_each(|function| _ = writeln!(text, "    in {function}"));
    }
    text
}

pub fn parse(file: &str, bytes: &[u8]) -> Result<BTreeMap<Name, Rate>, Mistake> {
    let mut entries: Vec<(usize, Name, Rate)> = Vec::new();
    for (number, line) in lines(bytes) {
        let mistake = |problem: &str| Mistake::new(file, number, format!("`{line}`: {problem}"));
        let (word, rest) = line.split_once(' ').map_or((&*line, ""), |(word, rest)| (word, rest.trim()));
        match (word, entries.last_mut()) {
            ("version", _) if rest.parse() == Ok(VERSION) => {}
            ("version", _) => return Err(mistake("this leakrank reads version 1. Install a newer one")),
            ("leak", _) => {
                let kind = Kind::deserialize(serde::de::value::StrDeserializer::<serde::de::value::Error>::new(rest));
                let kind = kind.map_err(|_| mistake("the kind is heap, mmap, thread, or one like mpi-comm"))?;
                entries.push((
                    number,
                    Name { kind, functions: Vec::new() },
                    Rate { amount: f64::NAN, per_second: false, per_iteration: None, ranks: 1 },
                ));
            }
            ("rate", Some((_, _, rate))) => {
                let amount =
                    |text: &str| text.parse::<f64>().ok().filter(|amount| amount.is_finite() && *amount >= 0.0);
                (rate.amount, rate.per_second) = match rest.split_whitespace().collect::<Vec<_>>()[..] {
                    [number, "per", unit @ ("iteration" | "second")] => {
                        amount(number).map(|amount| (amount, unit == "second"))
                    }
                    _ => None,
                }
                .ok_or_else(|| mistake("write it like `rate 144 per iteration` or `rate 0.5 per second`"))?;
            }
            ("ranks", Some((_, _, rate))) => {
                rate.ranks = rest.parse().map_err(|_| mistake("write it like `ranks 4`"))?
            }
            ("in", Some((_, name, _))) if !rest.is_empty() => name.functions.push(rest.to_owned()),
            _ => {
                return Err(mistake(
                    "an entry is a `leak` line and then `rate`, `ranks` and `in` lines. `check --write-baseline` makes such a file",
                ));
            }
        }
    }
    let mut leaks = BTreeMap::new();
    for (number, name, rate) in entries {
        if rate.amount.is_nan() {
            return Err(Mistake::new(file, number, "this entry has no rate. Add a line like `rate 144 per iteration`"));
        }
        // A merge can leave an entry twice. The stricter one counts.
        let known: &mut Rate = leaks.entry(name).or_insert(rate);
        if known.per_second == rate.per_second {
            known.amount = known.amount.min(rate.amount);
        }
    }
    Ok(leaks)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_written_is_read_back_however_it_was_saved() {
        let rate = Rate { amount: 0.96, per_second: false, per_iteration: None, ranks: 4 };
        let leaks = BTreeMap::from([(
            Name {
                kind: Kind::MpiComm,
                functions: vec!["MPI_Comm_dup".to_owned(), "{lambda(int)#1}::operator new".to_owned()],
            },
            rate,
        )]);
        let text = write(&leaks);
        for text in [
            text.replace('\n', " \r\n"),
            format!("\u{feff}{text}"),
            text.replace("    ", "\t"),
            text.trim_end().to_owned(),
            text,
        ] {
            assert_eq!(parse("f", text.as_bytes()), Ok(leaks.clone()));
        }
    }

    #[test]
    fn a_mistake_names_its_line() {
        for (text, line) in [
            ("version 2", 1),
            ("leak hep", 1),
            ("leak heap\nrate 1,5 per iteration", 2),
            ("\nleak heap\nin f", 2),
            ("in f", 1),
        ] {
            assert_eq!(parse("f", text.as_bytes()).unwrap_err().line, line, "{text}");
        }
    }
}
