//! Converts errors and panics to a status code and a message.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use cascado_core::{Error, Result};

/// The outcome of a call. After a failure, `cascado_get_last_error` returns the cause.
#[repr(C)]
#[derive(Debug, PartialEq)]
pub enum CascadoStatus {
    /// The call succeeded.
    Ok = 0,
    /// An argument is NULL or out of range, or the image does not suit the model.
    InvalidArgument = 1,
    /// A file could not be read.
    IoError = 2,
    /// The model is damaged, or its format is newer than this library.
    InvalidModel = 3,
    /// A bug in the library. The detector stays usable.
    InternalError = 4,
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Returns the message of the calling thread's last failure in UTF-8, or "" if there was none. It
/// is valid until that thread fails again or ends.
#[unsafe(no_mangle)]
pub extern "C" fn cascado_get_last_error() -> *const c_char {
    // The destructors of a C++ program's globals run after those of thread-local values.
    LAST_ERROR.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Returns the status of `call`, and records the message of its error or its panic.
pub(crate) fn catch_errors(call: impl FnOnce() -> Result<()>) -> CascadoStatus {
    let (status, message) = match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(())) => return CascadoStatus::Ok,
        Ok(Err(error)) => {
            let status = match error {
                Error::Input(_) => CascadoStatus::InvalidArgument,
                Error::Io { .. } => CascadoStatus::IoError,
                Error::Model(_) => CascadoStatus::InvalidModel,
                Error::Interrupted => CascadoStatus::InternalError,
            };
            (status, error.to_string())
        }
        Err(payload) => {
            let text = payload.downcast_ref::<String>().map(String::as_str);
            let text = text.or_else(|| payload.downcast_ref().copied()).unwrap_or_default();
            (CascadoStatus::InternalError, format!("internal error: {text}"))
        }
    };
    _ = LAST_ERROR.try_with(|last_error| last_error.replace(to_c_string(&message)));
    status
}

/// Fails if `pointer`, the parameter `name`, is NULL.
pub(crate) fn check_not_null<T>(name: &str, pointer: *const T) -> Result<()> {
    if pointer.is_null() { Err(Error::Input(format!("{name} is NULL"))) } else { Ok(()) }
}

/// Returns `text` with a terminator, and with any NUL character inside it escaped.
pub(crate) fn to_c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).expect("no NUL is left")
}

#[test]
fn catch_errors_returns_internal_error_when_call_panics() {
    assert_eq!(catch_errors(|| panic!("a\0b")), CascadoStatus::InternalError);
    assert_eq!(LAST_ERROR.take().to_str(), Ok("internal error: a\\0b"));
}
