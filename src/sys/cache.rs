//! Prefetches memory into the CPU's caches.
//!
//! With hundreds of streams, each stream's state has left the caches before its next token arrives. Cache
//! misses that are prefetched together overlap in time. Without prefetching, the code waits for each miss in
//! turn.

use std::pin::Pin;
use std::task::{Context, Poll};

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

/// A future whose whole state is prefetched before each poll. The state is not boxed, so it lies next to its
/// task's header. This is not an `async fn`, because that would read its own state before the prefetch.
pub struct Prefetched<F>(pub F);

impl<F: Future> Future for Prefetched<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context) -> Poll<F::Output> {
        prefetch_whole(&*self);
        // SAFETY: the field is pinned whenever the wrapper is. The wrapper never moves the field, has no
        // `Drop`, and is `Unpin` only if the field is.
        unsafe { self.map_unchecked_mut(|wrapper| &mut wrapper.0) }.poll(cx)
    }
}
