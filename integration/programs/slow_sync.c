// Preloaded, it stands in for a disk that takes a second over each sync of a file's data.
#include <unistd.h>

int fdatasync(int fd) {
    sleep(1);
    return fsync(fd);
}
