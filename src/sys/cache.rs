//! Prefetches memory into the CPU's caches.
//!
//! With hundreds of streams, each stream's state has left the caches before its next token arrives. Cache
//! misses that are prefetched together overlap in time. Without prefetching, the code waits for each miss in
//! turn.

/// The size of a cache line in bytes.
const LINE: usize = 64;

/// Starts loading the line that holds this address, which need not be valid.
pub fn prefetch<T>(address: *const T) {
    // SAFETY: a prefetch is a hint: it reads nothing into the program and never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

/// Prefetches every cache line of a value.
pub fn prefetch_whole<T>(value: &T) {
    let start = (&raw const *value).cast::<u8>();
    for offset in (0..size_of::<T>()).step_by(LINE) {
        prefetch(start.wrapping_add(offset));
    }
    // The value need not start at the start of a line.
    prefetch(start.wrapping_add(size_of::<T>().saturating_sub(1)));
}

/// Runs the future that `make` returns, and prefetches all of its state before each poll. The future is made in
/// place, so that it lies next to its task's header and is not stored twice.
pub async fn prefetched<F: Future>(make: impl FnOnce() -> F) -> F::Output {
    let mut future = std::pin::pin!(make());
    std::future::poll_fn(move |cx| {
        prefetch_whole(&*future);
        future.as_mut().poll(cx)
    })
    .await
}
