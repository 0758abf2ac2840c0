//! Tests of the training kernels.

use cascado_core::Executor;
use cascado_core::features::{Haar, HaarShape};
use cascado_core::train::{
    BinnedTable, ColumnStump, FprRange, Safs, SafsRule, SearchParams, SplitCriterion, VoteMatrix,
    WindowSet, find_most_violated_plane,
};
use ndarray::{Array2, Array3, s};
use rand::RngExt;

use crate::generators::{TestRng, make_executors, make_rng};

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Returns a random vote matrix, and the same votes as one row of booleans per learner.
fn make_vote_matrix(
    learner_count: usize,
    sample_count: usize,
    rng: &mut TestRng,
) -> (VoteMatrix, Vec<Vec<bool>>) {
    let rows: Vec<Vec<bool>> =
        (0..learner_count).map(|_| (0..sample_count).map(|_| rng.random()).collect()).collect();
    let mut votes = VoteMatrix::new(sample_count);
    rows.iter().for_each(|row| votes.push_row(row).unwrap());
    (votes, rows)
}

pub fn make_binned_table(table: &Array2<f64>, executor: &Executor) -> BinnedTable {
    let rows: Vec<usize> = (0..table.nrows()).collect();
    BinnedTable::new(table.view(), &rows, &rows, executor).unwrap()
}

pub fn is_high(stump: ColumnStump, value: f64) -> bool {
    if value.is_nan() { stump.missing_high } else { value >= stump.threshold }
}

/// Returns a random table with many ties. Odd columns also contain NaN, infinities and -0.0.
pub fn make_table_with_special_values(
    sample_count: usize,
    columns: usize,
    rng: &mut TestRng,
) -> Array2<f64> {
    Array2::from_shape_fn((sample_count, columns), |(_, column)| match rng.random_range(0..20) {
        0..4 if column % 2 == 1 => {
            [f64::NAN, f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0][rng.random_range(0..5)]
        }
        _ => f64::from(rng.random_range(-30..30)) / 4.0,
    })
}

/// Returns the gain of `stump` on `table` under `criterion`, divided by the total of `weights`.
fn compute_gain(
    table: &Array2<f64>,
    weights: &[f64],
    criterion: SplitCriterion,
    stump: ColumnStump,
) -> f64 {
    let mut class_weights = [[0.0_f64; 2]; 2];
    for (&value, weight) in table.column(stump.column).iter().zip(weights) {
        class_weights[usize::from(is_high(stump, value))][usize::from(*weight > 0.0)] +=
            weight.abs();
    }
    let [low, high] = class_weights;
    let total: f64 = class_weights.as_flattened().iter().sum();
    let gain: f64 = match criterion {
        SplitCriterion::Edge => (high[1] - high[0] - low[1] + low[0]).abs(),
        SplitCriterion::Purity => class_weights.iter().map(|[a, b]| -(a * b).sqrt()).sum(),
        SplitCriterion::Squares => {
            class_weights.iter().map(|[a, b]| (a - b).powi(2) / (a + b).max(1e-300)).sum()
        }
    };
    gain / total
}

/// Returns the maximum of [`compute_gain`] over all stumps that split the rows of `table`.
fn compute_max_gain(table: &Array2<f64>, weights: &[f64], criterion: SplitCriterion) -> f64 {
    let stumps = table.indexed_iter().flat_map(|((_, column), &threshold)| {
        [false, true].map(|missing_high| ColumnStump { column, threshold, missing_high })
    });
    let splits_rows = |&stump: &ColumnStump| {
        let high =
            table.column(stump.column).iter().filter(|&&value| is_high(stump, value)).count();
        0 < high && high < table.nrows()
    };
    stumps
        .filter(splits_rows)
        .map(|stump| compute_gain(table, weights, criterion, stump))
        .fold(f64::MIN, f64::max)
}

#[test]
fn find_best_stump_matches_brute_force() {
    let rng = &mut make_rng(0);
    for sample_count in [2, 7, 64, 250] {
        let table = make_table_with_special_values(sample_count, 11, rng);
        let weights: Vec<f64> = (0..sample_count).map(|_| rng.random_range(-1.0..1.0)).collect();
        for criterion in [SplitCriterion::Edge, SplitCriterion::Purity, SplitCriterion::Squares] {
            let expected_gain = compute_max_gain(&table, &weights, criterion);
            for executor in make_executors() {
                let mut binned = make_binned_table(&table, &executor);
                let actual =
                    binned.find_best_stump(&weights, criterion, &[], &executor).unwrap().unwrap();
                assert!(
                    (compute_gain(&table, &weights, criterion, actual) - expected_gain).abs()
                        < 1e-6
                );
                assert!(
                    binned.compute_branches(actual).unwrap().eq(table
                        .column(actual.column)
                        .iter()
                        .map(|&value| is_high(actual, value)))
                );
                assert_ne!(
                    binned.find_best_stump(&weights, criterion, &[actual], &executor).unwrap(),
                    Some(actual)
                );
            }
        }
    }
}

#[test]
fn find_best_stump_matches_brute_force_after_incremental_updates() {
    let (rng, executor) = (&mut make_rng(5), Executor::serial().unwrap());
    let table = make_table_with_special_values(90, 70, rng);
    let mut binned = make_binned_table(&table, &executor);
    let mut weights: Vec<f64> = (0..90).map(|_| rng.random_range(-1.0..1.0)).collect();
    for _ in 0..40 {
        let actual = binned
            .find_best_stump(&weights, SplitCriterion::Edge, &[], &executor)
            .unwrap()
            .unwrap();
        assert!(
            (compute_gain(&table, &weights, SplitCriterion::Edge, actual)
                - compute_max_gain(&table, &weights, SplitCriterion::Edge))
            .abs()
                < 1e-6
        );
        let factors = [rng.random_range(0.5..1.0), rng.random_range(1.0..2.0)];
        weights.iter_mut().for_each(|weight| *weight *= factors[rng.random_range(0..2)]);
    }
}

#[test]
fn find_best_stump_breaks_ties_by_lowest_column_and_threshold() {
    let executor = Executor::serial().unwrap();
    let table = ndarray::array![[5.0, 0.0, 0.0], [5.0, 1.0, 1.0], [5.0, 2.0, 2.0]];
    let actual = make_binned_table(&table, &executor)
        .find_best_stump(&[-1.0, 0.0, 2.0], SplitCriterion::Edge, &[], &executor)
        .unwrap();
    assert_eq!(actual, Some(ColumnStump { column: 1, threshold: 0.5, missing_high: true }));
}

#[test]
fn window_search_finds_synthetic_edge_feature() {
    let rng = &mut make_rng(1);
    let mut windows =
        Array3::<u8>::from_shape_simple_fn((600, 12, 12), || rng.random_range(60..160));
    windows.slice_mut(s![..300, 4..8, 2..6]).mapv_inplace(|pixel| pixel + 40);
    windows.slice_mut(s![..300, 4..8, 6..10]).mapv_inplace(|pixel| pixel - 40);
    let weights: Vec<f64> = (0..600).map(|index| if index < 300 { 1.0 } else { -1.0 }).collect();
    let search = SearchParams {
        candidate_count: 400,
        subsample_size: 200,
        searches_per_subsample: 1,
        seed: 3,
    };
    let find_stump = |executor: Executor| {
        let mut window_set =
            WindowSet::<Haar>::new(windows.view().insert_axis(ndarray::Axis(1)), false, &executor)
                .unwrap();
        let stump = window_set
            .find_best_stump(&weights, SplitCriterion::Edge, &[], search, &executor)
            .unwrap()
            .unwrap();
        let values = window_set.compute_values(&[stump.feature], &executor).unwrap();
        let errors = values
            .iter()
            .zip(&weights)
            .filter(|&(&value, &weight)| stump.rule.is_high(value.into()) != (weight > 0.0));
        assert_eq!((stump.feature.shape, errors.count()), (HaarShape::EdgeX, 0));
        stump
    };
    let stumps: Vec<_> = make_executors().map(find_stump).collect();
    assert!(stumps.iter().all(|stump| *stump == stumps[0]));
}

#[test]
fn vote_matrix_products_match_dense_products() {
    let rng = &mut make_rng(2);
    for (learner_count, sample_count) in [(0, 5), (1, 1), (9, 64), (300, 30_001)] {
        let (votes, rows) = make_vote_matrix(learner_count, sample_count, rng);
        let signs = Array2::from_shape_fn((learner_count, sample_count), |(row, sample)| {
            if rows[row][sample] { 1.0 } else { -1.0 }
        });
        let [learner_weights, sample_weights] = [learner_count, sample_count].map(|len| {
            (0..len)
                .map(|index| if index / 200 == 1 { 0.0 } else { rng.random_range(-1.0..1.0) })
                .collect::<Vec<f64>>()
        });
        let compute_products = |executor| {
            (
                votes.compute_scores(&learner_weights, &executor).unwrap(),
                votes.compute_edges(&sample_weights, 0, &executor).unwrap(),
            )
        };
        let actual = compute_products(Executor::serial().unwrap());
        assert!(make_executors().all(|executor| compute_products(executor) == actual));
        assert_eq!((actual.0.len(), actual.1.len()), (sample_count, learner_count));
        assert!(
            actual
                .0
                .iter()
                .zip(signs.columns())
                .all(|(score, signs)| (score - dot(&signs.to_vec(), &learner_weights)).abs() < 1e-9)
        );
        assert!(
            actual
                .1
                .iter()
                .zip(signs.rows())
                .all(|(edge, signs)| (edge - dot(&signs.to_vec(), &sample_weights)).abs() < 1e-9)
        );
    }
}

#[test]
fn most_violated_plane_matches_worked_example() {
    let scores = [1.0, 0.5, -0.5, 0.5, 0.0, 0.0, -1.0];
    let is_positive = [true, true, true, false, false, false, false];
    let plane = find_most_violated_plane(
        &scores,
        &is_positive,
        None,
        FprRange { low: 0.125, high: 0.625 },
        true,
    )
    .unwrap();
    for (actual, expected) in plane.coefficients.iter().zip([0.0, 2.0, 3.0, -2.0, -1.5, -1.5, 0.0])
    {
        assert!((6.0 * actual - expected).abs() < 1e-12);
    }
    assert!((plane.loss - 7.0 / 12.0).abs() < 1e-12);
}

#[test]
fn most_violated_plane_matches_brute_force() {
    let rng = &mut make_rng(3);
    for _ in 0..1500 {
        let (positives, negatives, is_tight) =
            (rng.random_range(1..5), rng.random_range(1..14), rng.random());
        let low = [0.0, rng.random_range(0.0..0.9)][rng.random_range(0..2)];
        let fpr_range = FprRange { low, high: rng.random_range(low + 0.01..1.0) };
        let scores: Vec<f64> =
            (0..positives + negatives).map(|_| f64::from(rng.random_range(-6..6)) / 4.0).collect();
        let is_positive: Vec<bool> = (0..scores.len()).map(|sample| sample < positives).collect();

        let mut ranked = scores[positives..].to_vec();
        ranked.sort_by(|a, b| b.total_cmp(a));
        let (start, end) = (fpr_range.low * negatives as f64, fpr_range.high * negatives as f64);
        let max_rank = if is_tight { end.ceil() as usize } else { negatives };
        let violation = |score: f64, depth: usize| {
            (depth as f64).clamp(start, end)
                - start
                - ranked[..depth].iter().map(|other| score - other).sum::<f64>()
        };
        let max_violation = |&score: &f64| {
            (0..=max_rank).map(|depth| violation(score, depth)).fold(f64::MIN, f64::max)
        };
        let expected = scores[..positives].iter().map(max_violation).sum::<f64>()
            / (positives as f64 * (end - start));

        let plane =
            find_most_violated_plane(&scores, &is_positive, None, fpr_range, is_tight).unwrap();
        assert!((plane.loss - dot(&plane.coefficients, &scores) - expected).abs() < 1e-9);
        assert!(plane.coefficients.iter().sum::<f64>().abs() < 1e-9);
    }
}

#[test]
fn most_violated_plane_treats_weights_as_repeated_samples() {
    let rng = &mut make_rng(7);
    for _ in 0..500 {
        let scores: Vec<f64> = (0..14).map(|_| rng.random_range(-1.0..1.0)).collect();
        let is_positive: Vec<bool> = (0..14).map(|sample| sample < 5).collect();
        let weights: Vec<f64> = (0..14).map(|_| rng.random_range(1..5).into()).collect();
        // The FPR range starts and ends between two negatives, so that no sample is split.
        let mut negatives: Vec<usize> = (5..14).collect();
        negatives.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        let weight_above =
            |rank: usize| negatives[..rank].iter().map(|&sample| weights[sample]).sum::<f64>();
        let fpr_range = FprRange {
            low: weight_above(rng.random_range(0..3)) / weight_above(9),
            high: weight_above(rng.random_range(3..10)) / weight_above(9),
        };
        let is_tight = rng.random();

        let copies = (0..14).flat_map(|sample| {
            vec![(scores[sample], is_positive[sample]); weights[sample] as usize]
        });
        let (all_scores, all_positive): (Vec<f64>, Vec<bool>) = copies.unzip();
        let repeated =
            find_most_violated_plane(&all_scores, &all_positive, None, fpr_range, is_tight)
                .unwrap();
        let weighted =
            find_most_violated_plane(&scores, &is_positive, Some(&weights), fpr_range, is_tight)
                .unwrap();
        assert!((weighted.loss - repeated.loss).abs() < 1e-9);
        assert!(
            (dot(&weighted.coefficients, &scores) - dot(&repeated.coefficients, &all_scores)).abs()
                < 1e-9
        );
    }
}

#[test]
fn safs_selection_matches_brute_force() {
    let rng = &mut make_rng(4);
    for (case, executor) in make_executors().cycle().take(24).enumerate() {
        let sample_count = rng.random_range(20..200);
        let (votes, rows) = make_vote_matrix(25, sample_count, rng);
        let is_positive: Vec<bool> = (0..sample_count).map(|sample| sample % 3 == 0).collect();
        let miss_rate = [0.0, 0.05, 0.3][case % 3];
        let rule = [SafsRule::Paper, SafsRule::Smoothed { slack: 0.1, step: 0.7 }][case / 3 % 2];
        // The reference repeats each sample as many times as its weight.
        let repeats: Vec<usize> =
            (0..sample_count).map(|_| if case < 12 { 1 } else { rng.random_range(1..4) }).collect();
        let weights = (case >= 12).then(|| repeats.iter().map(|&count| count as f64).collect());
        let class = |counts: &[i32], class| -> Vec<i32> {
            (0..sample_count)
                .filter(|&index| is_positive[index] == class)
                .flat_map(|index| vec![counts[index]; repeats[index]])
                .collect()
        };
        let add_votes = |counts: &[i32], learner: usize| -> Vec<i32> {
            counts
                .iter()
                .zip(&rows[learner])
                .map(|(count, &vote)| count + i32::from(vote))
                .collect()
        };

        let mut counts = vec![0; sample_count];
        let mut safs =
            Safs::new(votes, is_positive.clone(), weights, counts.clone(), miss_rate).unwrap();
        let mut candidates: Vec<usize> = (0..25).collect();
        for _ in 0..25 {
            let rejected = |learner| {
                let counts = add_votes(&counts, learner);
                let mut positives = class(&counts, true);
                positives.sort_unstable();
                let theta = positives[(miss_rate * positives.len() as f64 + 1e-9) as usize];
                class(&counts, false).iter().filter(|&&count| count < theta).count() as f64
            };
            let loss = |learner| match rule {
                SafsRule::Paper => {
                    let individual_votes = add_votes(&vec![0; sample_count], learner);
                    let rate =
                        |votes: Vec<i32>| f64::from(votes.iter().sum::<i32>()) / votes.len() as f64;
                    1.0 - rate(class(&individual_votes, true))
                        + rate(class(&individual_votes, false))
                }
                SafsRule::Smoothed { step, .. } => {
                    let total = |is_positive_class, sign: f64| {
                        class(&add_votes(&counts, learner), is_positive_class)
                            .iter()
                            .map(|&count| (sign * step * f64::from(count)).exp())
                            .sum::<f64>()
                    };
                    total(true, -1.0) * total(false, 1.0)
                }
            };
            let expected: Vec<f64> = candidates.iter().map(|&learner| rejected(learner)).collect();
            assert_eq!(safs.count_rejections(&executor).unwrap(), expected);
            let max_rejected = expected.iter().copied().fold(0.0, f64::max);
            let slack = if rule == SafsRule::Paper {
                0.0
            } else {
                0.1 * class(&counts, false).len() as f64
            };
            let shortlist: Vec<usize> = candidates
                .iter()
                .copied()
                .filter(|&learner| max_rejected - rejected(learner) <= slack)
                .collect();

            let chosen = safs.select_next_learner(rule, &executor).unwrap().unwrap();
            assert!(shortlist.contains(&chosen));
            assert!(shortlist.iter().all(|&other| loss(chosen) <= loss(other) * (1.0 + 1e-9)));
            counts = add_votes(&counts, chosen);
            candidates.retain(|&learner| rule != SafsRule::Paper || learner != chosen);
        }
        assert_eq!(
            safs.select_next_learner(rule, &executor).unwrap().is_none(),
            rule == SafsRule::Paper
        );
    }
}
