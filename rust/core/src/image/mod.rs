//! Images, their pyramids and their integral tables.

mod color;
pub mod integral;
mod plane;
mod pyramid;
mod resize;
mod warp;

pub use color::{ColorOrder, Image, MAX_PIXELS, count_planes};
pub(crate) use pyramid::check_scaled_size;
pub use pyramid::{Pyramid, Resampling};
pub use resize::Region;
pub(crate) use warp::Warper;
pub use warp::WindowMap;
