//! One frame of the live view.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Modifier, Style};
use ratatui::widgets::{Block, Borders, Paragraph, Row, Table, TableState, Wrap};

use super::text::{self, Page};
use super::wording::names::{self, Names};
use super::wording::{finding, growth, summary};
use crate::analysis::views::account::{Account, Cause, Source};
use crate::analysis::views::findings::Finding;
use crate::analysis::{Job, Role, Verdict};
use crate::units::{self, printable};

/// Of each verdict below a leak, so many findings are listed.
const MOST_OTHERS: usize = 100;
const BOLD: Style = Style::new().add_modifier(Modifier::BOLD);

/// A row of the list.
enum Item<'a> {
    Finding(Finding<'a>),
    /// Growth that is no leak.
    Cause(Cause),
}

/// Tells a row from the others, and stays the same as the recording grows and the rows change places.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Key {
    Site(u64),
    Source(Source),
}

/// Where the user is.
#[derive(Clone, Copy, Default)]
pub struct Place {
    /// `None` for the first row.
    pub chosen: Option<Key>,
    /// How far the chosen row's text is scrolled, if that is open.
    pub open: Option<u16>,
}

/// A job, ready to be drawn.
pub struct View<'a> {
    job: &'a Job,
    account: Account<'a>,
    items: Vec<Item<'a>>,
}

impl<'a> View<'a> {
    pub fn of(job: &'a Job) -> Self {
        let account = Account::of(job);
        let item = |cause: &Cause| match cause.source {
            Source::Leak(index) => Some(Item::Finding(account.findings[index].clone())),
            _ => growth::advice(job, cause).map(|_| Item::Cause(cause.clone())),
        };
        let others = [Verdict::Undecided, Verdict::Pool, Verdict::Transient].into_iter();
        let others = others.flat_map(|verdict| job.findings(verdict).into_iter().take(MOST_OTHERS).map(Item::Finding));
        let items = account.causes.iter().filter_map(item).chain(others).collect();
        Self { job, account, items }
    }

    fn index(&self, place: Place) -> usize {
        let is_chosen = |item: &Item<'_>| match (item, place.chosen) {
            (Item::Finding(finding), Some(Key::Site(id))) => finding.sites.iter().any(|site| site.stack.id == id),
            (Item::Cause(cause), Some(Key::Source(source))) => cause.source == source,
            _ => false,
        };
        self.items.iter().position(is_chosen).unwrap_or(0)
    }

    /// The row that is `rows` below the chosen one, or the nearest.
    pub fn key(&self, place: Place, rows: isize) -> Option<Key> {
        let index = self.index(place).saturating_add_signed(rows).min(self.items.len().checked_sub(1)?);
        Some(match &self.items[index] {
            Item::Finding(finding) => Key::Site(finding.lead().stack.id),
            Item::Cause(cause) => Key::Source(cause.source),
        })
    }

    pub fn draw(&self, frame: &mut Frame<'_>, place: Place, colour: bool) {
        let job = self.job;
        let parts = [Constraint::Length(4), Constraint::Fill(1), Constraint::Length(1)];
        let [top, middle, bottom] = Layout::vertical(parts).areas(frame.area());
        let state = match job.processes.iter().any(|member| member.ending.is_none()) {
            true if job.is_empty() || job.is_short() => "Recording: too early to tell".to_owned(),
            true => format!("Recording: {} so far", units::counted(self.account.findings.len() as u64, "leaks")),
            false => format!("Ended. {}", summary::headline(job, &self.account)),
        };
        let lines = [state, summary::subject(job), growth::whole(job, &self.account).unwrap_or_default()];
        let lines = lines.map(|line| printable(&line).into_owned()).join("\n");
        frame.render_widget(Paragraph::new(lines).style(BOLD).wrap(Wrap { trim: true }), top);

        let keys = match self.items.get(self.index(place)).zip(place.open) {
            Some((item, scrolled)) => {
                frame.render_widget(Paragraph::new(self.in_full(item, middle.width)).scroll((scrolled, 0)), middle);
                "Enter or Esc goes back, arrows scroll"
            }
            None => {
                self.draw_lists(frame, middle, self.index(place), colour);
                "arrows choose, Enter opens a finding"
            }
        };
        let lost = job.processes.iter().map(|member| member.lost_events()).fold(0, u64::saturating_add);
        frame.render_widget(
            Paragraph::new(format!("q quits, {keys}. {} lost.", units::counted(lost, "events"))),
            bottom,
        );
    }

    /// As the report has it.
    fn in_full(&self, item: &Item<'_>, width: u16) -> String {
        let mut page = Page::new(text::Style { width: width.into(), colour: false, whole_names: false, all: true });
        match item {
            Item::Finding(finding) => text::leak(&mut page, self.job, finding),
            Item::Cause(cause) => text::other_cause(&mut page, self.job, &self.account, cause),
        }
        page.finish()
    }

    fn draw_lists(&self, frame: &mut Frame<'_>, area: Rect, chosen: usize, colour: bool) {
        let job = self.job;
        let members = job.processes.iter().zip(self.account.balances.iter().map(|balance| balance.ongoing.rate));
        let mut members: Vec<_> = members.filter(|(member, _)| member.role != Role::Other).collect();
        members.sort_by(|a, b| b.1.total_cmp(&a.1));
        let height = (members.len().min(usize::from(area.height / 3)) + 2) as u16;
        let [ranks, findings] = Layout::vertical([Constraint::Length(height), Constraint::Fill(1)]).areas(area);

        let row = |cells: [String; 6], grows: bool| {
            let style = if grows && colour { Style::new().fg(Color::Red) } else { Style::new() };
            Row::new(cells.map(|cell| printable(&cell).into_owned())).style(style)
        };
        let table = |title: &'static str, head: [&'static str; 6], widths: [u16; 5], rows: Vec<Row<'static>>| {
            let widths = widths.map(Constraint::Length).into_iter().chain([Constraint::Fill(1)]);
            Table::new(rows, widths)
                .header(Row::new(head).style(BOLD))
                .block(Block::new().borders(Borders::TOP).title(title))
        };
        let rank_rows = members.iter().take(height.into()).map(|&(member, rate)| {
            let points = &member.footprint.points;
            let heap: Vec<f64> = points.iter().map(|point| point.heap as f64).collect();
            let cells = [
                member.label(),
                units::count(member.progress.iterations.max(member.phase().repetitions)),
                units::size(member.live_heap),
                units::size(points.last().map_or(0, |point| point.rss)),
                names::sparkline(&heap, 16),
                if rate > 0.0 { growth::rate(member, rate) } else { "none".to_owned() },
            ];
            row(cells, rate > 0.0)
        });
        let head = ["", "iteration", "live heap", "RSS", "heap", "resident growth"];
        frame.render_widget(table("Ranks", head, [16, 10, 10, 10, 16], rank_rows.collect()), ranks);

        let rows = self.items.iter().map(|item| {
            let grows = !matches!(item, Item::Finding(finding) if finding.lead().verdict != Verdict::Leak);
            row(self.cells(item), grows)
        });
        let head = ["verdict", "share", "all ranks", "growth on one", "where", "site"];
        let list = table("Findings", head, [9, 5, 15, 24, 10], rows.collect());
        let list = list.row_highlight_style(Style::new().add_modifier(Modifier::REVERSED));
        frame.render_stateful_widget(list, findings, &mut TableState::new().with_selected(chosen));
    }

    fn cells(&self, item: &Item<'_>) -> [String; 6] {
        let job = self.job;
        // The column has room for the first unit of a rate.
        let brief = |rate: String| rate.split(" (").next().unwrap_or_default().to_owned();
        match item {
            Item::Finding(each) => [
                each.lead().verdict.name().into(),
                if each.lead().verdict == Verdict::Leak { growth::percent(each.share) } else { String::new() },
                finding::summed_size(each),
                finding::rate_if_any(job, each).map(brief).unwrap_or_default(),
                job.describe(each.processes()),
                Names::default().site(each.title()),
            ],
            Item::Cause(cause) => [
                "growth".to_owned(),
                growth::percent(cause.share),
                String::new(),
                growth::fastest(job, cause).map(|(member, rate)| brief(growth::rate(member, rate))).unwrap_or_default(),
                job.describe(cause.gains.keys().copied()),
                growth::name(job, &self.account, cause, Names::default()),
            ],
        }
    }
}
