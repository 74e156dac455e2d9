//! `top`: reads a recording again and again, and keeps the terminal in step.

use std::io::IsTerminal as _;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};

use super::arguments::Top;
use super::{show, terminal};
use crate::analysis::Job;
use crate::output::top::{Place, View};

const KEY_WAIT: Duration = Duration::from_millis(100);

pub fn run(asked: &Top) -> Result<()> {
    let (mut job, _) = show::load(&asked.input.source, &asked.input.judging, None)?;
    ensure!(std::io::stdout().is_terminal(), "top needs a terminal. `leakrank report` reads a live recording too");
    let (source, settings, interval) = (asked.input.source.clone(), asked.input.judging.settings(), asked.interval);
    let (sender, updates) = mpsc::sync_channel(0);
    std::thread::spawn(move || {
        let mut cost = Duration::ZERO;
        loop {
            // A login node is shared, so a large recording is read for at most a quarter of the time.
            std::thread::sleep(interval.max(cost * 3).max(KEY_WAIT));
            let started = Instant::now();
            if source.open().is_ok_and(|recording| sender.send(Job::of(&recording, &settings, |_| {})).is_err()) {
                return;
            }
            cost = started.elapsed();
        }
    });

    let mut screen = ratatui::try_init()?;
    let mut place = Place::default();
    let outcome = loop {
        match watch(&mut screen, &View::of(&job), &mut place, &updates) {
            Ok(Some(newer)) => job = newer,
            ended => break ended.map(drop),
        }
    };
    ratatui::restore();
    outcome
}

/// Shows one reading of the recording. Returns the next, or `None` once the user has quit.
fn watch(
    screen: &mut DefaultTerminal,
    view: &View<'_>,
    place: &mut Place,
    updates: &mpsc::Receiver<Job>,
) -> Result<Option<Job>> {
    loop {
        screen.draw(|frame| view.draw(frame, *place, terminal::wants_colour()))?;
        while !event::poll(KEY_WAIT)? {
            if let Ok(newer) = updates.try_recv() {
                return Ok(Some(newer));
            }
        }
        let Event::Key(key) = event::read()? else { continue };
        let rows: i16 = match key.code {
            KeyCode::Down | KeyCode::Char('j') => 1,
            KeyCode::Up | KeyCode::Char('k') => -1,
            _ => 0,
        };
        match (key.code, place.open) {
            (KeyCode::Char('q'), _) | (KeyCode::Esc, None) => return Ok(None),
            (KeyCode::Char('c'), _) if key.modifiers.contains(KeyModifiers::CONTROL) => return Ok(None),
            (KeyCode::Enter | KeyCode::Esc, Some(_)) => place.open = None,
            (KeyCode::Enter, None) => *place = Place { chosen: view.key(*place, 0), open: Some(0) },
            (_, Some(scrolled)) => place.open = Some(scrolled.saturating_add_signed(rows)),
            (_, None) => place.chosen = view.key(*place, rows.into()),
        }
    }
}
