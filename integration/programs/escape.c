/* Installed setuid, it becomes its owner for good, as under sudo. It prints a line, and waits. */
#define _GNU_SOURCE
#include <stdio.h>
#include <unistd.h>

int main(void)
{
    if (setresuid(geteuid(), geteuid(), geteuid()) != 0)
        return perror("setresuid"), 1;
    puts("escaped");
    fflush(stdout);
    sleep(600);
}
