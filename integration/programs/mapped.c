// Usage: mapped FILE BEGAN. Writes FILE through a mapping alone, and makes BEGAN. At the end of its
// input it writes FILE once more.
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    int file = open(argv[1], O_RDWR | O_CREAT, 0644);
    if (file < 0 || ftruncate(file, 5) < 0) return 1;
    char *text = mmap(NULL, 5, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (text == MAP_FAILED || close(file) < 0) return 1;
    memcpy(text, "soon\n", 5);
    if (creat(argv[2], 0644) < 0) return 1;
    while (getchar() != EOF) continue;
    memcpy(text, "late\n", 5);
    return 0;
}
