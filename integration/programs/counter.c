/* Prints 0, 1, 2, ... every 10 ms until the file "stop", or the one named, appears, and then "end". */
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    for (long count = 0; access(argc > 1 ? argv[1] : "stop", F_OK) != 0; count++) {
        printf("%ld\n", count);
        fflush(stdout);
        usleep(10000);
    }
    puts("end");
}
