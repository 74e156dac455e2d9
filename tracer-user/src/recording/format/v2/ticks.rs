//! Turns a file's own ticks into the hundredths of a second that analysis and the library's users count in.

use crate::recording::format::assembler::MAX_COUNT;
use crate::recording::{Moment, ProcessFile, Sites};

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
    file.sites = Sites::from_histories(sites);
}
