//! Blocks that were lost once, which is no leak.

use std::cmp::Reverse;

use foldhash::HashMap;

use crate::analysis::{Job, Role, Site, Verdict};
use crate::model::Amount;

/// The blocks of one site that the last scans found lost, with all that they hold.
pub struct LostOnce<'a> {
    pub site: &'a Site,
    /// Over all its processes.
    pub amount: Amount,
    pub processes: Vec<u32>,
}

/// Those of the master and the workers that are no part of a leak and are not suppressed, the largest first.
pub fn lost_once(job: &Job) -> Vec<LostOnce<'_>> {
    let mut lost = Vec::new();
    for site in &job.sites {
        for entry in site.entries.iter().filter(|entry| job.member(entry).role != Role::Other) {
            lost.extend(job.lost(site, entry).filter(|lost| lost.blocks != 0).map(|amount| (site, entry, amount)));
        }
    }
    let by_id: HashMap<u64, &Site> = lost.iter().map(|&(site, ..)| (site.stack.id, site)).collect();
    let mut losses: HashMap<u64, LostOnce<'_>> = HashMap::default();
    for (own, entry, amount) in lost {
        let site = entry.lost_with().and_then(|outer| by_id.get(&outer.id).copied()).unwrap_or(own);
        if [own, site].iter().all(|site| site.verdict != Verdict::Leak && !site.is_loss_suppressed) {
            let loss = losses.entry(site.stack.id).or_insert(LostOnce {
                site,
                amount: Amount::default(),
                processes: Vec::new(),
            });
            loss.amount.add(amount);
            loss.processes.push(entry.process);
        }
    }
    let mut losses: Vec<LostOnce<'_>> = losses.into_values().collect();
    losses.sort_by_key(|loss| (Reverse(loss.amount.bytes), loss.site.stack.id));
    losses
}
