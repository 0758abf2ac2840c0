//! The C library. cbindgen turns the public items and their comments into `include/cascado.h`.

// The header is for C programmers, so each function states its contract in prose.
#![expect(clippy::missing_safety_doc)]

mod status;
mod types;
mod workers;

use std::ffi::{CStr, CString, c_char, c_void};
use std::path::Path;
use std::{ptr, slice};

use cascado_core::{BoxXyxy, Detector, Error, Model, Result, ScanOptions, SearchRegion};
use ndarray::Axis;

pub use status::*;
pub use types::*;
use workers::Workers;

/// A loaded model. Threads may share it, and it stays usable in a forked child.
pub struct CascadoDetector {
    detector: Detector,
    labels: Vec<CString>,
    workers: Workers,
}

/// Returns the version of the library, such as "0.3.0".
#[unsafe(no_mangle)]
pub extern "C" fn cascado_get_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Loads the model file or OpenCV cascade at `path` into `*detector`, which is NULL after a
/// failure. On Windows, `path` is in UTF-8.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cascado_load_file(
    path: *const c_char,
    detector: *mut *mut CascadoDetector,
) -> CascadoStatus {
    let load_detector = || {
        check_not_null("path", path)?;
        // SAFETY: the caller passes a terminated string.
        let path = unsafe { CStr::from_ptr(path) };
        #[cfg(unix)]
        let path: &std::ffi::OsStr = std::os::unix::ffi::OsStrExt::from_bytes(path.to_bytes());
        #[cfg(not(unix))]
        let path = path.to_string_lossy().into_owned();
        create_detector(Model::load(path)?)
    };
    // SAFETY: the caller passes NULL or a writable pointer.
    unsafe { store_result("detector", detector, ptr::null_mut(), load_detector) }
}

/// Loads the contents of such a file, the `size` bytes at `data`, into `*detector`, which is NULL
/// after a failure. `data` is not kept. An OpenCV cascade gets the label "object".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cascado_load_bytes(
    data: *const c_void,
    size: usize,
    detector: *mut *mut CascadoDetector,
) -> CascadoStatus {
    let load_detector = || {
        // SAFETY: the caller passes `size` readable bytes.
        let bytes = unsafe { borrow_slice("data", data.cast(), size) }?;
        create_detector(Model::from_file_contents(bytes, Path::new("object"))?)
    };
    // SAFETY: the caller passes NULL or a writable pointer.
    unsafe { store_result("detector", detector, ptr::null_mut(), load_detector) }
}

/// Frees `detector` and its labels, and stops its threads. No other call may be using it. NULL is
/// ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cascado_free_detector(detector: *mut CascadoDetector) {
    if !detector.is_null() {
        // SAFETY: it is from `create_detector`, and the caller gives it up.
        drop(unsafe { Box::from_raw(detector) });
    }
}

/// Returns the number of classes of `detector`, or 0 if it is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cascado_get_class_count(detector: *const CascadoDetector) -> usize {
    // SAFETY: the caller passes NULL or a live detector.
    unsafe { detector.as_ref() }.map_or(0, |detector| detector.labels.len())
}

/// Returns the name of the class `class_id` in UTF-8, or NULL if there is no such class. It is
/// valid until `detector` is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cascado_get_label(
    detector: *const CascadoDetector,
    class_id: usize,
) -> *const c_char {
    // SAFETY: the caller passes NULL or a live detector.
    let label = unsafe { detector.as_ref() }.and_then(|detector| detector.labels.get(class_id));
    label.map_or(ptr::null(), |label| label.as_ptr())
}

/// Stores the objects in `image` in `*detections`, which is empty after a failure. Its earlier
/// contents are neither read nor freed. `options` may be NULL for the defaults.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cascado_detect(
    detector: *const CascadoDetector,
    image: *const CascadoImage,
    options: *const CascadoOptions,
    detections: *mut CascadoDetections,
) -> CascadoStatus {
    let detect_objects = || {
        check_not_null("detector", detector)?;
        check_not_null("image", image)?;
        // SAFETY: the caller passes pointers to values that are valid during the call.
        unsafe { (*detector).detect(&*image, options.as_ref().unwrap_or(&Default::default())) }
    };
    // SAFETY: the caller passes NULL or a writable pointer.
    unsafe { store_result("detections", detections, CascadoDetections::EMPTY, detect_objects) }
}

/// Frees the items of `*detections`, and leaves it empty. NULL and an empty list are ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cascado_free_detections(detections: *mut CascadoDetections) {
    // SAFETY: the caller passes NULL or a list from `cascado_detect`, which owns a boxed slice.
    unsafe {
        if let Some(list) = detections.as_mut().filter(|list| !list.items.is_null()) {
            drop(Box::from_raw(ptr::slice_from_raw_parts_mut(list.items, list.count)));
            *list = CascadoDetections::EMPTY;
        }
    }
}

impl CascadoDetector {
    /// Implements `cascado_detect`. Each pointer in `image` and `options` must be NULL or valid.
    unsafe fn detect(
        &self,
        image: &CascadoImage,
        options: &CascadoOptions,
    ) -> Result<CascadoDetections> {
        let &CascadoOptions { region_boxes, region_box_count, region_mask, .. } = options;
        // SAFETY: the caller's contract.
        let (pixels, order) = unsafe { image.borrow_pixels("image") }?;
        let has_boxes = !region_boxes.is_null() || region_box_count > 0;
        let (boxes, mask): (Vec<_>, _);
        // SAFETY: the caller's contract.
        let region = match unsafe { region_mask.as_ref() } {
            Some(image) if has_boxes || image.format != CASCADO_GRAY => {
                let message = "region_mask must be CASCADO_GRAY, and region_boxes then NULL";
                return Err(Error::Input(message.into()));
            }
            Some(image) => {
                // SAFETY: the caller's contract.
                mask = unsafe { image.borrow_pixels("region_mask") }?.0.index_axis_move(Axis(2), 0);
                Some(SearchRegion::Mask(&mask))
            }
            None if has_boxes => {
                // SAFETY: the caller's contract.
                let rows = unsafe { borrow_slice("region_boxes", region_boxes, region_box_count) }?;
                boxes =
                    rows.iter().map(|it| BoxXyxy([it.left, it.top, it.right, it.bottom])).collect();
                Some(SearchRegion::Boxes(&boxes))
            }
            None => None,
        };
        let scan_options = ScanOptions {
            min_size: (options.min_size != 0.0).then_some(options.min_size),
            max_size: (options.max_size != 0.0).then_some(options.max_size),
            threshold: (options.threshold != 0.0).then_some(options.threshold),
            region,
        };
        let detections = self.workers.run_with_executor(options.thread_count, |executor| {
            self.detector.detect(pixels, order, &scan_options, executor)
        })?;
        Ok(CascadoDetections::new(&detections))
    }
}

/// Compiles `model`, and returns a pointer for `cascado_free_detector`.
fn create_detector(model: Model) -> Result<*mut CascadoDetector> {
    let mut labels = Vec::from_iter(model.classes.iter().map(|class| to_c_string(&class.name)));
    if labels.is_empty() {
        labels.push(to_c_string(&model.label));
    }
    let (detector, workers) = (Detector::new(model)?, Workers::default());
    Ok(Box::into_raw(Box::new(CascadoDetector { detector, labels, workers })))
}

/// Stores the result of `compute` in the parameter `name` at `output`, or `empty` if it fails.
/// `output` must be NULL or writable.
unsafe fn store_result<T>(
    name: &str,
    output: *mut T,
    empty: T,
    compute: impl FnOnce() -> Result<T>,
) -> CascadoStatus {
    catch_errors(|| {
        check_not_null(name, output)?;
        // SAFETY: the caller's contract. `write` does not read the uninitialized target.
        unsafe {
            output.write(empty);
            output.write(compute()?);
        }
        Ok(())
    })
}

/// Returns the `count` values at `start`, the parameter `name`. They must outlive `'a`.
unsafe fn borrow_slice<'a, T>(name: &str, start: *const T, count: usize) -> Result<&'a [T]> {
    check_not_null(name, start)?;
    // A negative length in C, such as that of a failed `ftell`, arrives as a huge one.
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(Error::Input(format!("{name} has the impossible length {count}")));
    }
    // SAFETY: the caller's contract.
    Ok(unsafe { slice::from_raw_parts(start, count) })
}
