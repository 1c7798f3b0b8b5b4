//! Hints to Linux and glibc that have no safe wrapper. Any may be refused, and nothing then changes.
#![allow(unsafe_code)]

/// Asks for short turns on the CPU for this thread, which gives it no larger share. From Linux
/// 6.12, it then runs as soon as a query wakes it, and not when a commit on its core has finished.
pub fn prefer_short_turns() {
    #[cfg(target_os = "linux")]
    {
        const SHORTEST_TURN_NANOS: u64 = 100_000;
        // SAFETY: it holds only integers.
        let mut settings: libc::sched_attr = unsafe { std::mem::zeroed() };
        let size = size_of_val(&settings);
        // SAFETY: `settings` has `size` writable bytes.
        let read = unsafe { libc::syscall(libc::SYS_sched_getattr, 0, &raw mut settings, size, 0) };
        if read == 0 && settings.sched_policy == libc::SCHED_OTHER as u32 {
            settings.sched_runtime = SHORTEST_TURN_NANOS;
            // SAFETY: `settings` says its own size, as the kernel wrote it.
            unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const settings, 0) };
        }
    }
}

/// Has glibc give large blocks back when they are freed, and keep two heaps for each worker. Left
/// alone, it gives each thread a heap, and learns to keep in each the blocks of a list's page or a
/// snapshot's chunk. Call it before there are other threads.
#[cfg_attr(
    not(all(target_os = "linux", target_env = "gnu")),
    expect(unused_variables)
)]
pub fn limit_heaps(workers: std::num::NonZeroUsize) {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: these only store numbers.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
        libc::mallopt(
            libc::M_ARENA_MAX,
            2 * workers.get().min(1024) as libc::c_int,
        );
    }
}

/// Has glibc give the free pages inside its heaps back to the system. Left alone, it gives back only
/// those at a heap's end.
pub fn release_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes each heap's lock, and touches no block that is in use.
    unsafe {
        libc::malloc_trim(0);
    }
}
