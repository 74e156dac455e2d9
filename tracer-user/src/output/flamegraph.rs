//! Flamegraphs. inferno lays them out, and each frame is then coloured by what lies above it.

use std::collections::BTreeMap;
use std::io;

use inferno::flamegraph::{self, Options};

use super::escape;
use super::export::{View, fold};
use super::wording::names::Names;
use crate::analysis::{Job, Verdict};
use crate::units;

/// Okabe and Ito's colours, which stay apart for the colour-blind, lightened to carry black text.
const VERDICTS: [&str; 4] = ["#cfd3d8", "#8cc8f0", "#f0e442", "#f08a4b"];
const SIDES: [&str; 4] = ["#3f9fdc", "#b5dcf5", "#f8c9a0", "#f08a4b"];
const MIXED: &str = "#dcdcdc";

/// Folded stacks, each with its bytes and its class: an index into the legend.
struct Graph {
    stacks: BTreeMap<String, (u64, usize)>,
    title: String,
    legend: Vec<(String, &'static str)>,
    /// The class of a frame, from the set of classes above it.
    blend: fn(u8) -> usize,
}

/// Some of a job's processes.
pub struct Side<'a> {
    pub job: &'a Job,
    pub chosen: Vec<bool>,
    pub name: String,
}

impl Side<'_> {
    fn stacks(&self, view: View, name: impl Fn(&crate::model::Frame) -> String) -> BTreeMap<String, (u64, usize)> {
        let mut stacks: BTreeMap<String, (u64, usize)> = BTreeMap::new();
        for site in self.job.sites.iter().filter(|site| site.stack.kind == view.kind) {
            let entries =
                site.entries.iter().filter(|entry| self.chosen[entry.process as usize] && view.metric.of(entry) != 0);
            let add = |a: (u64, usize), b: (u64, usize)| (a.0.saturating_add(b.0), a.1.max(b.1));
            if let Some(found) = entries.map(|entry| (view.metric.of(entry), entry.verdict() as usize)).reduce(add) {
                stacks.entry(fold(&site.stack, &name)).and_modify(|sum| *sum = add(*sum, found)).or_insert(found);
            }
        }
        stacks
    }

    fn size(&self) -> f64 {
        self.job
            .processes
            .iter()
            .zip(&self.chosen)
            .filter(|(member, chosen)| **chosen && member.allocations != 0)
            .count()
            .max(1) as f64
    }
}

/// One side, coloured by the worst verdict above each frame.
pub fn by_verdict(side: &Side<'_>, view: View, names: Names) -> io::Result<String> {
    let verdicts = [Verdict::Transient, Verdict::Pool, Verdict::Undecided, Verdict::Leak];
    let legend = verdicts.iter().map(|verdict| verdict.name().to_owned()).zip(VERDICTS).collect();
    let title = format!("{} bytes, {}", view.metric.name(), side.name);
    Graph {
        stacks: side.stacks(view, |frame| names.in_graph(frame)),
        title,
        legend,
        blend: |classes| classes.max(1).ilog2() as usize,
    }
    .draw()
}

/// By how much the mean process of one side differs from that of the other.
pub fn difference(first: &Side<'_>, second: &Side<'_>, view: View, names: Names) -> io::Result<String> {
    // Offsets in stripped code differ between builds.
    let across_builds = !std::ptr::eq(first.job, second.job);
    let name = |frame: &crate::model::Frame| match (across_builds, frame.function()) {
        (true, None) => frame.module().to_owned(),
        (true, Some(_)) => names.function(frame),
        (false, _) => names.in_graph(frame),
    };
    let (ours, theirs, sizes) = (first.stacks(view, name), second.stacks(view, name), (first.size(), second.size()));
    let stacks = ours.keys().chain(theirs.keys()).filter_map(|stack| {
        let mean = |stacks: &BTreeMap<String, (u64, usize)>, size: f64| {
            stacks.get(stack).map_or(0.0, |(bytes, _)| *bytes as f64 / size)
        };
        let (a, b) = (mean(&ours, sizes.0), mean(&theirs, sizes.1));
        let class = if a == 0.0 {
            0
        } else if b == 0.0 {
            3
        } else {
            1 + usize::from(a > b)
        };
        (a != b).then(|| (stack.clone(), ((a - b).abs().round().max(1.0) as u64, class)))
    });
    let labels = [("only", second), ("more", second), ("more", first), ("only", first)]
        .map(|(how, side)| format!("{how} in {}", side.name));
    let legend = labels.into_iter().zip(SIDES).chain([("both ways".to_owned(), MIXED)]).collect();
    let blend = |classes: u8| match classes {
        0b0001 => 0,
        0b0010 | 0b0011 => 1,
        0b0100 | 0b1100 => 2,
        0b1000 => 3,
        _ => 4,
    };
    Graph {
        stacks: stacks.collect(),
        title: format!("{} bytes per rank: {} against {}", view.metric.name(), first.name, second.name),
        legend,
        blend,
    }
    .draw()
}

/// The value of `name="..."` in a tag.
fn attribute<'a>(tag: &'a str, name: &str) -> Option<&'a str> {
    tag.split_once(&format!(" {name}=\""))?.1.split('"').next()
}

impl Graph {
    fn draw(&self) -> io::Result<String> {
        if self.stacks.is_empty() {
            let text = escape(&format!("Nothing to draw for {}", self.title));
            return Ok(format!(
                "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"1200\" height=\"60\"><text x=\"10\" y=\"35\" font-family=\"sans-serif\">{text}</text></svg>\n"
            ));
        }
        // inferno adds up in signed words.
        let most = i64::MAX as u64 / 4 / self.stacks.len() as u64;
        let mut lines: Vec<(&String, u64, usize)> =
            self.stacks.iter().map(|(stack, &(bytes, class))| (stack, bytes.min(most), class)).collect();
        lines.sort_by(|a, b| a.0.split(';').cmp(b.0.split(';')));
        let starts: Vec<u64> =
            lines.iter().scan(0, |next, line| Some(std::mem::replace(next, *next + line.1))).collect();
        let text: Vec<String> = lines.iter().map(|(stack, bytes, _)| format!("{stack} {bytes}")).collect();

        let mut options = Options::default();
        options.title = units::printable(&self.title).into_owned();
        // The subtitle only makes room for the legend.
        (options.subtitle, options.count_name, options.no_sort, options.min_width) =
            (Some(" ".to_owned()), "bytes".to_owned(), true, 0.02);
        options.bgcolors = Some(flamegraph::color::BackgroundColor::Grey);
        options.text_truncate_direction = flamegraph::TextTruncateDirection::Right;
        let mut svg = Vec::new();
        flamegraph::from_lines(&mut options, text.iter().map(String::as_str), &mut svg).map_err(io::Error::other)?;

        // A frame is `<title>name (count, share)</title><rect ... fill="..." fg:x="start" fg:w="bytes"/>`.
        let svg = String::from_utf8_lossy(&svg);
        let mut pieces = svg.split("</title><rect");
        let mut drawn = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let number = |name| attribute(piece, name).and_then(|value| value.parse::<u64>().ok()).unwrap_or(0);
            let (start, bytes) = (number("fg:x"), number("fg:w"));
            let above =
                &lines[starts.partition_point(|&at| at < start)..starts.partition_point(|&at| at < start + bytes)];
            let (label, colour) =
                &self.legend[(self.blend)(above.iter().fold(0, |classes, line| classes | 1 << line.2))];
            drawn.pop();
            // inferno's script takes the last parentheses for the figures, so the label must have none.
            drawn.push_str(&format!(
                ", {}, {})</title><rect",
                units::size(bytes),
                escape(label).replace(['(', ')'], " ")
            ));
            drawn.push_str(&piece.replacen(attribute(piece, "fill").unwrap_or("rgb"), colour, 1));
        }
        let mut x = 10;
        let mut key = |(label, colour): &(String, &str)| {
            let left = x;
            x += 40 + 7 * label.chars().count();
            format!(
                "<rect x=\"{left}\" y=\"36\" width=\"12\" height=\"12\" fill=\"{colour}\"/><text x=\"{}\" y=\"46\">{}</text>",
                left + 16,
                escape(label)
            )
        };
        let legend: String = self.legend.iter().rev().map(&mut key).collect();
        drawn.insert_str(
            drawn.rfind("</svg>").unwrap_or(drawn.len()),
            &format!("<svg id=\"legend\" pointer-events=\"none\">{legend}</svg>"),
        );
        Ok(drawn)
    }
}
