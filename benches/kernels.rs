//! Criterion benchmarks of each kernel on one thread. `CASCADO_SIMD` caps the SIMD level.
//!
//! The inputs are synthetic, so the times are valid only for comparing two versions of a kernel.
//! `CASCADO_MODEL` is the path of an additional model to scan with.

use std::path::PathBuf;

use cascado_core::detect::{ScoredBox, group_boxes};
use cascado_core::features::{CellDifference, Haar, HogCov, Lbp, MutableFeature, Rects};
use cascado_core::image::{ColorOrder, Image, Pyramid, Region, Resampling};
use cascado_core::model::{Suppression, XmlLayout};
use cascado_core::opencv::{self, Classifier, OpenCvDetection};
use cascado_core::train::{
    BinnedTable, ColumnStump, Forest, FprRange, MiningImage, Safs, SafsRule, SearchParams,
    SplitCriterion, TableTree, TreeSplit, WindowSet, find_most_violated_plane, mine_windows,
};
use cascado_core::{BoxXyxy, Detector, Executor, Model, ScanOptions, Size};
use criterion::{BatchSize, Criterion, criterion_group, criterion_main};
use ndarray::{Array2, Array3, Axis, s};
use rand::rngs::Xoshiro256PlusPlus as BenchRng;
use rand::{RngExt, SeedableRng};

const WINDOW: Size = Size { width: 32, height: 32 };
const GROUPING: Suppression =
    Suppression { margin_power: 2, min_iou: 0.3, max_share_inside: 0.65, max_share_covered: None };

/// Returns multi-scale RGB noise, in which neighboring windows are correlated as in a natural
/// image.
fn make_frame(width: usize, height: usize, rng: &mut BenchRng) -> Array3<u8> {
    let noise = Array2::<u8>::from_shape_simple_fn((height, width), || rng.random_range(0..64));
    Array3::from_shape_fn((height, width, 3), |(y, x, _)| {
        [1, 3, 7, 19].iter().map(|side| noise[(y / side, x / side)]).sum()
    })
}

/// Returns `count` random gray crops of size `WINDOW`, of shape `(count, height, width)`.
fn make_windows(count: usize, rng: &mut BenchRng) -> Array3<u8> {
    let frame = make_frame(640, 480, rng).index_axis_move(Axis(2), 0);
    let mut windows = Array3::zeros((count, WINDOW.height, WINDOW.width));
    for mut window in windows.outer_iter_mut() {
        let (x, y) = (rng.random_range(0..600), rng.random_range(0..440));
        window.assign(&frame.slice(s![y..y + WINDOW.height, x..x + WINDOW.width]));
    }
    windows
}

/// Times color conversion, the pyramid, resizing and warping at three image sizes.
fn bench_images(criterion: &mut Criterion) {
    let (executor, rng) = (&Executor::serial().unwrap(), &mut BenchRng::seed_from_u64(0));
    for (width, height) in [(160, 120), (640, 480), (1920, 1080)] {
        let rgb = make_frame(width, height, rng);
        let gray = || Image::new(rgb.view(), ColorOrder::Rgb, false, executor).unwrap();
        let mut group = criterion.benchmark_group(format!("{width}x{height}"));
        group.bench_function("gray", |bencher| bencher.iter(gray));
        group.bench_function("color", |bencher| {
            bencher.iter(|| Image::new(rgb.view(), ColorOrder::Rgb, true, executor))
        });
        let octaves = |gray| Pyramid::new(gray, 16.0, executor).unwrap();
        group.bench_function("octaves", |bencher| {
            bencher.iter_batched(gray, octaves, BatchSize::LargeInput)
        });
        let pyramid = octaves(gray());
        let region =
            Region { left: 0, top: 0, size: Size { width: width * 3 / 4, height: height * 3 / 4 } };
        for (name, resampling) in [
            ("resize", Resampling::Smooth(4.0 / 3.0)),
            ("OpenCV's resize", Resampling::Exact(region.size)),
        ] {
            group.bench_function(name, |bencher| {
                bencher.iter(|| pyramid.crop_region(resampling, region, executor.level()))
            });
        }
        for (name, shear) in [("warp 64 upright windows", 0.0), ("warp 64 rotated windows", 0.3)] {
            let maps =
                [[[1.2, -shear, 40.0, 0.0, 0.0, 0.0], [shear, 1.2, 30.0, 0.0, 0.0, 0.0]]; 64];
            group.bench_function(name, |bencher| {
                bencher.iter(|| pyramid.warp_windows(&maps, WINDOW, false, executor.level()))
            });
        }
    }
}

fn resolve_repository_path(file: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "..", file].iter().collect()
}

/// Times detection and mining, with models that cover every feature family and the refiners.
fn bench_scanning(criterion: &mut Criterion) {
    let (executor, rng) = (&Executor::serial().unwrap(), &mut BenchRng::seed_from_u64(0));
    let bundled = ["face", "person", "person-hog-cov"]
        .map(|name| resolve_repository_path(&format!("python/cascado/models/{name}.json")));
    let stored = ["1-haar", "2-hog", "3-lbp", "3-tilted", "3-opencv"]
        .map(|name| resolve_repository_path(&format!("tests/fixtures/format-{name}.json")));
    let extra_model = std::env::var_os("CASCADO_MODEL").map(PathBuf::from);
    let rgb = make_frame(640, 480, rng);
    for file in bundled.into_iter().chain(stored).chain(extra_model) {
        let model = Model::load(&file).unwrap();
        let mut group = criterion.benchmark_group(file.file_stem().unwrap().to_string_lossy());
        if let Ok(classifier) = Classifier::new(&model) {
            group.bench_function("OpenCV's grid", |bencher| {
                bencher
                    .iter(|| classifier.detect(rgb.view(), &Default::default(), executor).unwrap())
            });
        }
        let (view, options) = (model.views.first().cloned(), ScanOptions::default());
        let detector = Detector::new(model).unwrap();
        group.bench_function("detect", |bencher| {
            bencher
                .iter(|| detector.detect(rgb.view(), ColorOrder::Rgb, &options, executor).unwrap())
        });
        let Some(view) = view else { continue };
        let (pixels, min_size) = (rgb.view(), view.object_xyxy.height().into());
        let mining_images =
            [MiningImage { pixels, objects_xyxy: vec![], ignored_xyxy: vec![], min_size, seed: 0 }];
        group.bench_function("mine", |bencher| {
            bencher.iter(|| mine_windows(&view, &mining_images, 3.0, 100, executor).unwrap())
        });
    }
}

fn bench_model_loading(criterion: &mut Criterion) {
    let json = std::fs::read(resolve_repository_path("python/cascado/models/face.json")).unwrap();
    criterion.bench_function("load JSON", |bencher| {
        bencher.iter(|| Detector::new(Model::from_json(&json).unwrap()).unwrap())
    });
    let model =
        Model::load(resolve_repository_path("tests/fixtures/format-3-opencv.json")).unwrap();
    let xml = model.to_xml(XmlLayout::New).unwrap();
    criterion.bench_function("load XML", |bencher| {
        bencher.iter(|| Classifier::new(&Model::from_xml(xml.as_bytes(), "").unwrap()).unwrap())
    });
}

fn bench_grouping(criterion: &mut Criterion) {
    let (executor, rng) = (&Executor::serial().unwrap(), &mut BenchRng::seed_from_u64(0));
    let window = |_| {
        let [x, y, side] =
            [0.0..1920.0, 0.0..1080.0, 24.0..60.0].map(|range| rng.random_range(range));
        ScoredBox {
            xyxy: BoxXyxy([x, y, x + side, y + side]),
            raw_score: rng.random_range(1.0..99.0),
        }
    };
    let hits: Vec<_> = (0..10_000).map(window).collect();
    criterion.bench_function("group 10,000 windows", |bencher| {
        bencher.iter(|| group_boxes(hits.clone(), GROUPING, executor))
    });
    let to_opencv_detection = |&ScoredBox { xyxy, raw_score }: &ScoredBox| {
        let xywh = [xyxy.0[0], xyxy.0[1], xyxy.width(), xyxy.height()].map(|number| number as i32);
        OpenCvDetection { xywh, neighbor_count: 1, last_sum: raw_score }
    };
    let hits: Vec<_> = hits.iter().map(to_opencv_detection).collect();
    criterion.bench_function("group 10,000 windows as OpenCV does", |bencher| {
        bencher.iter(|| opencv::group_rectangles(hits.clone(), 3, 0.2, executor))
    });
}

/// Times the training kernels on a table of 10,000 samples and 500 columns.
fn bench_training(criterion: &mut Criterion) {
    let (executor, rng) = (&Executor::serial().unwrap(), &mut BenchRng::seed_from_u64(1));
    let sample_count = 10_000;
    let positive: Vec<bool> = (0..sample_count).map(|sample| sample < sample_count / 2).collect();
    let weights: Vec<f64> = positive
        .iter()
        .map(|&positive| if positive { 1.0 } else { -1.0 } * rng.random::<f64>())
        .collect();
    let other_weights: Vec<f64> =
        weights.iter().map(|weight| weight * rng.random::<f64>()).collect();
    let values = Array2::from_shape_simple_fn((sample_count, 500), || rng.random::<f64>());
    let mut group = criterion.benchmark_group("10,000 samples");

    let rows: Vec<usize> = (0..sample_count).collect();
    let bin = || BinnedTable::new(values.view(), &rows, &rows[..2048], executor).unwrap();
    group.bench_function("bin 500 columns", |bencher| bencher.iter(bin));
    let mut table = bin();
    group.bench_function("best stump of 500 columns", |bencher| {
        // Alternating unrelated weights prevents the table from reusing its histograms.
        let mut alternating_weights = [&weights, &other_weights].into_iter().cycle();
        bencher.iter(|| {
            table.find_best_stump(
                alternating_weights.next().unwrap(),
                SplitCriterion::Edge,
                &[],
                executor,
            )
        })
    });
    let votes = table.build_pool(&weights, executor).unwrap().votes;
    group.bench_function("edges of 500 stumps", |bencher| {
        bencher.iter(|| votes.compute_edges(&weights, 0, executor))
    });
    group.bench_function("scores of 500 stumps", |bencher| {
        bencher.iter(|| votes.compute_scores(&weights[..500], executor))
    });
    let rule = SafsRule::Smoothed { slack: 0.1, step: 1.0 };
    let new_safs =
        || Safs::new(votes.clone(), positive.clone(), None, vec![0; sample_count], 0.01).unwrap();
    group.bench_function("SAFS step over 500 stumps", |bencher| {
        bencher.iter_batched(
            new_safs,
            |mut safs| safs.select_next_learner(rule, executor),
            BatchSize::LargeInput,
        )
    });
    let trees = (0..200).map(|column| {
        let stump = ColumnStump { column, threshold: 0.5, missing_high: false };
        let splits = vec![TreeSplit { leaf: 0, stump, categories: 0 }];
        TableTree { splits, leaves: values.slice(s![column, ..2]).to_vec() }
    });
    let forest = Forest::new(trees.collect()).unwrap();
    group.bench_function("score 200 stumps", |bencher| {
        bencher.iter(|| forest.compute_scores(values.view(), 0.0, executor))
    });
    let scores = values.column(0).to_vec();
    group.bench_function("most violated plane", |bencher| {
        bencher.iter(|| {
            find_most_violated_plane(
                &scores,
                &positive,
                None,
                FprRange { low: 0.0, high: 0.5 },
                true,
            )
        })
    });
}

/// Times packing and stump search for every feature family.
fn bench_window_sets(criterion: &mut Criterion) {
    bench_window_search::<Haar>(criterion, "Haar");
    bench_window_search::<CellDifference>(criterion, "channels");
    bench_window_search::<Lbp>(criterion, "LBP");
    bench_window_search::<Rects>(criterion, "rectangles");

    let (executor, rng) = (&Executor::serial().unwrap(), &mut BenchRng::seed_from_u64(3));
    let windows = make_windows(2048, rng).insert_axis(Axis(1));
    let weights: Vec<f64> = (0..2048).map(|_| rng.random_range(-1.0..1.0)).collect();
    let mut group = criterion.benchmark_group("2,048 windows, HOG and covariance");
    let pack = || WindowSet::<HogCov>::new(windows.view(), false, executor).unwrap();
    group.bench_function("pack", |bencher| bencher.iter(pack));
    let window_set = pack();
    group.bench_function("fit 16 discriminants", |bencher| {
        bencher.iter(|| window_set.build_pool(&weights, 16, 0, executor))
    });
}

/// Times packing and one stump search on 10,000 windows with features of type `F`.
fn bench_window_search<F: MutableFeature>(criterion: &mut Criterion, family: &str) {
    let (executor, rng) = (&Executor::serial().unwrap(), &mut BenchRng::seed_from_u64(2));
    let windows = make_windows(10_000, rng).insert_axis(Axis(1));
    let weights: Vec<f64> = (0..10_000).map(|_| rng.random_range(-1.0..1.0)).collect();
    let mut group = criterion.benchmark_group(format!("10,000 windows, {family}"));
    let pack = || WindowSet::<F>::new(windows.view(), false, executor).unwrap();
    group.bench_function("pack", |bencher| bencher.iter(pack));
    let (mut window_set, search) = (
        pack(),
        SearchParams {
            candidate_count: 768,
            subsample_size: 8192,
            searches_per_subsample: 6,
            seed: 0,
        },
    );
    group.bench_function("search 768 features", |bencher| {
        bencher.iter(|| {
            window_set.find_best_stump(&weights, SplitCriterion::Purity, &[], search, executor)
        })
    });
}

criterion_group!(
    kernels,
    bench_images,
    bench_scanning,
    bench_grouping,
    bench_model_loading,
    bench_training,
    bench_window_sets
);
criterion_main!(kernels);
