//! `top`: reads a recording again and again, and keeps the terminal in step.

use std::io::IsTerminal as _;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};

use super::arguments::Top;
use super::{show, terminal};
use crate::analysis::Job;
use crate::output::top::draw;
use crate::recording::Recording;

const KEY_WAIT: Duration = Duration::from_millis(100);

pub fn run(asked: &Top) -> Result<()> {
    let (mut job, _) = show::load(&asked.input.directory, &asked.input.judging, None)?;
    ensure!(std::io::stdout().is_terminal(), "top needs a terminal. `leakrank report` reads a live recording too");
    let (directory, settings, interval) =
        (asked.input.directory.clone(), asked.input.judging.settings(), asked.interval);
    let (sender, updates) = mpsc::sync_channel(0);
    std::thread::spawn(move || {
        let mut cost = Duration::ZERO;
        loop {
            // A login node is shared, so a large recording is read for at most a quarter of the time.
            std::thread::sleep(interval.max(cost * 3).max(KEY_WAIT));
            let started = Instant::now();
            if Recording::open(&directory)
                .is_ok_and(|recording| sender.send(Job::of(&recording, &settings, |_| {})).is_err())
            {
                return;
            }
            cost = started.elapsed();
        }
    });

    let mut screen = ratatui::try_init()?;
    let mut watch = || -> Result<()> {
        let (mut skipped, mut is_stale) = (0usize, true);
        loop {
            if let Ok(newer) = updates.try_recv() {
                (job, is_stale) = (newer, true);
            }
            if std::mem::take(&mut is_stale) {
                screen.draw(|frame| draw(frame, &job, skipped, terminal::wants_colour()))?;
            }
            if event::poll(KEY_WAIT)? {
                is_stale = true;
                let Event::Key(key) = event::read()? else { continue };
                match key.code {
                    KeyCode::Char('q') | KeyCode::Esc => return Ok(()),
                    KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return Ok(()),
                    KeyCode::Down | KeyCode::Char('j') => {
                        skipped = (skipped + 1).min(job.sites.len().saturating_sub(1))
                    }
                    KeyCode::Up | KeyCode::Char('k') => skipped = skipped.saturating_sub(1),
                    _ => {}
                }
            }
        }
    };
    let outcome = watch();
    ratatui::restore();
    outcome
}
