//! Detects objects in a JPEG or PNG file, and prints one line per detection.
//!
//! ```sh
//! cargo run --release -p cascado-core --example detect -- python/cascado/models/face.json image.jpg
//! ```

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use cascado_core::{ColorOrder, Detector, Executor, Model, ScanOptions};
use image::{DynamicImage, ImageDecoder, ImageReader, ImageResult, RgbImage};
use ndarray::ArrayView3;

fn main() -> ExitCode {
    let arguments: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [model_path, image_path] = &arguments[..] else {
        eprintln!("Usage: detect MODEL IMAGE");
        return ExitCode::from(2);
    };
    if let Err(error) = print_detections(model_path, image_path) {
        eprintln!("Error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

/// Prints the label, the score and the `xyxy` box of each detection in the image at `image_path`.
fn print_detections(model_path: &Path, image_path: &Path) -> Result<(), Box<dyn Error>> {
    let detector = Detector::new(Model::load(model_path)?)?;
    let image = read_oriented_image(image_path)
        .map_err(|error| format!("{}: {error}", image_path.display()))?;
    let shape = (image.height() as usize, image.width() as usize, 3);
    let pixels = ArrayView3::from_shape(shape, image.as_raw())?;

    let options = ScanOptions::default();
    for detection in detector.detect(pixels, ColorOrder::Rgb, &options, &Executor::new()?)? {
        println!("{} {:.3} {:.1?}", detector.model().label, detection.score, detection.xyxy.0);
    }
    Ok(())
}

/// Decodes the image at `image_path` as RGB, and applies its EXIF orientation.
fn read_oriented_image(image_path: &Path) -> ImageResult<RgbImage> {
    let mut decoder = ImageReader::open(image_path)?.with_guessed_format()?.into_decoder()?;
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    Ok(image.into_rgb8())
}
