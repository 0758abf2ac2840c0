//! Runs core calls without the GIL, on a thread pool that survives `fork`, with Ctrl-C handling.

use std::cell::OnceCell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use cascado_core::{Error, Executor, simd};
use pyo3::exceptions::{PyKeyboardInterrupt, PyOSError, PyValueError};
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// The minimum time between two checks for Python signals.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

pyo3::create_exception!(cascado, ModelError, PyValueError, "A model is damaged or too new.");

/// Converts `error` to `OSError`, `ModelError`, `ValueError` or `KeyboardInterrupt`.
pub fn to_exception(error: Error) -> PyErr {
    match error {
        Error::Io { ref path, ref source } => match source.raw_os_error().filter(|_| cfg!(unix)) {
            // Python selects the subclass of `OSError` from `errno`.
            Some(errno) => {
                let text = source.to_string();
                let reason = text.split(" (os error").next().unwrap_or_default().to_owned();
                PyOSError::new_err((errno, reason, path.clone().into_os_string()))
            }
            None => std::io::Error::new(source.kind(), error.to_string()).into(),
        },
        Error::Model(message) => ModelError::new_err(message),
        Error::Input(message) => PyValueError::new_err(message),
        Error::Interrupted => PyKeyboardInterrupt::new_err(()),
    }
}

/// Returns the number of processor cores that this process may use.
#[pyfunction]
pub fn get_cpu_count() -> usize {
    static CORE_COUNT: OnceLock<usize> = OnceLock::new();
    *CORE_COUNT.get_or_init(|| std::thread::available_parallelism().map_or(1, usize::from))
}

/// Returns the name of the SIMD level in use.
#[pyfunction]
pub fn simd_level() -> PyResult<&'static str> {
    Ok(simd::get_default_level().map_err(to_exception)?.0)
}

/// Returns the names of the SIMD levels that this processor supports, widest first.
#[pyfunction]
pub fn list_simd_levels() -> Vec<&'static str> {
    simd::list_available_levels().into_iter().map(|(name, _)| name).collect()
}

/// A process's worker threads, and the number of them that no call has reserved.
struct WorkerPool {
    pool: ThreadPool,
    idle_count: AtomicUsize,
}

/// Returns this process's worker pool, and creates it on first use.
///
/// A forked child inherits the pool but not its threads, so each process builds its own and never
/// drops one. The caller holds the GIL, so no fork can occur while the mutex is locked.
fn get_worker_pool(_: Python) -> PyResult<&'static WorkerPool> {
    static WORKER_POOL: Mutex<Option<(u32, &'static WorkerPool)>> = Mutex::new(None);
    let mut slot = WORKER_POOL.lock().expect("nothing panics under this lock");
    let process_id = std::process::id();
    if let Some((_, workers)) = slot.filter(|&(owner_id, _)| owner_id == process_id) {
        return Ok(workers);
    }
    let count = get_cpu_count() - 1;
    let builder =
        ThreadPoolBuilder::new().num_threads(count).thread_name(|index| format!("cascado-{index}"));
    let pool = builder.build().map_err(|error| PyOSError::new_err(error.to_string()))?;
    Ok(slot
        .insert((process_id, Box::leak(Box::new(WorkerPool { pool, idle_count: count.into() }))))
        .1)
}

/// Workers that one call has reserved until this is dropped. A call waits for every task that it
/// spawns, so it reserves only idle workers; otherwise a short call would block on another thread's
/// long one.
struct WorkerReservation {
    workers: &'static WorkerPool,
    count: usize,
}

impl WorkerReservation {
    /// Reserves up to `max_count` idle workers of `workers`, without blocking.
    fn reserve_workers(workers: &'static WorkerPool, max_count: usize) -> Self {
        let idle_count = workers
            .idle_count
            .update(Relaxed, Relaxed, |idle_count| idle_count.saturating_sub(max_count));
        Self { workers, count: idle_count.min(max_count) }
    }
}

impl Drop for WorkerReservation {
    fn drop(&mut self) {
        self.workers.idle_count.fetch_add(self.count, Relaxed);
    }
}

/// A cancellation flag for calls on other threads, which do not receive Ctrl-C.
#[pyclass(frozen, module = "cascado._core")]
pub struct CancellationFlag(Arc<AtomicBool>);

thread_local! {
    /// The flag of the [`CancellationFlag`] that this thread is registered with.
    static CANCELLATION_FLAG: OnceCell<Arc<AtomicBool>> = const { OnceCell::new() };
}

#[pymethods]
impl CancellationFlag {
    #[new]
    fn new() -> Self {
        Self(Arc::default())
    }

    /// Makes this flag interrupt the calling thread's core calls, for the rest of the thread's
    /// lifetime.
    fn register_thread(&self) {
        CANCELLATION_FLAG.with(|flag| _ = flag.set(self.0.clone()));
    }

    /// Interrupts the current and all later calls of the registered threads.
    fn cancel(&self) {
        self.0.store(true, Relaxed);
    }
}

/// Calls `work` with the GIL released, on at most `threads` threads; `None` means one per core.
/// Returns its result, its error as a Python exception, or the exception of a signal handler.
pub fn run_without_gil<T: Send>(
    py: Python,
    threads: Option<usize>,
    work: impl FnOnce(&Executor) -> cascado_core::Result<T> + Send,
) -> PyResult<T> {
    let max_count = threads.unwrap_or(usize::MAX).clamp(1, get_cpu_count()) - 1;
    let reservation = if max_count > 0 {
        Some(WorkerReservation::reserve_workers(get_worker_pool(py)?, max_count))
    } else {
        None
    };
    let mut executor = Executor::serial().map_err(to_exception)?;
    if let Some(reservation) = &reservation {
        executor =
            executor.with_pool(&reservation.workers.pool).with_threads(1 + reservation.count);
    }

    // Python runs signal handlers only on its main thread, so only the calling thread checks.
    let caller_id = std::thread::current().id();
    let last_check = Mutex::new(Instant::now());
    let (signal_error, stop_flag) =
        (OnceLock::new(), CANCELLATION_FLAG.with(|flag| flag.get().cloned()));
    let is_interrupted = || {
        if std::thread::current().id() == caller_id && signal_error.get().is_none() {
            let mut last_check = last_check.lock().expect("only the caller locks it");
            if last_check.elapsed() >= SIGNAL_INTERVAL {
                if let Some(Err(error)) = Python::try_attach(|py| py.check_signals()) {
                    signal_error.get_or_init(|| error);
                }
                *last_check = Instant::now();
            }
        }
        signal_error.get().is_some()
            || stop_flag.as_ref().is_some_and(|stop_flag| stop_flag.load(Relaxed))
    };
    let result = py.detach(|| work(&executor.with_interrupt(&is_interrupted)));
    signal_error.into_inner().map_or_else(|| result.map_err(to_exception), Err)
}
