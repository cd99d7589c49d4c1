//! Settings for glibc's allocator.

/// By default glibc maps an arena for each thread, which costs more than rlaunch's few threads lose
/// to contention. Under a flow of output it also gives memory back, and faults it in again, for each
/// few chunks.
pub fn tune_malloc() {
    #[cfg(target_env = "gnu")]
    for (setting, value) in [
        (libc::M_ARENA_MAX, 1),
        (libc::M_MMAP_THRESHOLD, 512 << 10),
        (libc::M_TRIM_THRESHOLD, 4 << 20),
    ] {
        // SAFETY: it takes two integers.
        unsafe { libc::mallopt(setting, value) };
    }
}
