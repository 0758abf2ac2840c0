//! The most violated constraint of the partial-AUC structural SVM, in O(N log N).
//!
//! With `m` positives, `n` negatives and the FPR range `[α, β]`, let `A = nα`, `B = nβ`, `Z = m(B −
//! A)` and `Ω(r) = clamp(r, A, B) − A`. An ordering puts positive `i` below the top `r_i`
//! negatives. Its loss is `Σ Ω(r_i) / Z`, and its margin is `Σ_i Σ_{j ≤ r_i} (s_i − s_(j)) / Z`.
//!
//! Loss minus margin is maximized for each positive independently: moving it below rank `r` gains
//! `d_r − s_i`, with `d_r = s_(r) + Ω(r) − Ω(r − 1)`. After pooling the `d_r` into blocks of
//! decreasing mean, a binary search finds the best `r_i`.
//!
//! With sample weights, every count and rank above is a sum of weights.

use crate::Result;
use crate::error::require;

/// A range of false-positive rates.
#[derive(Clone, Copy, Debug)]
pub struct FprRange {
    pub low: f64,
    pub high: f64,
}

/// The constraint `Σ coefficient · score ≥ loss − ξ`. It is independent of the weak learners.
#[derive(Clone, Debug)]
pub struct CuttingPlane {
    /// One per sample.
    pub coefficients: Vec<f64>,
    pub loss: f64,
}

/// Adjacent negatives that the optimal ordering ranks all above or all below each positive.
struct Block {
    gain: f64,
    weight: f64,
    /// The rank of the block's last negative, and the total weight of the negatives up to that
    /// rank.
    end: (usize, f64),
}

/// Returns the plane with the largest `loss − coefficients · scores`, an upper bound of 1 − pAUC.
///
/// With `is_tight`, a positive is ranked no lower than the end of `fpr_range`; in the paper's form
/// it may be ranked below every negative. `weights` must be positive; `None` means all ones.
pub fn find_most_violated_plane(
    scores: &[f64],
    is_positive: &[bool],
    weights: Option<&[f64]>,
    fpr_range: FprRange,
    is_tight: bool,
) -> Result<CuttingPlane> {
    let FprRange { low, high } = fpr_range;
    require!(
        0.0 <= low && low < high && high <= 1.0,
        Input,
        "the FPR range is [{low}, {high}]; expected 0 <= low < high <= 1"
    );
    let sample_count = scores.len();
    require!(
        is_positive.len() == sample_count && weights.is_none_or(|all| all.len() == sample_count),
        Input,
        "expected {sample_count} labels and weights"
    );
    require!(scores.iter().all(|score| score.is_finite()), Input, "the scores are not all finite");
    require!(
        weights.is_none_or(|all| all.iter().all(|&one| one > 0.0)),
        Input,
        "the weights are not all positive"
    );
    let weight = |sample: usize| weights.map_or(1.0, |weights| weights[sample]);
    let class = |class| (0..sample_count).filter(move |&sample| is_positive[sample] == class);
    let positives: Vec<usize> = class(true).collect();
    let mut negatives = Vec::with_capacity(sample_count - positives.len());
    negatives.extend(class(false).map(|sample| (scores[sample], sample)));
    require!(
        !positives.is_empty() && !negatives.is_empty(),
        Input,
        "partial AUC needs samples of both classes"
    );
    let positive_weight: f64 = positives.iter().map(|&sample| weight(sample)).sum();
    let negative_weight =
        weights.map_or(negatives.len() as f64, |_| class(false).map(weight).sum());

    let (start, end) = (low * negative_weight, high * negative_weight);
    let weight_in_range = |weight_above: f64| weight_above.clamp(start, end) - start;
    // Slightly below `end`, so that 0.1 · 30 negatives rounds up to three and not four.
    let max_weight_above = if is_tight { end * (1.0 - 1e-12) } else { f64::INFINITY };
    keep_top_sorted(&mut negatives, max_weight_above / negative_weight, max_weight_above, weight);

    let mut blocks: Vec<Block> = Vec::with_capacity(negatives.len());
    let mut weight_above = 0.0;
    for (rank, &(score, sample)) in (1..).zip(&negatives) {
        let weight = weight(sample);
        let gain = weight * score
            + (weight_in_range(weight_above + weight) - weight_in_range(weight_above));
        weight_above += weight;
        let mut block = Block { gain, weight, end: (rank, weight_above) };
        while let Some(previous) =
            blocks.pop_if(|previous| previous.gain * block.weight <= block.gain * previous.weight)
        {
            block.gain += previous.gain;
            block.weight += previous.weight;
        }
        blocks.push(block);
        if weight_above >= max_weight_above {
            break;
        }
    }
    let means: Vec<f64> = blocks.iter().map(|block| block.gain / block.weight).collect();

    let normalizer = 1.0 / (positive_weight * (end - start));
    let mut plane = CuttingPlane { coefficients: vec![0.0; sample_count], loss: 0.0 };
    let mut weight_by_rank = vec![0.0; negatives.len()];
    // Most positives of a trained model rank above all negatives, and have no coefficient.
    for sample in positives.into_iter().filter(|&sample| scores[sample] < means[0]) {
        let (rank, weight_above) =
            blocks[means.partition_point(|&mean| mean > scores[sample]).max(1) - 1].end;
        plane.coefficients[sample] = weight(sample) * weight_above * normalizer;
        plane.loss += weight(sample) * weight_in_range(weight_above) * normalizer;
        weight_by_rank[rank - 1] += weight(sample);
    }

    // Tied negatives split their coefficient, which makes the plane independent of sample order.
    let (mut weight_by_rank, mut weight_below) = (weight_by_rank.into_iter().rev(), 0.0);
    for tied in negatives.chunk_by(|a, b| a.0 == b.0).rev() {
        let (mut inversions, mut tied_weight) = (0.0, 0.0);
        for (&(_, sample), rank_weight) in tied.iter().rev().zip(&mut weight_by_rank) {
            weight_below += rank_weight;
            inversions += weight(sample) * weight_below;
            tied_weight += weight(sample);
        }
        for &(_, sample) in tied {
            plane.coefficients[sample] = -weight(sample) * inversions / tied_weight * normalizer;
        }
    }
    Ok(plane)
}

/// Sorts the `(score, index)` pairs by descending score, after reducing them to top scores that
/// weigh at least `max_weight_above`, with ties. `initial_fraction` estimates how many that is.
fn keep_top_sorted(
    samples: &mut Vec<(f64, usize)>,
    initial_fraction: f64,
    max_weight_above: f64,
    weight: impl Fn(usize) -> f64,
) {
    let descending = |a: &(f64, usize), b: &(f64, usize)| b.0.total_cmp(&a.0);
    let mut count = (initial_fraction * samples.len() as f64).ceil().max(1.0) as usize;
    while count < samples.len() {
        let last = samples.select_nth_unstable_by(count - 1, descending).1.0;
        if samples[..count].iter().map(|&(_, sample)| weight(sample)).sum::<f64>()
            >= max_weight_above
        {
            samples.retain(|&(score, _)| score >= last);
            break;
        }
        count *= 2;
    }
    samples.sort_unstable_by(descending);
}
