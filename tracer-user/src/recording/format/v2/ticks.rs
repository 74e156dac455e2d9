//! Turns a file's own ticks into the hundredths of a second that analysis and the library's users count in.

use crate::model::{Process, Rhythm};
use crate::recording::format::assembler::MAX_COUNT;

pub fn convert_to_hundredths(file: &mut Process) {
    let clock = file.header.clock;
    if clock.counts_hundredths() {
        return;
    }
    let hundredths = |ticks: u64| clock.hundredths(ticks).min(MAX_COUNT);
    let convert = |ticks: &mut u64| *ticks = hundredths(*ticks);
    convert(&mut file.progress.ticks);
    convert(&mut file.progress.first_iteration_tick);
    file.memory.iter_mut().for_each(|sample| sample.at = sample.at.with_ticks(hundredths));
    file.scans.all.iter_mut().for_each(|scan| convert(&mut scan.tick));
    let Rhythm { beats, idle, timed, .. } = &mut file.rhythm;
    for beats in beats.values_mut() {
        beats.iter_mut().for_each(|beat| convert(&mut beat.tick));
        beats.dedup_by_key(|beat| beat.tick);
    }
    idle.iter_mut().flat_map(|ticks| [&mut ticks.start, &mut ticks.end]).for_each(convert);
    timed.iter_mut().for_each(|(_, reading)| reading.at = reading.at.with_ticks(hundredths));
    file.sites = file.sites.with_ticks(hundredths);
}
