// Preloaded, it appends `synced SIZE PATH` to the file $SYNC_TRACE for each sync, and syncs nothing.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

int fsync(int fd) {
    char link[64], path[4096] = "";
    struct stat file;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (readlink(link, path, sizeof path - 1) < 0 || fstat(fd, &file) < 0) return -1;
    int trace = open(getenv("SYNC_TRACE"), O_WRONLY | O_APPEND | O_CLOEXEC);
    if (trace < 0) return -1;
    dprintf(trace, "synced %lld %s\n", (long long)file.st_size, path);
    return close(trace);
}

int fdatasync(int fd) { return fsync(fd); }
