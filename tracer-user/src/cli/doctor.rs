//! `doctor`.

use anyhow::Result;

use super::arguments::Listing;
use super::terminal;
use crate::capture;
use crate::model::Engine;

pub fn run() -> Result<()> {
    let (trials, engine) = capture::examine()?;
    terminal::print(&Listing::default(), |page| {
        for trial in &trials {
            page.say(0, format!("{}  {}", if trial.passed { "ok  " } else { "FAIL" }, trial.subject));
            page.say(6, &trial.finding);
            trial.fix.iter().flat_map(|fix| fix.lines()).for_each(|line| page.say(6, line));
        }
        page.gap();
        let answer = match engine {
            Some(Engine::Ebpf) => "`leakrank run` will use the ebpf engine.",
            Some(Engine::Preload) => {
                "`leakrank run` will use the preload engine, which cannot attach or trace static programs."
            }
            None => "Neither engine can run here. Mend one of the failures above.",
        };
        page.say(0, answer);
    })
}
