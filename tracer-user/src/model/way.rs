//! The way from a root to some blocks. In a large heap, thousands of ways begin alike, and share that part.

use std::sync::Arc;

use foldhash::HashMap;

/// The sites of the blocks on the way, each once. A long way has only its two ends. `S` stands for a site.
#[derive(Clone, Debug)]
pub struct Way<S>(Option<Arc<Step<S>>>);

#[derive(Debug)]
struct Step<S> {
    site: S,
    before: Way<S>,
}

impl<S> Way<S> {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// From the blocks back to the root.
    pub fn backwards(&self) -> impl Iterator<Item = &S> {
        std::iter::successors(self.0.as_deref(), |step| step.before.0.as_deref()).map(|step| &step.site)
    }

    /// From the root on.
    pub fn to_vec(&self) -> Vec<&S> {
        let mut sites: Vec<&S> = self.backwards().collect();
        sites.reverse();
        sites
    }
}

/// Makes the ways of one process.
#[derive(Debug)]
pub struct Ways<S> {
    /// By the address of the step before, and the site's index.
    steps: HashMap<(usize, u32), Arc<Step<S>>>,
}

impl<S> Default for Ways<S> {
    fn default() -> Self {
        Self { steps: HashMap::default() }
    }
}

impl<S> Ways<S> {
    /// `indexes` are those of the sites, from the root on, and `site` gives what stands for each.
    pub fn through(&mut self, indexes: impl IntoIterator<Item = u32>, site: impl Fn(u32) -> S) -> Way<S> {
        /// A tracer writes far fewer. Without a limit, dropping the way of a hostile file could overflow the stack.
        const MOST_STEPS: usize = 256;
        indexes.into_iter().take(MOST_STEPS).fold(Way(None), |before, index| {
            let key = (before.0.as_ref().map_or(0, |step| Arc::as_ptr(step).addr()), index);
            Way(Some(self.steps.entry(key).or_insert_with(|| Arc::new(Step { site: site(index), before })).clone()))
        })
    }
}
