//! The confusion table of the classifier.

use leakrank::analysis::Verdict;
use leakrank_tests::shapes::{Class, Confusion};

use crate::Bench;

pub fn run(bench: &mut Bench) {
    let count = if bench.quick { 6000 } else { 30_000 };
    let table = Confusion::measure(2026, count);
    for (class, title) in [
        (Class::Long, "100 iterations or more"),
        (Class::Short, "10 to 99 iterations"),
        (Class::Undecidable, "no series could decide"),
    ] {
        println!(
            "\n## Verdicts on {count} series: {title}\n\n| shape | is a leak | transient | pool | undecided | leak |\n|---|---|---|---|---|---|"
        );
        for ((_, is_leak, shape), [transient, pool, undecided, leak]) in
            table.0.iter().filter(|(key, _)| key.0 == class)
        {
            println!("| {shape} | {is_leak} | {transient} | {pool} | {undecided} | {leak} |");
        }
        let percent = |is_leak, verdict| 100.0 * table.share(class, is_leak, verdict);
        let (found, wrong, open) = (
            percent(Some(true), Verdict::Leak),
            percent(Some(false), Verdict::Leak),
            percent(None, Verdict::Undecided),
        );
        println!("\nCalled `leak`: {found:.2}% of leaks and {wrong:.2}% of the others. Undecided: {open:.2}% of all.");
        if class == Class::Long {
            bench.at_most("leaks not called `leak`, %", 100.0 - found, 1.0);
            bench.at_most("others called `leak`, %", wrong, 0.1);
            bench.at_most("undecided, %", open, 5.0);
        }
    }
}
