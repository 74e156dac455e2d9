//! The library's ways into analysis. They join it to the wording, which analysis itself knows nothing of.

use crate::analysis::job::build::Builder;
use crate::analysis::job::warnings::{Remark, Warning};
use crate::analysis::{Job, Settings, Site};
use crate::output::wording;
use crate::recording::{Process, ProcessFile, Recording};

impl Job {
    /// Reads and judges a recording. `progress` is told how many files have been read.
    pub fn of(recording: &Recording, settings: &Settings, mut progress: impl FnMut(usize)) -> Self {
        let mut builder = Builder::new(settings);
        recording.read_files(|file| {
            builder.add(file);
            progress(builder.process_count());
        });
        let mut job = builder.finish();
        let later_runs = recording.later_runs.iter().cloned().map(Remark::LaterRun);
        let latest_run = |first| Remark::LatestRun { first, latest: recording.directory.clone() };
        let other_runs = later_runs.chain(recording.first_run.clone().map(latest_run));
        let remarks = other_runs.chain(recording.has_lost_names.then_some(Remark::LostNames));
        job.typed_warnings.extend(remarks.map(Warning::Remark));
        job.with_worded_warnings()
    }

    /// Judges processes that are already in memory.
    pub fn from_processes(processes: impl IntoIterator<Item = Process>, settings: &Settings) -> Self {
        let mut builder = Builder::new(settings);
        processes.into_iter().for_each(|process| builder.add(ProcessFile::from_released(process)));
        builder.finish().with_worded_warnings()
    }

    fn with_worded_warnings(self) -> Self {
        Self { warnings: wording::warnings(&self), ..self }
    }

    /// One sentence of evidence for a site's verdict.
    pub fn reason(&self, site: &Site) -> String {
        wording::reason(self, site)
    }
}
