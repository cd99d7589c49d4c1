// Preloaded, it gives a process 16 CPUs. A binding to some of them is written to bound/PID, and has no effect.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { CPUS = 16 };

int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *mask) {
    CPU_ZERO_S(size, mask);
    for (int cpu = 0; cpu < CPUS; cpu++) CPU_SET_S(cpu, size, mask);
    return 0;
}

int sched_setaffinity(pid_t pid, size_t size, const cpu_set_t *mask) {
    char path[4096], text[16];
    unsigned bits = 0;
    for (int cpu = 0; cpu < CPUS; cpu++) bits |= (unsigned)!!CPU_ISSET_S(cpu, size, mask) << cpu;
    snprintf(path, sizeof path, "%s/bound/%ld", HOME, pid ? pid : syscall(SYS_getpid));
    int file = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    int written = write(file, text, snprintf(text, sizeof text, "%04x", bits));
    close(file);
    return written > 0 ? 0 : -1;
}

int pthread_setaffinity_np(pthread_t thread, size_t size, const cpu_set_t *mask) {
    return sched_setaffinity(0, size, mask);
}
