//! From readings to verdicts. `docs/verdicts.md` explains the method.

mod floor;
mod rising;
mod series;
mod shape;
mod site;
mod together;
mod trend;
mod verdict;
mod window;

pub use series::Series;
pub(crate) use series::SeriesSum;
pub(crate) use shape::LONGER_RUN;
pub use shape::{Measure, judge};
pub(crate) use site::{Judged, SiteJudge};
pub(crate) use together::{MovingSite, judge_together};
pub(crate) use trend::{Extremes, Halves, Pattern, Trend};
pub use verdict::{Judgement, Shape, Verdict};
pub use window::Window;
