/* Prints 0, 1, 2, ... every 10 ms until a file named "stop" appears, and then "end". */
#include <stdio.h>
#include <unistd.h>

int main(void)
{
    for (long count = 0; access("stop", F_OK) != 0; count++) {
        printf("%ld\n", count);
        fflush(stdout);
        usleep(10000);
    }
    puts("end");
}
