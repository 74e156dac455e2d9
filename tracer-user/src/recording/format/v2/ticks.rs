//! Turns a file's own ticks into the hundredths of a second that analysis and the library's users count in.

use crate::recording::format::assembler::MAX_COUNT;
use crate::recording::{Moment, ProcessFile, Rhythm, Sites};

pub fn convert_to_hundredths(file: &mut ProcessFile) {
    let clock = file.header.clock;
    if clock.counts_hundredths() {
        return;
    }
    let convert_ticks = |ticks: &mut u64| *ticks = clock.hundredths(*ticks).min(MAX_COUNT);
    let convert = |moment: &mut Moment| {
        if let Moment::Tick(ticks) = moment {
            convert_ticks(ticks);
        }
    };
    convert_ticks(&mut file.progress.ticks);
    convert_ticks(&mut file.progress.first_iteration_tick);
    file.memory.iter_mut().for_each(|sample| convert(&mut sample.at));
    file.scans.all.iter_mut().for_each(|scan| convert_ticks(&mut scan.tick));
    let Rhythm { beats, idle, timed, .. } = &mut file.rhythm;
    for beats in beats.values_mut() {
        beats.iter_mut().for_each(|beat| convert_ticks(&mut beat.tick));
        beats.dedup_by_key(|beat| beat.tick);
    }
    idle.iter_mut().flat_map(|ticks| [&mut ticks.start, &mut ticks.end]).for_each(convert_ticks);
    timed.iter_mut().for_each(|(_, reading)| convert(&mut reading.at));
    let mut last_allocations: Vec<u64> = file.sites.iter().map(|site| site.last_allocation).collect();
    last_allocations.iter_mut().for_each(convert_ticks);
    let mut sites = file.sites.to_histories();
    for site in &mut sites {
        convert(&mut site.born);
        convert(&mut site.totals.live.at);
        site.readings.iter_mut().for_each(|reading| convert(&mut reading.at));
        // Of the readings within one hundredth the last counts, with the lowest of their floors.
        site.readings.dedup_by(|later, earlier| {
            let same = later.at == earlier.at;
            if same {
                later.floor = later.floor.min(earlier.floor);
                *earlier = *later;
            }
            same
        });
    }
    file.sites = Sites::from_histories(sites).with_last_allocations(last_allocations);
}
