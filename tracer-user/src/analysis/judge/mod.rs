//! From readings to verdicts. `docs/verdicts.md` explains the method.

mod arenas;
mod axis;
mod copies;
mod floor;
mod garbage;
mod measure;
#[cfg(test)]
mod real_series;
mod rising;
mod scans;
mod series;
mod shape;
mod site;
mod together;
mod trend;
mod twins;
mod verdict;
mod window;

pub(crate) use arenas::judge_arenas;
pub(crate) use axis::{Axis, Cut};
pub(crate) use copies::without_copies;
pub(crate) use measure::{Ruler, Steps};
pub(crate) use scans::{Reach, Sightings};
pub use series::Series;
pub(crate) use series::SeriesSum;
pub(crate) use shape::LONGER_RUN;
pub(crate) use site::{Judged, SiteJudge};
pub(crate) use together::{MovingSite, judge_together};
pub(crate) use trend::{Extremes, Halves, Pattern, Trend};
pub(crate) use twins::{judge_twins, source_of, twins};
pub use verdict::Verdict;
pub use window::Window;
