// Preloaded, it plays a network file system that takes a write, and finds only at the sync that there is no room.
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int fdatasync(int fd) {
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (readlink(link, path, sizeof path - 1) < 0 || !strstr(path, "/full/0.out")) return 0;
    errno = EDQUOT;
    return -1;
}
