//! Hints for the kernel's scheduler.

/// The least that Linux allows.
const SHORT_SLICE_NS: u64 = 100_000;

/// For a thread that does little each time, and that others wait for. When all CPUs are busy, it
/// then runs soon after it is woken, and gets no more time in all. Linux heeds this since 6.12.
///
/// Threads and processes that this thread starts inherit the setting.
pub fn ask_for_short_slices() {
    let this_thread = 0;
    let no_flags = 0;
    let bytes = size_of::<libc::sched_attr>();
    // SAFETY: all zeroes is a valid `sched_attr`, and the kernel touches no more than its size.
    unsafe {
        let mut policy: libc::sched_attr = std::mem::zeroed();
        let read =
            libc::syscall(libc::SYS_sched_getattr, this_thread, &raw mut policy, bytes, no_flags);
        if read == 0 && policy.sched_policy == libc::SCHED_OTHER as u32 {
            policy.sched_runtime = SHORT_SLICE_NS;
            libc::syscall(libc::SYS_sched_setattr, this_thread, &raw const policy, no_flags);
        }
    }
}
