//! The crate's error type, and the `require!` macro that returns it.

use std::path::PathBuf;

/// The errors of this crate.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file could not be read or written.
    #[error("{}: {source}", path.display())]
    #[allow(missing_docs)]
    Io { path: PathBuf, source: std::io::Error },
    /// A model is invalid, or has a newer format than this release reads.
    #[error("{0}")]
    Model(String),
    /// An argument is out of range or has the wrong shape.
    #[error("{0}")]
    Input(String),
    /// The executor's interrupt callback returned `true`.
    #[error("interrupted")]
    Interrupted,
}

/// The result of every fallible function of this crate.
pub type Result<T> = std::result::Result<T, Error>;

/// Returns `Error::$kind` with the formatted `$message` unless `$condition` is true.
macro_rules! require {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        let is_satisfied: bool = $condition;
        if !is_satisfied {
            return Err($crate::Error::$kind(format!($($message)+)));
        }
    };
}
pub(crate) use require;
