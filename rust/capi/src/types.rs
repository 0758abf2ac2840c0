//! The structs that cross the boundary.

use std::ptr;

use cascado_core::{ColorOrder, Detection, Error, Result};
use ndarray::{ArrayView3, ShapeBuilder};

use crate::status::check_not_null;

/// A pixel format: one byte of gray.
pub const CASCADO_GRAY: u32 = 1;
/// A pixel format: the bytes red, green and blue.
pub const CASCADO_RGB: u32 = 2;
/// A pixel format: the bytes blue, green and red, as in OpenCV.
pub const CASCADO_BGR: u32 = 3;
/// A pixel format: `CASCADO_RGB`, and a fourth byte that is ignored.
pub const CASCADO_RGBA: u32 = 4;
/// A pixel format: `CASCADO_BGR`, and a fourth byte that is ignored.
pub const CASCADO_BGRA: u32 = 5;

/// Pixels that the caller owns. They need no alignment, and are read only during a call.
#[repr(C)]
pub struct CascadoImage {
    /// The first byte of the top row.
    pub pixels: *const u8,
    /// The number of pixels in a row.
    pub width: i32,
    /// The number of rows.
    pub height: i32,
    /// The bytes from the start of one row to that of the next, or 0 if rows have no padding.
    pub stride: usize,
    /// One of the pixel formats, such as `CASCADO_BGR`.
    pub format: u32,
}

/// The edges of a box in pixels. The top-left pixel covers 0 to 1 on both axes.
#[repr(C)]
#[expect(missing_docs)]
pub struct CascadoBox {
    pub left: f32,
    pub top: f32,
    pub right: f32,
    pub bottom: f32,
}

/// The settings of `cascado_detect`. Zero is each field's default, so start from a zeroed struct.
#[repr(C)]
#[derive(Default)]
pub struct CascadoOptions {
    /// The minimum object height in pixels. The default is the model's.
    pub min_size: f64,
    /// The maximum object height in pixels. The default is no limit.
    pub max_size: f64,
    /// The minimum score. The default is each class's own; a negative value returns everything.
    pub threshold: f32,
    /// The maximum number of threads, with the caller. The default is one per core, and 1 starts
    /// none. It does not affect the result.
    pub thread_count: usize,
    /// Unless it is NULL, only objects with their center in one of these boxes are searched for.
    pub region_boxes: *const CascadoBox,
    /// The number of `region_boxes`.
    pub region_box_count: usize,
    /// In place of `region_boxes`: a gray image of the same size that is nonzero in the region.
    pub region_mask: *const CascadoImage,
}

/// One detected object.
#[repr(C)]
pub struct CascadoDetection {
    /// The bounding box. It may extend past the image.
    pub xyxy: CascadoBox,
    /// The calibrated score, from 0 to 1.
    pub score: f32,
    /// The index of the class, for `cascado_get_label`.
    pub class_id: u32,
}

/// The objects in an image, by descending score. Release them with `cascado_free_detections`.
#[repr(C)]
pub struct CascadoDetections {
    /// The first object, or NULL if there is none.
    pub items: *mut CascadoDetection,
    /// The number of objects.
    pub count: usize,
}

impl CascadoImage {
    /// Validates the parameter `name`, and returns its `(height, width, channels)` pixels and their
    /// order. `pixels` must be NULL, or point to the rows that the other fields describe.
    pub(crate) unsafe fn borrow_pixels(
        &self,
        name: &str,
    ) -> Result<(ArrayView3<'_, u8>, ColorOrder)> {
        let &Self { pixels, width, height, stride, format } = self;
        let fail = |message: String| Err(Error::Input(format!("{name} has {message}")));
        let (channel_count, order) = match format {
            CASCADO_GRAY => (1, ColorOrder::Rgb),
            CASCADO_RGB => (3, ColorOrder::Rgb),
            CASCADO_BGR => (3, ColorOrder::Bgr),
            CASCADO_RGBA => (4, ColorOrder::Rgb),
            CASCADO_BGRA => (4, ColorOrder::Bgr),
            _ => return fail(format!("the format {format}; expected one such as CASCADO_RGB")),
        };
        let (Ok(width @ 1..), Ok(height @ 1..)) = (usize::try_from(width), usize::try_from(height))
        else {
            return fail(format!("the size {width}x{height}; expected at least 1x1"));
        };
        check_not_null(&format!("{name}->pixels"), pixels)?;
        let row_bytes = width.saturating_mul(channel_count);
        let (stride, max_stride) =
            (if stride == 0 { row_bytes } else { stride }, isize::MAX as usize / height);
        if !(row_bytes..=max_stride).contains(&stride) {
            return fail(format!(
                "the stride {stride}; expected {row_bytes} to {max_stride} bytes"
            ));
        }
        let shape = (height, width, channel_count).strides((stride, channel_count, 1));
        // SAFETY: no offset overflows, and the caller's contract covers the rest.
        Ok((unsafe { ArrayView3::from_shape_ptr(shape, pixels) }, order))
    }
}

impl CascadoDetections {
    /// cbindgen:ignore
    pub(crate) const EMPTY: Self = Self { items: ptr::null_mut(), count: 0 };

    /// Returns a list that owns a copy of `detections`, as a boxed slice.
    pub(crate) fn new(detections: &[Detection]) -> Self {
        if detections.is_empty() {
            return Self::EMPTY;
        }
        let items = detections.iter().map(|&Detection { xyxy, score, class_id, .. }| {
            let [left, top, right, bottom] = xyxy.0;
            let xyxy = CascadoBox { left, top, right, bottom };
            CascadoDetection { xyxy, score, class_id: class_id as u32 }
        });
        Self { items: Box::into_raw(items.collect::<Box<[_]>>()).cast(), count: detections.len() }
    }
}
