// Preloaded, it stands in for a kernel with 8,192 possible CPUs, of which a process may use FIRST to
// LAST. A binding has no effect, but its lowest CPU, highest CPU and count are written to bound-PID.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { POSSIBLE = 8192 };

int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *mask) {
    if (size * 8 < POSSIBLE) {
        errno = EINVAL;
        return -1;
    }
    CPU_ZERO_S(size, mask);
    for (int cpu = FIRST; cpu <= LAST; cpu++) CPU_SET_S(cpu, size, mask);
    return 0;
}

int sched_setaffinity(pid_t pid, size_t size, const cpu_set_t *mask) {
    int lowest = -1, highest = -1, count = 0;
    for (int cpu = 0; cpu < POSSIBLE; cpu++) {
        if (!CPU_ISSET_S(cpu, size, mask)) continue;
        if (count++ == 0) lowest = cpu;
        highest = cpu;
    }
    char path[32], text[32];
    snprintf(path, sizeof path, "bound-%ld", syscall(SYS_getpid));
    int file = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    int written = write(file, text, snprintf(text, sizeof text, "%d %d %d\n", lowest, highest, count));
    close(file);
    return written > 0 ? 0 : -1;
}
