//! Tests of color conversion, resizing, warping and integral tables.

use cascado_core::image::integral::{integrate_cells, integrate_pixels};
use cascado_core::image::{ColorOrder, Image, Pyramid, Region, Resampling};
use cascado_core::{Executor, Size};
use fearless_simd::dispatch;
use ndarray::{Array2, Array3, Axis, s};
use rand::RngExt;

use crate::generators::{make_executors, make_gray_image, make_rng};
use crate::reference;

#[test]
fn image_planes_match_reference_in_any_memory_layout() {
    let rng = &mut make_rng(0);
    for (width, channels) in
        [0, 1, 15, 16, 21, 22, 63, 64, 65, 69, 70, 200].into_iter().flat_map(|w| [(w, 3), (w, 4)])
    {
        let pixels = Array3::<u8>::from_shape_simple_fn((5, width, channels), || rng.random());
        let expected = reference::compute_planes(pixels.view(), true);
        for executor in make_executors() {
            let planes = |view, order| Image::new(view, order, true, &executor).unwrap().to_array();
            assert_eq!(planes(pixels.view(), ColorOrder::Rgb), expected);
            assert_eq!(planes(pixels.slice(s![.., .., ..3;-1]), ColorOrder::Bgr), expected);
            assert_eq!(
                planes(pixels.view().permuted_axes([1, 0, 2]), ColorOrder::Rgb),
                expected.view().permuted_axes([0, 2, 1])
            );
            let (mirrored, expected) =
                (pixels.slice(s![.., ..;-1, ..]), expected.slice(s![.., .., ..;-1]));
            assert_eq!(planes(mirrored, ColorOrder::Rgb), expected);
            assert_eq!(
                planes(mirrored.permuted_axes([1, 0, 2]), ColorOrder::Rgb),
                expected.permuted_axes([0, 2, 1])
            );
        }
    }
}

#[test]
fn pyramid_from_pixels_matches_pyramid_of_full_image() {
    let (rng, serial) = (&mut make_rng(7), Executor::serial().unwrap());
    let region = Region { left: -1, top: -1, size: Size { width: 150, height: 160 } };
    for (shape, min_scale) in [((301, 259, 3), 2.0), ((263, 150, 4), 9.0), ((3, 70, 1), 40.0)] {
        let pixels = Array3::<u8>::from_shape_simple_fn(shape, || rng.random());
        let transposed = pixels.view().permuted_axes([1, 0, 2]);
        for view in [pixels.view(), pixels.slice(s![.., ..;-1, ..]), transposed] {
            let image = Image::new(view, ColorOrder::Bgr, true, &serial).unwrap();
            let expected = Pyramid::new(image, 40.0, &serial).unwrap();
            for executor in make_executors() {
                let actual =
                    Pyramid::from_pixels(view, ColorOrder::Bgr, true, min_scale..=40.0, &executor)
                        .unwrap();
                // The scales below `min_scale` read the octaves that are converted on demand.
                for resampling in [1.9, 2.0, 5.0, 9.0, 40.0].map(Resampling::Smooth) {
                    assert_eq!(
                        actual.crop_region(resampling, region, executor.level()),
                        expected.crop_region(resampling, region, serial.level()),
                        "{shape:?}, {resampling:?}"
                    );
                }
            }
        }
    }
}

#[test]
fn pyramid_is_gray_detects_color_that_averaging_removes() {
    let (executor, mut pixels) = (Executor::serial().unwrap(), Array3::zeros((16, 16, 3)));
    let is_gray = |pixels: &Array3<u8>| {
        let pyramid =
            Pyramid::from_pixels(pixels.view(), ColorOrder::Rgb, true, 8.0..=8.0, &executor);
        pyramid.unwrap().is_gray()
    };
    pixels.slice_mut(s![3, 3, ..]).fill(20);
    assert!(is_gray(&pixels));
    pixels[(3, 3, 0)] = 0;
    assert!(!is_gray(&pixels));
}

#[test]
fn crop_region_matches_reference_resize() {
    let rng = &mut make_rng(1);
    for scale in [0.13, 0.8, 1.0, 1.31, 1.999_999, 2.0, 3.3, 9.5] {
        let pixels = make_gray_image(rng.random_range(10..400), rng.random_range(10..90), rng);
        let size = Size { width: rng.random_range(1..300), height: 30 };
        let region = Region { left: rng.random_range(-9..9_i8).into(), top: -3, size };
        let expected = reference::compute_level(pixels.view(), scale, region).insert_axis(Axis(0));
        for executor in make_executors() {
            let pyramid =
                Pyramid::new(Image::from_gray(pixels.view(), &executor).unwrap(), scale, &executor)
                    .unwrap();
            assert_eq!(
                pyramid.crop_region(Resampling::Smooth(scale), region, executor.level()),
                expected,
                "scale {scale}"
            );
        }
    }
}

#[test]
fn warp_windows_matches_crop_region_when_axis_aligned() {
    let executor = Executor::serial().unwrap();
    let pixels = make_gray_image(150, 120, &mut make_rng(2));
    let pyramid =
        Pyramid::new(Image::from_gray(pixels.view(), &executor).unwrap(), 8.0, &executor).unwrap();
    let region = Region { left: -2, top: 5, size: Size { width: 28, height: 20 } };
    for scale in [0.75, 1.0, 1.5, 2.5, 5.0] {
        let warped = pyramid.warp_windows(
            &[[
                [scale, 0.0, -2.0 * scale, 0.0, 0.0, 0.0],
                [0.0, scale, 5.0 * scale, 0.0, 0.0, 0.0],
            ]],
            region.size,
            false,
            executor.level(),
        );
        assert_eq!(
            warped.index_axis(Axis(0), 0),
            pyramid.crop_region(Resampling::Smooth(scale), region, executor.level())
        );
    }
}

#[test]
fn warp_windows_matches_bilinear_reference() {
    let (rng, window) = (&mut make_rng(5), Size { width: 21, height: 10 });
    for (width, height) in [(1, 1), (1, 9), (9, 1), (2, 2), (40, 30), (70_000, 3)] {
        let pixels = make_gray_image(width, height, rng);
        let mut terms = |side: usize| {
            let mut terms =
                [0.9, 0.9, 9.0, 0.01, 0.01, 0.01].map(|limit| rng.random_range(-limit..limit));
            terms[2] += [0, side][rng.random_range(0..2)] as f64;
            terms
        };
        let mut maps: Vec<_> = (0..30).map(|_| [terms(width), terms(height)]).collect();
        for [x_terms, y_terms] in &mut maps[..15] {
            *x_terms = [2.2 * x_terms[0].abs(), 0.0, x_terms[2], 0.0, 0.0, 0.0];
            *y_terms = [0.0, y_terms[1], y_terms[2], 0.0, 0.0, 0.0];
        }
        let warp = |executor: Executor| {
            let image = Image::from_gray(pixels.view(), &executor).unwrap();
            Pyramid::new(image, 1.0, &executor).unwrap().warp_windows(
                &maps,
                window,
                false,
                executor.level(),
            )
        };
        let warped = warp(Executor::serial().unwrap());
        assert!(make_executors().all(|executor| warp(executor) == warped));
        for ((index, _, y, x), &pixel) in warped.indexed_iter() {
            let (x, y) = (x as f64 + 0.5, y as f64 + 0.5);
            let [x_terms, y_terms] = [(0, width), (1, height)].map(|(axis, side)| {
                let [a, b, c, xx, xy, yy] = maps[index][axis];
                let position = a * x + b * y + c + xx * x * x + xy * x * y + yy * y * y - 0.5;
                let position = position.clamp(0.0, side as f64 - 1.0);
                [(position.floor(), 1.0 - position.fract()), (position.ceil(), position.fract())]
            });
            let terms = x_terms.iter().flat_map(|(x, x_weight)| {
                y_terms.map(|(y, y_weight)| {
                    x_weight * y_weight * f64::from(pixels[(y as usize, *x as usize)])
                })
            });
            assert!((terms.sum::<f64>() - f64::from(pixel)).abs() < 2.0);
        }
    }
}

#[test]
fn integral_tables_match_reference_modulo_overflow() {
    let (pitch, rows) = (160, 260);
    let pixels = make_gray_image(2 * pitch, rows, &mut make_rng(3)).mapv(|pixel| pixel | 0xc0);
    let integral = |power| {
        let mut table = Array2::<u64>::zeros((rows + 1, 2 * pitch + 1));
        table.slice_mut(s![1.., 1..]).assign(&pixels.mapv(|pixel| u64::from(pixel).pow(power)));
        table.accumulate_axis_inplace(Axis(0), |previous, entry| *entry += previous);
        table.accumulate_axis_inplace(Axis(1), |previous, entry| *entry += previous);
        table
    };
    let (expected_sums, expected_squares) = (integral(1), integral(2));
    assert!(
        expected_squares[(rows, 2 * pitch - 2)] > i32::MAX as u64,
        "the sums must overflow i32"
    );

    for executor in make_executors() {
        let mut pixel_sums = vec![0; (rows + 1) * 2 * pitch];
        let [mut sums, mut squares] = [(); 2].map(|()| vec![0; (rows / 2 + 1) * pitch]);
        dispatch!(executor.level(), simd => {
            integrate_pixels(simd, pixels.as_slice().unwrap(), 2, pitch, pitch, &mut pixel_sums);
            integrate_cells(simd, pixels.as_slice().unwrap(), pitch, pitch, [&mut sums, &mut squares]);
        });
        for (y, x) in ndarray::indices((rows + 1, 2 * pitch)) {
            assert_eq!(pixel_sums[(2 * y + x % 2) * pitch + x / 2], expected_sums[(y, x)] as u16);
            if x % 2 == 0 && y % 2 == 0 {
                assert_eq!(sums[y / 2 * pitch + x / 2], expected_sums[(y, x)] as i32);
                assert_eq!(squares[y / 2 * pitch + x / 2], expected_squares[(y, x)] as i32);
            }
        }
    }
}

#[test]
fn is_gray_matches_reference_planes() {
    let (rng, executor) = (&mut make_rng(6), Executor::serial().unwrap());
    let mut outcome_counts = [0; 2];
    for _ in 0..500 {
        // A flat gray image with one changed pixel, near the tolerance of luma or of chroma.
        let (width, height) = (rng.random_range(1..70), rng.random_range(1..5));
        let mut pixels = Array3::from_elem((height, width, 3), 100_u8);
        let (x, y) = (rng.random_range(0..width), rng.random_range(0..height));
        let brightness: u8 = rng.random_range(90..105);
        pixels.slice_mut(s![y, x, ..]).mapv_inplace(|_| brightness + rng.random_range(0..9));

        let planes = reference::compute_planes(pixels.view(), true);
        let has_contrast =
            planes.slice(s![0, .., ..]).iter().any(|luma| luma.abs_diff(planes[(0, 0, 0)]) > 2);
        let has_color = planes.slice(s![1.., .., ..]).iter().any(|chroma| chroma.abs_diff(128) > 2);
        let actual = Image::new(pixels.view(), ColorOrder::Rgb, true, &executor).unwrap().is_gray();
        assert_eq!(actual, has_contrast && !has_color);
        outcome_counts[usize::from(actual)] += 1;
    }
    assert!(outcome_counts.iter().all(|&count| count > 50));
}

#[test]
fn is_gray_requires_contrast_when_image_has_one_channel() {
    let executor = Executor::serial().unwrap();
    let is_gray =
        |pixels: Array2<u8>| Image::from_gray(pixels.view(), &executor).unwrap().is_gray();
    assert!(is_gray(ndarray::array![[0, 255]]));
    assert!(!is_gray(Array2::zeros((3, 3))));
    assert!(!is_gray(Array2::zeros((0, 3))));
}
