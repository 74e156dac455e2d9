//! Numbers and names as people read and type them.

use std::borrow::Cow;

const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

/// A number with about three significant digits.
pub fn number(value: f64) -> String {
    match value.abs() {
        size if size >= 99.95 || value.fract() == 0.0 => {
            format!("{}{}", if value < 0.0 { "-" } else { "" }, count(size.round() as u64))
        }
        size => {
            let decimals = (2 - size.log10().floor() as i32).clamp(1, 6) as usize;
            format!("{value:.decimals$}").trim_end_matches('0').trim_end_matches('.').to_owned()
        }
    }
}

/// `1,234,567`.
pub fn count(value: u64) -> String {
    if value < 1000 { value.to_string() } else { format!("{},{:03}", count(value / 1000), value % 1000) }
}

/// Beyond 30 times, too little of the job's own time is left to measure.
pub fn times_as_slow(times: f64) -> String {
    match times {
        ..10.0 => format!("about {times:.1} times as slow"),
        ..30.0 => format!("about {times:.0} times as slow"),
        _ => "at least 30 times as slow".to_owned(),
    }
}

/// `1 site`, `2 sites`, given the plural.
pub fn counted(value: u64, plural: &str) -> String {
    let singular = plural
        .strip_suffix("sses")
        .map(|stem| format!("{stem}ss"))
        .unwrap_or_else(|| plural.trim_end_matches('s').to_owned());
    format!("{} {}", count(value), if value == 1 { &singular } else { plural })
}

/// `144 B`, `28.1 KiB`.
pub fn bytes(value: f64) -> String {
    let power = ((value.abs().max(1.0).log2() / 10.0) as usize).min(UNITS.len() - 1);
    format!("{} {}", number(value / 1024f64.powi(power as i32)), UNITS[power])
}

pub fn size(value: u64) -> String {
    bytes(value as f64)
}

/// `2.5 s`, `40 minutes`, `3 days`.
pub fn duration(seconds: f64) -> String {
    const STEPS: [(f64, &str); 4] = [(31_557_600.0, "years"), (86_400.0, "days"), (3600.0, "hours"), (60.0, "minutes")];
    let (length, name) = STEPS.into_iter().find(|(length, _)| seconds >= 2.0 * length).unwrap_or((1.0, "s"));
    format!("{} {name}", number(seconds / length))
}

/// Reads `512`, `1KiB`, `1.5 G` or `2MB`. A bare letter is a power of 1024, as in Slurm and `ulimit`.
pub fn parse_bytes(text: &str) -> Result<f64, String> {
    let (digits, unit) = text.split_at(text.find(|letter: char| letter.is_alphabetic()).unwrap_or(text.len()));
    let unit = unit.trim().to_ascii_lowercase();
    let scale = match "kmgtp".find(unit.get(..1).unwrap_or("b")).map(|power| (power as i32 + 1, &unit[1..])) {
        None if unit.is_empty() || unit == "b" => Some(1.0),
        Some((power, "" | "ib")) => Some(1024f64.powi(power)),
        Some((power, "b")) => Some(1000f64.powi(power)),
        _ => None,
    };
    let value = digits.trim().parse::<f64>().ok().zip(scale).map(|(value, scale)| value * scale);
    value
        .filter(|value| value.is_finite() && *value >= 0.0)
        .ok_or_else(|| format!("`{text}` is not a size. Write one like 512, 4KiB or 1.5GiB"))
}

/// `0`, `1-3,8`, or `every 8th from 0 to 120`, for ranks in rising order.
pub fn ranks(ranks: &[u32]) -> String {
    const MOST_RUNS: usize = 6;
    if let [first, second, _, _, ..] = *ranks
        && second - first > 1
        && ranks.windows(2).all(|pair| pair[1] - pair[0] == second - first)
    {
        let step = second - first;
        let suffix = if (11..=13).contains(&(step % 100)) {
            "th"
        } else {
            ["th", "st", "nd", "rd"].get(step as usize % 10).unwrap_or(&"th")
        };
        return format!("every {step}{suffix} from {first} to {}", ranks[ranks.len() - 1]);
    }
    let runs: Vec<&[u32]> = ranks.chunk_by(|a, b| b - a <= 1).collect();
    let spell = |run: &&[u32]| {
        if run[0] == run[run.len() - 1] { run[0].to_string() } else { format!("{}-{}", run[0], run[run.len() - 1]) }
    };
    let shown = runs.iter().take(MOST_RUNS).map(spell).collect::<Vec<_>>().join(",");
    match runs.iter().skip(MOST_RUNS).map(|run| run.len()).sum::<usize>() {
        0 => shown,
        more => format!("{shown} and {} more", count(more as u64)),
    }
}

/// Spells out the characters that a terminal would obey, that would reorder the text, or that XML forbids.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |letter: char| {
        letter.is_control()
            || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars()
        .map(|letter| if is_unsafe(letter) { letter.escape_default().to_string() } else { letter.to_string() })
        .collect()
}

/// Two digits for each byte, as build ids are written.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_and_written() {
        assert_eq!([0.0, 144.0, 0.96, 28800.0, -2048.0].map(bytes), ["0 B", "144 B", "0.96 B", "28.1 KiB", "-2 KiB"]);
        assert_eq!(
            ["512", "1KiB", "1.5 m", "2kB", "0"].map(parse_bytes),
            [512.0, 1024.0, 1572864.0, 2000.0, 0.0].map(Ok)
        );
        assert!(["", "KiB", "-1", "1 parsec", "1,5M", "1é", "NaN"].iter().all(|text| parse_bytes(text).is_err()));
    }

    #[test]
    fn ranks_fold() {
        assert_eq!(ranks(&[1, 2, 3, 8]), "1-3,8");
        assert_eq!(ranks(&[0, 8, 16, 24]), "every 8th from 0 to 24");
        assert_eq!(ranks(&[1, 3, 6, 10, 15, 21, 28, 29]), "1,3,6,10,15,21 and 2 more");
    }
}
