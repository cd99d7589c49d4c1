//! The CPUs that a process may run on. The C library's `cpu_set_t` holds only 1,024, and on a machine
//! that could have more the kernel refuses to fill one, however few are online.

use std::ffi::c_ulong;

use nix::errno::Errno;
use rlaunch_core::binding::Cpus;

const WORD_BITS: u32 = c_ulong::BITS;
/// Enough for nearly every machine.
const FIRST_GUESS: u32 = 1024;
/// Far more than the 8,192 that Linux can be built for. It only ends the search.
const LAST_GUESS: u32 = 1 << 20;

/// A set of CPUs in the kernel's form, of any size.
pub struct CpuMask {
    words: Vec<c_ulong>,
}

impl CpuMask {
    /// The mask that has just these CPUs.
    pub fn of(cpus: &Cpus) -> Self {
        let highest = cpus.last().copied().unwrap_or_default();
        let mut mask = Self::with_room_for(highest + 1);
        for cpu in cpus {
            mask.words[(cpu / WORD_BITS) as usize] |= 1 << (cpu % WORD_BITS);
        }
        mask
    }

    fn with_room_for(cpus: u32) -> Self {
        Self { words: vec![0; cpus.div_ceil(WORD_BITS) as usize] }
    }

    /// This process's affinity. The kernel says only that a mask is too small, so larger ones are tried.
    pub(crate) fn of_this_process() -> nix::Result<Self> {
        let me = nix::unistd::getpid().as_raw();
        let mut room = FIRST_GUESS;
        loop {
            let mut mask = Self::with_room_for(room);
            let bytes = mask.bytes();
            let words = mask.words.as_mut_ptr();
            // SAFETY: it writes no more than `bytes`.
            match Errno::result(unsafe { libc::sched_getaffinity(me, bytes, words.cast()) }) {
                Ok(_) => return Ok(mask),
                Err(Errno::EINVAL) if room < LAST_GUESS => room *= 2,
                Err(error) => return Err(error),
            }
        }
    }

    /// Binds the calling thread. It makes one system call, and allocates nothing.
    pub(crate) fn apply(&self) -> nix::Result<()> {
        // SAFETY: it reads no more than the size that it is given.
        let result =
            unsafe { libc::sched_setaffinity(0, self.bytes(), self.words.as_ptr().cast()) };
        Errno::result(result).map(drop)
    }

    pub(crate) fn cpus(&self) -> Cpus {
        let room = self.words.len() as u32 * WORD_BITS;
        (0..room).filter(|&cpu| self.has(cpu)).collect()
    }

    fn has(&self, cpu: u32) -> bool {
        self.words[(cpu / WORD_BITS) as usize] & (1 << (cpu % WORD_BITS)) != 0
    }

    fn bytes(&self) -> usize {
        size_of_val(self.words.as_slice())
    }
}
