//! Asking questions of a JSON report.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::support::*;

/// All of a report but its sites, and then those. An MPI job has megabytes of them, so each is parsed only once it is asked for.
pub struct Report(pub Value, Vec<(Box<RawValue>, OnceCell<Value>)>);

/// Runs `leakrank run` with these arguments, into a fresh `rec`.
pub fn trace(lab: &Lab, arguments: &str) -> Report {
    lab.run(&format!("rm -rf rec; timeout 300 leakrank run -q -o rec {arguments} > printed"));
    Report::of(lab, "rec")
}

/// The functions of a site, innermost first.
pub fn functions(site: &Value) -> Vec<&str> {
    list(&site["stack"]).iter().map(|frame| frame["function"].as_str().unwrap_or("?")).collect()
}

pub fn findings(report: &Report) -> &[Value] {
    list(&report.0["findings"])
}

pub fn total(site: &Value, field: &str) -> u64 {
    list(&site["per_process"]).iter().map(|entry| number(&entry[field])).sum()
}

impl Report {
    pub fn of(lab: &Lab, arguments: &str) -> Self {
        let text = lab.run(&format!("leakrank report {arguments} --format json"));
        let mut fields: BTreeMap<String, &RawValue> = serde_json::from_str(&text).unwrap();
        let sites: Vec<Box<RawValue>> = serde_json::from_str(fields.remove("sites").unwrap().get()).unwrap();
        let rest = fields.into_iter().map(|(name, value)| (name, serde_json::from_str::<Value>(value.get()).unwrap()));
        Self(rest.collect(), sites.into_iter().map(|text| (text, OnceCell::new())).collect())
    }

    /// The sites that have `part` in their text, the worst first.
    pub fn sites_with(&self, part: &str) -> impl Iterator<Item = &Value> + use<'_> {
        let chosen: Vec<_> = self.1.iter().filter(|(text, _)| text.get().contains(part)).collect();
        chosen.into_iter().map(|(text, parsed)| parsed.get_or_init(|| serde_json::from_str(text.get()).unwrap()))
    }

    pub fn sites(&self) -> Vec<&Value> {
        self.sites_with("").collect()
    }

    /// The sites without their stacks, which are most of them.
    pub fn figures(&self) -> Vec<Value> {
        let without_stack = |text: &RawValue| {
            let fields: BTreeMap<String, &RawValue> = serde_json::from_str(text.get()).unwrap();
            let others = fields.into_iter().filter(|(name, _)| name != "stack");
            others.map(|(name, value)| (name, serde_json::from_str::<Value>(value.get()).unwrap())).collect()
        };
        self.1.iter().map(|(text, _)| without_stack(text)).collect()
    }

    #[track_caller]
    pub fn worst(&self) -> &Value {
        self.sites_with("").next().unwrap()
    }

    /// The sites whose kind starts with `kind`.
    pub fn of_kind(&self, kind: &str) -> Vec<&Value> {
        self.sites_with(&format!("\"kind\":\"{kind}")).collect()
    }

    /// Whether both have the same fields and the same sites.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.0 == other.0 && self.1.iter().map(|(text, _)| text.get()).eq(other.1.iter().map(|(text, _)| text.get()))
    }

    /// The processes that are not launchers or helpers.
    pub fn main(&self) -> Vec<&Value> {
        list(&self.0["processes"]).iter().filter(|process| process["role"] != "other").collect()
    }

    pub fn through(&self, function: &str) -> Vec<&Value> {
        self.sites_with(&json!(function).to_string()).filter(|site| functions(site).contains(&function)).collect()
    }

    /// The worst site that passes through `function`.
    #[track_caller]
    pub fn site(&self, function: &str) -> &Value {
        self.through(function)
            .first()
            .unwrap_or_else(|| panic!("no site passes through {function}: {}", self.warnings()))
    }

    /// The heap bytes and blocks that are live under `function`.
    #[track_caller]
    pub fn live(&self, function: &str) -> (u64, u64) {
        self.site(function);
        let heap = self.through(function).into_iter().filter(|site| site["kind"] == "heap");
        heap.fold((0, 0), |sum, site| (sum.0 + total(site, "live_bytes"), sum.1 + total(site, "live_blocks")))
    }

    pub fn leaks_of(&self, kind: &str) -> Vec<&Value> {
        self.sites_with(r#""verdict":"leak""#)
            .filter(|site| site["verdict"] == "leak" && site["kind"].as_str().unwrap().starts_with(kind))
            .collect()
    }

    /// The user's nearest function for each leaking site of a kind, sorted, each once.
    pub fn leaking(&self, kind: &str) -> Vec<&str> {
        let mut names: Vec<_> = self
            .leaks_of(kind)
            .iter()
            .map(|site| functions(site)[site["user_frame"].as_u64().unwrap_or(0) as usize])
            .collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    pub fn warnings(&self) -> String {
        self.0["warnings"].to_string()
    }

    #[track_caller]
    pub fn assert_complete(&self) {
        assert_eq!(self.0["complete"], true, "{}", self.warnings());
    }

    #[track_caller]
    pub fn assert_no_leak(&self) {
        let leaks: Vec<_> = self.leaks_of("").iter().map(|site| (functions(site), &site["reason"])).collect();
        assert!(leaks.is_empty(), "{leaks:?}");
    }
}
