//! Compares convolutions and region pooling with scalar references, and checks their validation.

use std::sync::Arc;

use cascado_core::image::{ColorOrder, Pyramid, Region, Resampling};
use cascado_core::model::{Backbone, Calibration, DenseProposer, Layer, RoiHead};
use cascado_core::network::{ACTIVATION_ONE, FeatureExtractor, FeatureMaps, Tensor};
use cascado_core::refine::RegionPooler;
use cascado_core::{BoxXyxy, Detector, Executor, Model, ScanOptions, Size};
use ndarray::Array3;
use rand::RngExt;

use crate::generators::{GROUPING, TestRng, make_executors, make_rng};

/// Returns a plain convolution of tensor `input` with random parameters, for the given (input,
/// output) channel counts.
fn make_layer(input: usize, counts: (usize, usize), size: usize, rng: &mut TestRng) -> Layer {
    let (fan_in, channel_count) = (counts.0 * size * size, counts.1);
    let max_scale = 0.03 / (fan_in as f32).sqrt();
    Layer {
        input,
        residual: None,
        kernel_size: size,
        stride: 1,
        depthwise: false,
        relu: rng.random(),
        weights: (0..fan_in * channel_count).map(|_| rng.random()).collect(),
        scales: (0..channel_count).map(|_| rng.random_range(0.0..max_scale)).collect(),
        biases: (0..channel_count).map(|_| rng.random_range(-1.0..1.0)).collect(),
    }
}

/// Returns a backbone of random layers, with the outputs of layers 2, 5 and 7 as feature maps.
fn make_backbone(rng: &mut TestRng) -> Backbone {
    // The channel count and the total stride of each tensor.
    let (mut specs, mut layers) = (vec![(4, 1)], Vec::new());
    for index in 0..8 {
        let input = rng.random_range(index.min(1)..=index);
        let (input_count, input_stride) = specs[input];
        let (size, stride) = ([1, 3, 5][rng.random_range(0..3)], rng.random_range(1..=2));
        let stride = if input == 0 { 2 } else { stride.min(16 / input_stride) };
        let depthwise = input > 0 && rng.random_bool(0.4);
        let count = if depthwise { input_count } else { [5, 32, 41][rng.random_range(0..3)] };
        let spec = (count, input_stride * stride);
        let residual = specs.iter().rposition(|other| other.0 == count && other.1 >= spec.1);
        let counts = (if depthwise { 1 } else { input_count }, count);
        let mut layer =
            Layer { residual, stride, depthwise, ..make_layer(input, counts, size, rng) };
        // This channel saturates. Only the last layer has one, so that no sum overflows.
        layer.scales[0] *= if index == 7 { 1e4 } else { 1.0 };
        layers.push(layer);
        specs.push(spec);
    }
    Backbone { notice: String::new(), layers, outputs: vec![3, 6, 8] }
}

/// Returns a backbone whose feature map is the output of the last of `layers`.
fn wrap_layers(layers: Vec<Layer>) -> Backbone {
    Backbone { notice: String::new(), outputs: vec![layers.len()], layers }
}

fn make_planes(width: usize, height: usize, rng: &mut TestRng) -> Array3<u8> {
    Array3::from_shape_simple_fn((3, height, width), || rng.random())
}

fn make_head(grid_sizes: Vec<usize>) -> RoiHead {
    let layers = Vec::new();
    RoiHead {
        crop_size: None,
        context: 1.5,
        grid_sizes,
        layers,
        min_score: 0.0,
        prior_exponent: 0.5,
    }
}

/// Returns each of `maps` as a (height, width, channels) array.
fn convert_maps(maps: &FeatureMaps) -> Vec<Array3<i16>> {
    let arrays = maps.tensors.iter().zip(&maps.specs).map(|(tensor, spec)| {
        let shape = (tensor.size().height, tensor.size().width, spec.channel_count);
        Array3::from_shape_vec(shape, tensor.to_values(spec.channel_count)).unwrap()
    });
    arrays.collect()
}

/// Returns the feature maps of `planes`, computed one value at a time.
fn compute_reference_maps(backbone: &Backbone, planes: &Array3<u8>) -> Vec<Array3<i16>> {
    let (_, height, width) = planes.dim();
    let image = Array3::from_shape_fn((height, width, 4), |(y, x, channel)| {
        planes.get((channel, y, x)).map_or(128, |&value| (i16::from(value) - 128) * 4)
    });
    let (mut tensors, mut strides) = (vec![image], vec![1]);
    for layer in &backbone.layers {
        let (input, size, stride) = (&tensors[layer.input], layer.kernel_size, layer.stride);
        let ((height, width, _), channel_count) = (input.dim(), layer.scales.len());
        let kernel_length = layer.weights.len() / channel_count;
        let (depth, total_stride) = (kernel_length / size.pow(2), strides[layer.input] * stride);
        let shape = (height.div_ceil(stride), width.div_ceil(stride), channel_count);
        let output = Array3::from_shape_fn(shape, |(y, x, channel)| {
            let kernel = &layer.weights[channel * kernel_length..][..kernel_length];
            let products = kernel.iter().enumerate().map(|(index, &weight)| {
                let row = (y * stride + index / depth / size).wrapping_sub(size / 2);
                let column = (x * stride + index / depth % size).wrapping_sub(size / 2);
                let source = if layer.depthwise { channel } else { index % depth };
                i32::from(weight) * input.get((row, column, source)).map_or(0, |&it| it.into())
            });
            let residual = layer.residual.map_or(0, |index| {
                let factor = strides[index] / total_stride;
                tensors[index][(y / factor, x / factor, channel)]
            });
            let product = products.sum::<i32>() as f32 * layer.scales[channel];
            let bias = (layer.biases[channel] * ACTIVATION_ONE).round_ties_even();
            let value =
                (f64::from(product) + f64::from(bias)).round_ties_even() + f64::from(residual);
            value.clamp(if layer.relu { 0.0 } else { -32767.0 }, 32767.0) as i16
        });
        tensors.push(output);
        strides.push(total_stride);
    }
    backbone.outputs.iter().map(|&index| tensors[index].clone()).collect()
}

#[test]
fn compute_maps_matches_scalar_reference() {
    for seed in 0..12 {
        let rng = &mut make_rng(seed);
        let backbone = make_backbone(rng);
        let extractor = FeatureExtractor::new(&backbone).unwrap();
        // One extractor runs on all sizes, so it reuses its buffers.
        for (width, height) in [(37, 29), (1, 1), (210, 3), (2, 19)] {
            let planes = make_planes(width, height, rng);
            let expected = compute_reference_maps(&backbone, &planes);
            for executor in make_executors() {
                let maps = extractor.compute_maps(planes.view(), 1.0, &executor).unwrap();
                assert_eq!(convert_maps(&maps), expected, "seed {seed}, {width}x{height}");
            }
        }
    }
}

#[test]
fn compute_level_maps_matches_untiled_maps_when_margin_covers_receptive_field() {
    let (rng, scale) = (&mut make_rng(5), 0.25);
    // The last layer has a stride of 64, and reads 63 pixels to each side.
    let halve = |input| Layer { stride: 2, ..make_layer(input, (4 + input.min(1), 5), 3, rng) };
    let backbone = Backbone { outputs: vec![3, 6], ..wrap_layers((0..6).map(halve).collect()) };
    let extractor = FeatureExtractor::new(&backbone).unwrap();
    let executor = Executor::serial().unwrap().with_threads(3);
    for (width, height) in [(267, 259), (751, 89)] {
        let pixels = Array3::from_shape_simple_fn((height, width, 3), || rng.random());
        let pyramid =
            Pyramid::from_pixels(pixels.view(), ColorOrder::Rgb, true, scale..=scale, &executor);
        let (pyramid, size) = (pyramid.unwrap(), Size { width: 4 * width, height: 4 * height });
        let region = Region { left: 0, top: 0, size };
        let planes = pyramid.crop_region(Resampling::Smooth(scale), region, executor.level());
        let expected = extractor.compute_maps(planes.view(), scale, &executor).unwrap();
        let actual = extractor.compute_level_maps(&pyramid, scale, None, &executor).unwrap();
        assert_eq!(convert_maps(&actual), convert_maps(&expected), "{width}x{height}");
    }
}

#[test]
fn compute_level_maps_matches_whole_maps_inside_region() {
    let (rng, executor) = (&mut make_rng(6), Executor::serial().unwrap());
    // The last layer has a stride of 16, and reads 15 pixels to each side.
    let halve = |input| Layer { stride: 2, ..make_layer(input, (4 + input.min(1), 5), 3, rng) };
    let backbone = Backbone { outputs: vec![2, 4], ..wrap_layers((0..4).map(halve).collect()) };
    let extractor = FeatureExtractor::new(&backbone).unwrap();
    let pixels = Array3::from_shape_simple_fn((301, 403, 3), || rng.random());
    let pyramid = Pyramid::from_pixels(pixels.view(), ColorOrder::Rgb, true, 1.0..=1.0, &executor);
    let (pyramid, boxes) = (pyramid.unwrap(), [[80, 96, 144, 128], [288, 224, 400, 288]]);
    let expected = extractor.compute_level_maps(&pyramid, 1.0, None, &executor).unwrap();
    for boxes in [&boxes[..1], &boxes[1..], &boxes] {
        let region = Vec::from_iter(boxes.iter().map(|xyxy| BoxXyxy(xyxy.map(|it| it as f32))));
        let actual = extractor.compute_level_maps(&pyramid, 1.0, Some(&region), &executor).unwrap();
        assert!(actual.origin[0] > 0.0 && actual.origin[1] > 0.0);
        for (xyxy, (index, stride)) in boxes.iter().flat_map(|it| [(it, (0, 4)), (it, (1, 16))]) {
            let crop_map = |maps: &FeatureMaps| {
                let [left, top, right, bottom] =
                    [0, 1, 2, 3].map(|edge| (xyxy[edge] - maps.origin[edge % 2] as usize) / stride);
                convert_maps(maps)[index]
                    .slice(ndarray::s![top..bottom, left..right, ..])
                    .to_owned()
            };
            assert_eq!(crop_map(&actual), crop_map(&expected), "{xyxy:?} of {boxes:?}");
        }
    }
}

#[test]
fn compute_maps_rejects_empty_planes() {
    let rng = &mut make_rng(0);
    let extractor = FeatureExtractor::new(&make_backbone(rng)).unwrap();
    let (planes, executor) = (make_planes(0, 5, rng), Executor::serial().unwrap());
    assert!(extractor.compute_maps(planes.view(), 1.0, &executor).is_err());
}

/// Returns the bilinear sample of `channel` of `map` at (`x`, `y`) in cells, with zero padding.
fn sample_map(map: &Array3<i16>, [x, y]: [f64; 2], channel: usize) -> f64 {
    let weigh =
        |position: f64, index: usize| (1.0 - (position - 0.5 - index as f64).abs()).max(0.0);
    let plane = map.index_axis(ndarray::Axis(2), channel);
    let terms = plane.indexed_iter();
    terms.map(|((row, column), &value)| weigh(y, row) * weigh(x, column) * f64::from(value)).sum()
}

#[test]
fn pool_boxes_matches_scalar_reference() {
    let (rng, scale, grid_sizes) = (&mut make_rng(1), 1.5, vec![3, 0, 2]);
    let extractor = Arc::new(FeatureExtractor::new(&make_backbone(rng)).unwrap());
    let (planes, serial) = (make_planes(40, 30, rng), Executor::serial().unwrap());
    let maps = extractor.compute_maps(planes.view(), scale, &serial).unwrap();
    let pooler = RegionPooler::new(&make_head(grid_sizes.clone()), extractor).unwrap();
    let boxes = [[10.0, 8.0, 31.0, 25.0], [-9.0, -7.0, 70.0, 50.0], [1e4, 0.0, 2e4, 9.0]];
    // Pairs of a value and its tolerance.
    let mut expected = Vec::new();
    for xyxy in boxes.map(|xyxy: [f32; 4]| xyxy.map(f64::from)) {
        for ((map, spec), &size) in convert_maps(&maps).iter().zip(&maps.specs).zip(&grid_sizes) {
            for (y, x, channel) in ndarray::indices((size, size, map.dim().2.next_multiple_of(32)))
            {
                let position = [(0, x), (1, y)].map(|(axis, index)| {
                    let offset = 1.5 * ((index as f64 + 0.5) / size as f64 - 0.5);
                    let center = f64::midpoint(xyxy[axis], xyxy[axis + 2]);
                    (center + offset * (xyxy[axis + 2] - xyxy[axis])) / scale / spec.stride as f64
                });
                expected.push(if channel < spec.channel_count {
                    // Each of the four weights has 12 bits.
                    let magnitudes = map.mapv(i16::abs).index_axis_move(ndarray::Axis(2), channel);
                    let max = magnitudes.into_iter().max().unwrap();
                    (sample_map(map, position, channel), 0.5 + f64::from(max) / 1024.0)
                } else {
                    (0.0, 0.0)
                });
            }
        }
        let log_size = |axis: usize| ((xyxy[axis + 2] - xyxy[axis]) / (64.0 * scale)).ln();
        expected.extend([0, 1].map(|axis| (128.0 * log_size(axis), 1.0)));
        expected.extend([(0.0, 0.0); 30]);
    }
    let results = Vec::from_iter(make_executors().map(|executor| {
        let mut rows = Tensor::default();
        pooler.pool_boxes(None, Some(&maps), &boxes.map(BoxXyxy), &mut rows, &executor).unwrap();
        rows.to_values(pooler.channel_count)
    }));
    assert!(results.iter().all(|result| *result == results[0]));
    assert_eq!(expected.len(), boxes.len() * pooler.channel_count);
    for (&actual, (expected, tolerance)) in results[0].iter().zip(expected) {
        assert!((f64::from(actual) - expected).abs() <= tolerance, "{actual} != {expected}");
    }
}

#[test]
fn feature_extractor_rejects_invalid_backbones() {
    let rng = &mut make_rng(2);
    let first = Layer { stride: 2, ..make_layer(0, (4, 8), 3, rng) };
    let valid = wrap_layers(vec![first, make_layer(1, (8, 8), 1, rng)]);
    assert!(FeatureExtractor::new(&valid).is_ok());
    type Mutation = fn(&mut Backbone);
    let cases: [(&str, Mutation); 16] = [
        ("0 layers", |it| it.layers.clear()),
        ("outputs is", |it| it.outputs = vec![0]),
        ("outputs is", |it| it.outputs = vec![3]),
        ("distinct", |it| it.outputs = vec![2, 2]),
        ("earlier tensor", |it| it.layers[1].input = 2),
        ("earlier tensor", |it| it.layers[1].residual = Some(2)),
        ("kernel_size is 2", |it| it.layers[1].kernel_size = 2),
        ("stride 0", |it| it.layers[1].stride = 0),
        ("4 scales", |it| it.layers[1].scales.truncate(4)),
        ("7 biases", |it| it.layers[1].biases.truncate(7)),
        ("depthwise", |it| it.layers[0].depthwise = true),
        ("65 weights", |it| it.layers[1].weights.push(0)),
        ("NaN", |it| it.layers[1].scales[0] = f32::NAN),
        ("another channel count", |it| it.layers[1].residual = Some(0)),
        ("finer stride", |it| (it.layers[1].residual, it.layers[1].stride) = (Some(1), 2)),
        ("per pixel", |it| it.layers = vec![it.layers[0].clone(); 40]),
    ];
    for (expected, mutate) in cases {
        let mut backbone = valid.clone();
        mutate(&mut backbone);
        let actual = FeatureExtractor::new(&backbone).err().expect(expected).to_string();
        assert!(actual.contains(expected), "{actual:?} lacks {expected:?}");
    }
}

/// Returns five-channel layers with a total stride of 64, followed by `count` copies of `last`.
fn make_coarse_backbone(last: Layer, count: usize, rng: &mut TestRng) -> Backbone {
    let halve = |input| Layer { stride: 2, ..make_layer(input, (4 + input.min(1), 5), 1, rng) };
    wrap_layers((0..6).map(halve).chain(vec![last; count]).collect())
}

#[test]
fn feature_extractor_counts_padding_toward_weight_limit() {
    let rng = &mut make_rng(3);
    let backbone = make_coarse_backbone(make_layer(6, (5, 8192), 5, rng), 6, rng);
    let actual = FeatureExtractor::new(&backbone).err().unwrap().to_string();
    assert!(actual.contains("weights with padding"), "{actual}");
}

#[test]
fn region_pooler_rejects_too_many_features() {
    let rng = &mut make_rng(4);
    let backbone = make_coarse_backbone(make_layer(6, (5, 8192), 1, rng), 1, rng);
    let extractor = Arc::new(FeatureExtractor::new(&backbone).unwrap());
    assert!(RegionPooler::new(&make_head(vec![2]), extractor.clone()).is_ok());
    assert!(RegionPooler::new(&make_head(vec![3]), extractor).is_err());
}

#[test]
fn detect_drops_boxes_that_heads_shrink_to_no_area() {
    let rng = &mut make_rng(5);
    // The first output is the sum of the inputs, and the others are constant.
    let mut make_sum_layer = |input_count, biases: &[f32]| Layer {
        relu: false,
        weights: vec![1; input_count * biases.len()],
        scales: (0..biases.len()).map(|index| f32::from(index == 0)).collect(),
        biases: biases.to_vec(),
        ..make_layer(0, (input_count, biases.len()), 1, rng)
    };
    let backbone = wrap_layers(vec![make_sum_layer(4, &[0.0; 5])]);
    let proposer = DenseProposer {
        input_size: Some(4096.0),
        pyramid: None,
        map_count: None,
        layers: vec![make_sum_layer(5, &[0.0, -5.0, -5.0, -5.0, -5.0])],
        outputs: vec![1],
        min_score: 0.5,
    };
    let layers = vec![make_sum_layer(32, &[0.0, 0.0, -5.0, -5.0, 0.0, 0.0])];
    let model = Model {
        scales_per_octave: 4.0,
        grouping: GROUPING,
        calibration: Calibration { slope: 1.0, intercept: 0.0 },
        backbone: Some(backbone),
        dense_proposer: Some(proposer),
        heads: vec![RoiHead { layers, ..make_head(vec![0]) }; 4],
        ..Default::default()
    };
    // Only white pixels give proposals. At the right end, their final width rounds to zero.
    let pixels = Array3::from_shape_fn((1, 4000, 1), |(_, x, _)| 255 * u8::from(x % 3990 < 2));
    let executor = Executor::serial().unwrap();
    let options = ScanOptions { threshold: Some(0.0), ..Default::default() };
    let detector = Detector::new(model).unwrap();
    let detections = detector.detect(pixels.view(), ColorOrder::Rgb, &options, &executor).unwrap();
    assert!(!detections.is_empty());
    for detection in detections {
        assert!(detection.xyxy.area() > 0.0, "{detection:?}");
    }
}
