//! The result of `check` as JUnit XML, which CI systems show as tests.

use super::escape;
use super::wording::names::{self, Names};
use crate::analysis::Job;
use crate::analysis::check::Check;
use crate::output::wording::{self};

pub fn render(job: &Job, check: &Check<'_>) -> String {
    let case = |name: &str, problem: Option<(&str, String)>| match problem {
        Some((tag, text)) => format!(
            "    <testcase classname=\"leakrank\" name=\"{}\"><{tag} message=\"{1}\">{1}</{tag}></testcase>\n",
            escape(name),
            escape(&text)
        ),
        None => format!("    <testcase classname=\"leakrank\" name=\"{}\"/>\n", escape(name)),
    };
    let names = Names { whole: true };
    let mut cases = Vec::new();
    for change in &check.failing {
        let rate = change.after.as_ref().map(|leak| names::rate(change.name.kind, leak.rate)).unwrap_or_default();
        let text = format!("It leaks {rate}: {}", wording::check::explanation(job, change, names).join(" "));
        cases.push(case(&names.signature(&change.name), Some(("failure", text))));
    }
    cases.extend(
        (1..)
            .zip(wording::check::breaches(job, check))
            .map(|(number, breach)| case(&format!("limit {number}"), Some(("failure", breach)))),
    );
    let failures = cases.len();
    cases.extend(check.passing.iter().map(|change| case(&names.signature(&change.name), None)));
    cases.push(case(
        "the recording can be judged",
        (!check.doubts.is_empty()).then(|| ("error", wording::check::doubts(job, check).join("; "))),
    ));
    let counts =
        format!("tests=\"{}\" failures=\"{failures}\" errors=\"{}\"", cases.len(), u8::from(!check.doubts.is_empty()));
    let warnings: Vec<String> = job.warnings().iter().map(|warning| escape(warning)).collect();
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {counts}>\n  <testsuite name=\"leakrank\" {counts}>\n{}    <system-err>{}</system-err>\n  </testsuite>\n</testsuites>\n",
        cases.concat(),
        warnings.join("\n")
    )
}
