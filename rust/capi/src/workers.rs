//! A detector's worker threads. Rayon's global pool would outlive the library and hang after a fork.

use std::sync::{Mutex, TryLockError};
use std::thread::{self, JoinHandle};
use std::{mem, process};

use cascado_core::{Executor, Result};
use rayon::{ThreadPool, ThreadPoolBuilder};

/// Threads that start on first use, and end when this is dropped. They serve one call at a time.
#[derive(Default)]
pub(crate) struct Workers(Mutex<Option<Pool>>);

impl Workers {
    /// Calls `work` with an executor of at most `thread_count` threads, or one per core for 0. It
    /// has only the calling thread if the workers are busy or cannot be started.
    pub fn run_with_executor<T>(
        &self,
        thread_count: usize,
        work: impl FnOnce(&Executor) -> Result<T>,
    ) -> Result<T> {
        let serial = Executor::serial()?;
        let mut slot = match (thread_count != 1).then(|| self.0.try_lock()) {
            Some(Ok(slot)) => slot,
            Some(Err(TryLockError::Poisoned(error))) => error.into_inner(),
            _ => return work(&serial),
        };
        if !slot.as_ref().is_some_and(Pool::is_of_this_process) {
            *slot = Some(Pool::start_threads());
        }
        let Some(Pool { threads: Some((pool, handles)), .. }) = &*slot else {
            return work(&serial);
        };
        let max_count = if thread_count == 0 { usize::MAX } else { thread_count };
        work(&serial.with_pool(pool).with_threads(max_count.min(1 + handles.len())))
    }
}

/// One thread for each core but the caller's.
struct Pool {
    process_id: u32,
    /// `None` on a single core.
    threads: Option<(ThreadPool, Vec<JoinHandle<()>>)>,
}

impl Pool {
    /// Returns the pool of this process, which has no threads if they cannot be started.
    fn start_threads() -> Self {
        let (count, mut handles) =
            (thread::available_parallelism().map_or(1, usize::from) - 1, Vec::new());
        let builder = ThreadPoolBuilder::new().num_threads(count).spawn_handler(|worker| {
            handles.push(thread::Builder::new().name("cascado".into()).spawn(|| worker.run())?);
            Ok(())
        });
        let pool = (count > 0).then(|| builder.build().ok()).flatten();
        Self { process_id: process::id(), threads: pool.map(|pool| (pool, handles)) }
    }

    /// Returns false in a forked child, which inherits the pool but not its threads.
    fn is_of_this_process(&self) -> bool {
        self.process_id == process::id()
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        match self.threads.take() {
            Some((pool, handles)) if self.is_of_this_process() => {
                drop(pool);
                handles.into_iter().for_each(|handle| _ = handle.join());
            }
            inherited => mem::forget(inherited),
        }
    }
}
