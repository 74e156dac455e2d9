//! What the pointer scans say of which leaking sites have one cause.

use foldhash::HashMap;

use crate::analysis::judge::{Reach, source_of};
use crate::analysis::{Site, Verdict};
use crate::model::Root;

/// A container has no more than its buffer and, while that is copied, the one before.
const BUFFERS: f64 = 2.0;

/// What the sites of one finding must agree on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause<'a> {
    Lost,
    /// The root, and the id of the first site on the way that does not grow itself.
    HeldBy(&'a Root, Option<u64>),
    Unknown,
}

impl<'a> Cause<'a> {
    /// `site` is the outermost of its family.
    fn of(site: &'a Site) -> Self {
        match site.fate().filter(|_| site.verdict == Verdict::Leak) {
            Some(fate) if fate.reach == Reach::Held => fate.holder.as_ref().map_or(Self::Unknown, |holder| {
                Self::HeldBy(&holder.root, holder.through.backwards().last().map(|stack| stack.id))
            }),
            Some(_) => Self::Lost,
            None => Self::Unknown,
        }
    }

    pub fn agrees_with(self, other: Self) -> bool {
        self == other || self == Self::Unknown || other == Self::Unknown
    }
}

/// Leaking sites whose blocks are parts of one object, or lie in one container.
pub struct Family<'a> {
    /// That of the outermost objects. A container's own buffer, which grows in size and not in number, is none.
    pub lead: &'a Site,
    pub cause: Cause<'a>,
    /// In the order in which they were given.
    pub sites: Vec<&'a Site>,
}

/// Puts each of `sites` with the outermost of them on the way to its blocks.
pub fn families<'a>(sites: &[&'a Site]) -> Vec<Family<'a>> {
    let by_id: HashMap<u64, &'a Site> = sites.iter().map(|&site| (site.stack.id, site)).collect();
    let outer = |site: &'a Site| {
        let fate = site.fate().filter(|_| site.verdict == Verdict::Leak);
        let way = fate.into_iter().flat_map(|fate| match &fate.holder {
            Some(holder) if fate.reach == Reach::Held => holder.through.to_vec(),
            _ => fate.lost_with.as_deref().into_iter().collect(),
        });
        way.filter_map(|stack| by_id.get(&stack.id).copied())
    };
    let growing_twins = growing_twins(sites);
    let mut families: Vec<Family<'a>> = Vec::new();
    let mut by_outermost: HashMap<u64, usize> = HashMap::default();
    for &site in sites {
        // Sites can be on the way to each other. Any of such a circle will do, if all choose the same.
        let first = growing_twins.get(&site.stack.id).copied().unwrap_or(site);
        let mut chain = vec![first];
        let outermost = loop {
            let last = chain[chain.len() - 1];
            let Some(next) = outer(last).next() else { break last.stack.id };
            match chain.iter().position(|earlier| earlier.stack.id == next.stack.id) {
                Some(circle) => break chain[circle..].iter().map(|site| site.stack.id).min().unwrap_or_default(),
                None => chain.push(next),
            }
        };
        let index = *by_outermost.entry(outermost).or_insert_with(|| {
            let lead = outer(first).chain([first]).find(|outer| grows_in_number(outer)).unwrap_or(by_id[&outermost]);
            families.push(Family { lead, cause: Cause::of(by_id[&outermost]), sites: Vec::new() });
            families.len() - 1
        });
        families[index].sites.push(site);
    }
    families
}

/// For the id of each site that leaks only as the twin of one that grows: that one. Its own blocks tell nothing of the cause.
fn growing_twins<'a>(sites: &[&'a Site]) -> HashMap<u64, &'a Site> {
    let has_twins = |site: &&Site| site.worst().course().is_some_and(|course| course.has_twins);
    let twins = sites.iter().copied().filter(|site| site.verdict == Verdict::Leak).filter(has_twins);
    let (growing, still): (Vec<&Site>, Vec<&Site>) = twins.partition(|site| site.rate(site.worst()) > 0.0);
    let fastest: HashMap<u64, &Site> = growing.into_iter().rev().map(|site| (source_of(&site.stack), site)).collect();
    still.into_iter().filter_map(|site| Some((site.stack.id, *fastest.get(&source_of(&site.stack))?))).collect()
}

/// Whether the objects of both hang from the blocks of one site, as the fields of a table's records do.
pub fn share_a_container(a: &Site, b: &Site) -> bool {
    let container = |site: &Site| Some(site.holder().filter(|_| grows_in_number(site))?.through.backwards().next()?.id);
    container(a).is_some_and(|own| container(b) == Some(own))
}

pub fn grows_in_number(site: &Site) -> bool {
    let detail = site.worst().detail();
    detail.block_rate * detail.span.length() > BUFFERS
}
