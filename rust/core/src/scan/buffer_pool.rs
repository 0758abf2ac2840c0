//! A non-blocking pool that reuses per-thread buffers between images.

use std::sync::Mutex;

/// Idle buffers. The mutex is only used with `try_lock`, since blocking could hang a forked child.
pub(crate) struct BufferPool<T>(Mutex<Vec<T>>);

impl<T> Default for BufferPool<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> BufferPool<T> {
    /// Returns an idle buffer, or one from `create_buffer` if there is none or the pool is locked.
    pub fn acquire_buffer(&self, create_buffer: impl FnOnce() -> T) -> PooledBuffer<'_, T> {
        match self.0.try_lock().map(|mut buffers| buffers.pop()).ok() {
            Some(idle_buffer) => {
                PooledBuffer { buffer: idle_buffer.unwrap_or_else(create_buffer), pool: Some(self) }
            }
            // The pool may hold idle buffers, so adding this one could make them outnumber the
            // threads.
            None => PooledBuffer { buffer: create_buffer(), pool: None },
        }
    }
}

/// A buffer in use. It returns to its pool only through [`Self::release_buffer`].
pub(crate) struct PooledBuffer<'a, T> {
    pub buffer: T,
    pool: Option<&'a BufferPool<T>>,
}

impl<T> PooledBuffer<'_, T> {
    /// Returns the buffer to its pool. Drops it if the pool is locked, or was when it was acquired.
    pub fn release_buffer(self) {
        if let Some(Ok(mut buffers)) = self.pool.map(|pool| pool.0.try_lock()) {
            buffers.push(self.buffer);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn release_buffer_drops_buffer_when_acquired_from_locked_pool() {
        let pool = BufferPool::default();
        pool.acquire_buffer(|| "first").release_buffer();
        let guard = pool.0.lock();
        let extra = pool.acquire_buffer(|| "extra");
        drop(guard);
        extra.release_buffer();
        assert_eq!(*pool.0.lock().unwrap(), ["first"]);
    }
}
