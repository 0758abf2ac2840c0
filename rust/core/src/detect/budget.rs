//! Bounds the work that follows the scan, so that a weak cascade cannot multiply detection time.

use crate::model::View;
use crate::scan::{Hit, MAX_HITS};

const MIN_PROPOSALS: usize = 256;
const MIN_HITS: usize = 1 << 15;
const HITS_PER_OBJECT: usize = 16;

/// The limits for one image. Both grow with its area.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DetectionBudget {
    /// The maximum number of hits that are grouped.
    pub max_hits: usize,
    /// The maximum number of proposals that are refined.
    pub max_proposals: usize,
}

impl DetectionBudget {
    /// Returns the budget of an image in which `object_capacity` objects fit side by side. It
    /// allows one proposal per object.
    pub fn new(object_capacity: usize) -> Self {
        Self {
            max_hits: (HITS_PER_OBJECT * object_capacity).clamp(MIN_HITS, MAX_HITS),
            max_proposals: object_capacity.max(MIN_PROPOSALS),
        }
    }
}

/// A sink that keeps one thread's `max_count` hits with the largest margins, in bounded memory.
pub struct BestHits<'a> {
    views: &'a [View],
    max_count: usize,
    hits: Vec<Hit>,
}

impl<'a> BestHits<'a> {
    /// Creates a sink for the best `max_count` hits of `views`.
    pub fn new(views: &'a [View], max_count: usize) -> Self {
        Self { views, max_count, hits: Vec::new() }
    }

    /// Returns the best hits of all `sinks` in scan order, whichever thread found them.
    pub fn merge_sinks(sinks: Vec<Self>) -> Vec<Hit> {
        let merged = sinks.into_iter().reduce(|mut merged, sink| {
            merged.extend(sink.hits);
            merged
        });
        let Some(mut merged) = merged else { return Vec::new() };
        merged.retain_best();
        merged.hits.sort_unstable_by_key(Hit::scan_order);
        merged.hits
    }

    /// Keeps the `max_count` hits with the largest margins. Ties are broken by scan order.
    fn retain_best(&mut self) {
        if self.hits.len() > self.max_count {
            let margin = |hit: &Hit| self.views[usize::from(hit.view)].compute_margin(hit.sum);
            self.hits.select_nth_unstable_by(self.max_count, |a, b| {
                margin(b).total_cmp(&margin(a)).then_with(|| a.scan_order().cmp(&b.scan_order()))
            });
            self.hits.truncate(self.max_count);
        }
    }
}

impl Extend<Hit> for BestHits<'_> {
    fn extend<I: IntoIterator<Item = Hit>>(&mut self, hits: I) {
        self.hits.extend(hits);
        if self.hits.len() > 2 * self.max_count {
            self.retain_best();
        }
    }
}
