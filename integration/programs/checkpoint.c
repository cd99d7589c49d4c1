/* checkpoint DIR SECONDS: writes a line to a file of its own in DIR for each signal that it gets.
 * After SIGTERM it takes SECONDS to save. Otherwise it ends once DIR/go exists. */
#define _GNU_SOURCE
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static FILE *notes;
static volatile sig_atomic_t last;

static void catch(int number) { last = number; }

/* Returns the signal, if one came within a twentieth of a second. They are blocked at other times. */
static int note_signal(void) {
    struct timespec pause = {0, 50 * 1000 * 1000};
    sigset_t none;
    sigemptyset(&none);
    last = 0;
    ppoll(NULL, 0, &pause, &none);
    int number = last;
    if (number > 0 && number != SIGCONT && number != SIGPIPE) {
        const char *name = sigabbrev_np(number);
        fprintf(notes, "%s\n", name ? name : "RT");
    }
    return number;
}

int main(int argc, char **argv) {
    struct sigaction action = {.sa_handler = catch};
    sigfillset(&action.sa_mask);
    sigprocmask(SIG_BLOCK, &action.sa_mask, NULL);
    for (int number = 1; number <= SIGRTMAX; number++) sigaction(number, &action, NULL);
    char name[32];
    snprintf(name, sizeof name, "%d.notes", getpid());
    if (argc != 3 || chdir(argv[1]) != 0 || !(notes = fopen(name, "w"))) return 2;
    setlinebuf(notes);
    fprintf(notes, "ready\n");
    while (note_signal() != SIGTERM) {
        if (access("go", F_OK) == 0) return 0;
    }
    for (int step = 0; step < 20 * atoi(argv[2]); step++) note_signal();
    fprintf(notes, "saved\n");
    return 0;
}
