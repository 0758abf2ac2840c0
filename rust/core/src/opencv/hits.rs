//! Collection of all hits of an image, since OpenCV's grouping needs every one.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::error::require;
use crate::image::Pyramid;
use crate::scan::{Grid, Hit, MAX_HITS, Scanner};
use crate::{Executor, Result};

/// One thread's hits. It stops collecting once all threads together are over the limit.
struct BoundedHits<'a> {
    hits: Vec<Hit>,
    total_count: &'a AtomicUsize,
}

impl Extend<Hit> for BoundedHits<'_> {
    fn extend<I: IntoIterator<Item = Hit>>(&mut self, hits: I) {
        let previous_count = self.hits.len();
        if self.total_count.load(Relaxed) <= MAX_HITS {
            self.hits.extend(hits);
            self.total_count.fetch_add(self.hits.len() - previous_count, Relaxed);
        }
    }
}

/// Returns the hits of `scanner` on `grid` in scan order. Fails if there are over [`MAX_HITS`].
pub(super) fn collect_hits(
    scanner: &Scanner,
    pyramid: &Pyramid,
    grid: &Grid,

    executor: &Executor,
) -> Result<Vec<Hit>> {
    let total_count = &AtomicUsize::new(0);
    let sinks =
        scanner.scan_grid(pyramid, grid, || BoundedHits { hits: vec![], total_count }, executor)?;
    require!(
        total_count.load(Relaxed) <= MAX_HITS,
        Input,
        "the model passes over {MAX_HITS} windows of this image; raise min_size or train it further"
    );
    let mut hits: Vec<Hit> = sinks.into_iter().flat_map(|sink| sink.hits).collect();
    hits.sort_unstable_by_key(Hit::scan_order);
    Ok(hits)
}
