//! Parallel execution of work items, with a SIMD level and an interrupt callback.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use rayon::ThreadPool;

use crate::simd::{self, Level};
use crate::{Error, Result};

/// How long a thread polls for the others before it blocks. A network has a parallel section per
/// layer, and waking a thread can take as long as a layer.
const SPIN_TIMEOUT: Duration = Duration::from_micros(150);
/// About a microsecond.
const SCOPE_SPIN_COUNT: usize = 32;

/// The SIMD level, the threads and the interrupt callback of a call.
///
/// The calling thread is one of the workers. A single-threaded call therefore never switches
/// threads, and the interrupt callback runs on the caller between work items, where Python must
/// check for signals.
#[derive(Clone, Copy)]
pub struct Executor<'a> {
    level: Level,
    threads: usize,
    pool: Option<&'a ThreadPool>,
    is_interrupted: Option<&'a (dyn Fn() -> bool + Sync)>,
}

impl<'a> Executor<'a> {
    /// Creates an executor with the default SIMD level and the thread count of rayon's global pool.
    pub fn new() -> Result<Self> {
        Ok(Self::serial()?.with_threads(rayon::current_num_threads()))
    }

    /// Creates an executor with the default SIMD level that runs only on the calling thread.
    pub fn serial() -> Result<Self> {
        Ok(Self {
            level: simd::get_default_level()?.1,
            threads: 1,
            pool: None,
            is_interrupted: None,
        })
    }

    /// Sets `level`, one of [`simd::list_available_levels`], overriding `CASCADO_SIMD`.
    pub fn with_level(self, level: Level) -> Self {
        Self { level, ..self }
    }

    /// Sets the maximum thread count to `threads`, including the calling thread.
    pub fn with_threads(self, threads: usize) -> Self {
        Self { threads: threads.max(1), ..self }
    }

    /// Runs workers on `pool` instead of rayon's global pool, which hangs after a fork.
    pub fn with_pool(self, pool: &'a ThreadPool) -> Self {
        Self { pool: Some(pool), ..self }
    }

    /// Calls `is_interrupted` before each work item. If it returns `true`, the call fails with
    /// [`Error::Interrupted`].
    pub fn with_interrupt(self, is_interrupted: &'a (dyn Fn() -> bool + Sync)) -> Self {
        Self { is_interrupted: Some(is_interrupted), ..self }
    }

    /// Returns the SIMD level that kernels use.
    pub fn level(&self) -> Level {
        self.level
    }

    /// Returns the maximum thread count.
    pub(crate) fn threads(&self) -> usize {
        self.threads
    }

    /// Returns [`Error::Interrupted`] if the interrupt callback fires. Long serial loops call it.
    pub(crate) fn check_interrupt(&self) -> Result<()> {
        if self.is_interrupted.is_some_and(|is_interrupted| is_interrupted()) {
            Err(Error::Interrupted)
        } else {
            Ok(())
        }
    }

    /// Calls `worker` once per thread, and returns the results in any order. Each call gets an
    /// iterator that takes from the shared `items` until none is left.
    pub(crate) fn run_workers<T, R: Send>(
        &self,
        items: impl ExactSizeIterator<Item = T> + Send,
        worker: impl Fn(&mut dyn Iterator<Item = T>) -> R + Sync,
    ) -> Result<Vec<R>> {
        let spawn_count = self.threads.min(items.len()).saturating_sub(1);
        let items = Mutex::new(items);
        let results = Mutex::new(Vec::new());
        let was_interrupted = AtomicBool::new(false);
        let take_item = || {
            if self.check_interrupt().is_err() {
                was_interrupted.store(true, Ordering::Relaxed);
                return None;
            }
            items.lock().ok()?.next()
        };
        let work = || {
            let result = worker(&mut std::iter::from_fn(&take_item));
            results.lock().expect("pushing cannot panic").push(result);
        };
        if spawn_count == 0 {
            work();
        } else {
            run_parallel_section(self.pool, spawn_count, &work);
        }
        if was_interrupted.into_inner() {
            return Err(Error::Interrupted);
        }
        Ok(results.into_inner().expect("pushing cannot panic"))
    }

    /// Applies `function` to `items` in parallel, and returns the results in the order of `items`.
    pub(crate) fn map<T, R: Send>(
        &self,
        items: impl ExactSizeIterator<Item = T> + Send,
        function: impl Fn(T) -> R + Sync,
    ) -> Result<Vec<R>> {
        let worker_results = self.run_workers(items.enumerate(), |items| {
            items.map(|(index, item)| (index, function(item))).collect::<Vec<_>>()
        })?;
        let mut results: Vec<_> = worker_results.into_iter().flatten().collect();
        results.sort_by_key(|&(index, _)| index);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }
}

/// Runs `work` on the calling thread and on `spawn_count` threads of `pool` or of the global pool.
// `benches/scaling.py` finds this function in call stacks.
#[inline(never)]
fn run_parallel_section(pool: Option<&ThreadPool>, spawn_count: usize, work: &(dyn Fn() + Sync)) {
    let (busy_count, job_count) =
        (AtomicUsize::new(spawn_count + 1), AtomicUsize::new(spawn_count));
    // The workers leave together, so that rayon still has them awake for the next section.
    let run_job = || {
        work();
        busy_count.fetch_sub(1, Ordering::Relaxed);
        spin_until_zero(&busy_count);
        job_count.fetch_sub(1, Ordering::Relaxed);
    };
    let run_caller = || {
        work();
        busy_count.fetch_sub(1, Ordering::Relaxed);
        spin_until_zero(&job_count);
    };
    match pool {
        Some(pool) => pool.in_place_scope(|it| spawn_jobs(it, spawn_count, &run_job, run_caller)),
        None => rayon::in_place_scope(|it| spawn_jobs(it, spawn_count, &run_job, run_caller)),
    }
}

/// Spawns `run_job` `count` times in `scope`, and then calls `run_caller`.
fn spawn_jobs<'s>(
    scope: &rayon::Scope<'s>,
    count: usize,
    run_job: &'s (impl Fn() + Sync),
    run_caller: impl FnOnce(),
) {
    for _ in 0..count {
        scope.spawn(move |_| run_job());
    }
    run_caller();
    // A scope blocks unless rayon has also finished its jobs, which takes a moment longer.
    (0..SCOPE_SPIN_COUNT).for_each(|_| std::hint::spin_loop());
}

/// Polls `count` until it is zero, for at most [`SPIN_TIMEOUT`].
fn spin_until_zero(count: &AtomicUsize) {
    let start = Instant::now();
    while count.load(Ordering::Relaxed) > 0 && start.elapsed() < SPIN_TIMEOUT {
        std::hint::spin_loop();
    }
}
