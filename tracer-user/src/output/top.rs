//! One frame of the live view.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Color, Modifier, Style};
use ratatui::widgets::{Block, Borders, Paragraph, Row, Table};

use super::wording::names::{self, Names};
use crate::analysis::{Job, Role, Site, Verdict};
use crate::output::wording::summary;
use crate::units::{self, printable};

/// Draws `job`, with the first `skipped` sites scrolled away.
pub fn draw(frame: &mut Frame<'_>, job: &Job, skipped: usize, colour: bool) {
    let mut growth = vec![0.0; job.processes.len()];
    for entry in job
        .sites
        .iter()
        .take_while(|site| site.verdict == Verdict::Leak)
        .flat_map(|site| &site.entries)
        .filter(|entry| entry.verdict() == Verdict::Leak)
    {
        growth[entry.process as usize] += job.member(entry).shown_rate(entry.detail().byte_rate);
    }
    let mut members: Vec<_> =
        job.processes.iter().zip(growth).filter(|(member, _)| member.role != Role::Other).collect();
    members.sort_by(|a, b| b.1.total_cmp(&a.1));
    let height = (members.len().min(usize::from(frame.area().height / 3)) + 2) as u16;
    let [top, ranks, sites, bottom] = Layout::vertical([
        Constraint::Length(2),
        Constraint::Length(height),
        Constraint::Fill(1),
        Constraint::Length(1),
    ])
    .areas(frame.area());

    let is_running = job.processes.iter().any(|member| member.ending.is_none());
    let leaks = units::counted(job.findings(Verdict::Leak).len() as u64, "leaks");
    let state = if is_running && !job.is_empty() && !job.is_short() {
        format!("Recording: {leaks} so far")
    } else if is_running {
        "Recording: too early to tell".to_owned()
    } else {
        format!("Ended. {}", summary::headline(job))
    };
    let bold = Style::new().add_modifier(Modifier::BOLD);
    frame.render_widget(Paragraph::new(format!("{state}\n{}", printable(&summary::subject(job)))).style(bold), top);

    let row = |cells: Vec<String>, is_leak: bool| {
        Row::new(cells.iter().map(|cell| printable(cell).into_owned())).style(if is_leak && colour {
            Style::new().fg(Color::Red)
        } else {
            Style::new()
        })
    };
    let table = |title: &'static str, head: [&'static str; 6], widths: [u16; 5], rows: Vec<Row<'static>>| {
        let widths = widths.map(Constraint::Length).into_iter().chain([Constraint::Fill(1)]);
        Table::new(rows, widths)
            .header(Row::new(head).style(bold))
            .block(Block::new().borders(Borders::TOP).title(title))
    };
    let rank_rows = members.iter().map(|(member, growth)| {
        let (heap, rss): (Vec<f64>, _) = (
            member.footprint.points.iter().map(|point| point.heap as f64).collect(),
            member.footprint.points.last().map_or(0, |point| point.rss),
        );
        let growth_text =
            format!("{} per {}", units::bytes(*growth), if member.window.is_time { "second" } else { "iteration" });
        row(
            vec![
                member.label(),
                units::count(member.progress.iterations),
                units::size(member.live_heap),
                units::size(rss),
                growth_text,
                names::sparkline(&heap, 16),
            ],
            *growth > 0.0,
        )
    });
    frame.render_widget(
        table(
            "Ranks",
            ["", "iteration", "live heap", "RSS", "growth", "heap"],
            [16, 10, 10, 10, 23],
            rank_rows.collect(),
        ),
        ranks,
    );

    let site_row = |site: &Site| {
        let entry = site.worst();
        let rate = if site.rate(entry) > 0.0 { job.scale(site, entry).rate(site.rate(entry)) } else { String::new() };
        let who = job
            .describe(site.entries.iter().filter(|entry| entry.verdict() == site.verdict).map(|entry| entry.process));
        let cells = vec![
            site.verdict.name().into(),
            units::size(site.total(|entry| entry.live_bytes)),
            rate,
            names::sparkline(&entry.detail().curve, 8),
            who,
            Names::default().site(site),
        ];
        row(cells, site.verdict == Verdict::Leak)
    };
    let site_rows = job.sites.iter().skip(skipped).take(sites.height.into()).map(site_row).collect();
    frame.render_widget(
        table("Sites", ["verdict", "live", "growth", "", "where", "site"], [9, 9, 22, 8, 12], site_rows),
        sites,
    );
    let lost = job.processes.iter().map(|member| member.lost_events()).fold(0, u64::saturating_add);
    frame.render_widget(
        Paragraph::new(format!("q quits, arrows scroll. {} lost.", units::counted(lost, "events"))),
        bottom,
    );
}
