/* Stands in for another release. As `serve SOCKET` it is a head that greets in protocol 2. Otherwise
 * it is that release's command, and says how it was run. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static int serve(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);

    strncpy(address.sun_path, path, sizeof address.sun_path - 1);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) != 0 || listen(listener, 16) != 0)
        return perror(path), 1;
    signal(SIGPIPE, SIG_IGN);
    puts("listening");
    fflush(stdout);
    for (int call; (call = accept(listener, NULL, NULL)) >= 0;)
        send(call, "\1\0\0\0\2", 5, 0);
    return 1;
}

int main(int argc, char **argv)
{
    const char *last = argv[argc - 1];

    if (strcmp(argv[1], "serve") == 0)
        return serve(last);
    if (strcmp(last, "status") == 0)
        return puts("DVM old (rlaunch 0.1.0), head on a"), 0;
    if (strcmp(last, "--json") == 0)
        return puts("{\"dvm\":\"old\",\"version\":\"0.1.0\",\"head\":{\"pid\":7},\"hosts\":[{\"state\":\"up\"}],\"jobs\":[]}"), 0;
    for (int at = 1; at < argc; at++)
        printf("[%s]", argv[at]);
    for (int byte; (byte = getchar()) != EOF;)
        putchar(byte);
    return 42;
}
