/* With no argument, prints its pid and waits. With a pid, traces that process and never collects it,
 * so that its parent cannot reap it. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    if (argc > 1 && ptrace(PTRACE_SEIZE, atoi(argv[1]), NULL, NULL) != 0)
        return perror("ptrace"), 1;
    printf("%d\n", getpid());
    fflush(stdout);
    sleep(600);
}
