//! `report --by-iteration`: histograms of what grew.

use std::collections::BTreeMap;

use super::page::{Ink, Page};
use crate::analysis::views::growth::{Change, Growth};
use crate::units;

const BAR: f64 = 16.0;

fn cells(change: Change, most: i64) -> [String; 3] {
    let sign = |value: i64| if value > 0 { "+" } else { "" };
    let bar = "█".repeat((change.bytes.max(0) as f64 / most.max(1) as f64 * BAR).ceil().min(BAR) as usize);
    [
        format!("{}{}", sign(change.bytes), units::bytes(change.bytes as f64)),
        format!("{}{}", sign(change.blocks), units::number(change.blocks as f64)),
        bar,
    ]
}

pub fn between(page: &mut Page, (from, to): (u64, u64), growth: &[Growth<'_>], warnings: &[String]) {
    page.paint(
        0,
        Ink::Bold,
        format!("From the start of iteration {from} to the end of iteration {}, summed over the processes", to - 1),
    );
    let net: Vec<_> = growth.iter().filter(|site| site.total != Change::default()).collect();
    let most = net.first().map_or(0, |site| site.total.bytes);
    let row = |site: &&Growth<'_>| {
        let [bytes, blocks, bar] = cells(site.total, most);
        [bytes, blocks, bar, site.site.verdict.name().into(), page.names().site(site.site)]
    };
    let rows: Vec<_> = [["bytes", "blocks", "", "verdict", "site"].map(String::from)]
        .into_iter()
        .chain(net.iter().take(page.most(12)).map(row))
        .collect();
    if net.is_empty() {
        page.say(2, "No site holds more or less than it did.");
    } else {
        page.table(2, 2, &rows);
        page.more(2, net.len(), rows.len() - 1);
    }

    // For each stretch of iterations: the sum, and each site's part.
    let each = (to - from).div_ceil(page.most(20) as u64).max(1);
    let mut stretches: BTreeMap<u64, (Change, BTreeMap<usize, Change>)> = BTreeMap::new();
    for (index, site) in growth.iter().enumerate() {
        for (&at, &change) in &site.steps {
            let (sum, parts) = stretches.entry(from + (at - from) / each * each).or_default();
            *sum += change;
            *parts.entry(index).or_default() += change;
        }
    }
    let most = stretches.values().map(|(sum, _)| sum.bytes).max().unwrap_or(0);
    let row = |(&first, (sum, parts)): (&u64, &(Change, BTreeMap<usize, Change>))| {
        let ([bytes, blocks, bar], last) = (cells(*sum, most), (first + each - 1).min(to - 1));
        let largest = parts
            .iter()
            .max_by_key(|(_, change)| (change.bytes, change.blocks))
            .map(|(&index, _)| page.names().site(growth[index].site));
        [
            if last == first { first.to_string() } else { format!("{first}-{last}") },
            bytes,
            blocks,
            bar,
            largest.unwrap_or_default(),
        ]
    };
    let rows: Vec<_> = [["iteration", "bytes", "blocks", "", "grew most"].map(String::from)]
        .into_iter()
        .chain(stretches.iter().map(row))
        .collect();
    if to - from > 1 && rows.len() > 1 {
        page.gap();
        page.table(2, 3, &rows);
    }
    page.warnings(warnings);
}
