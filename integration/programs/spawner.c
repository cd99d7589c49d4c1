/* Makes PMIx calls one after another, and prints the status of each.
 * usage: spawner WORD...
 *   spawn COUNT PROGRAM       with the words since the last spawn, which are:
 *     env NAME=VALUE | environ | key KEY TEXT | timeout SECONDS | edit KEY NAME VALUE
 *   connect                   with the last world that was spawned
 *   log KEY TEXT */
#include <pmix.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern char **environ;

static void report(const char *call, pmix_status_t status)
{
    printf("%s %d\n", call, status);
    fflush(stdout);
}

int main(int argc, char **argv)
{
    static pmix_info_t infos[32];
    static char *env[512];
    size_t info_count = 0, env_count = 0;
    pmix_proc_t both[2];

    if (PMIx_Init(&both[0], NULL, 0) != PMIX_SUCCESS)
        return 1;
    for (char **word = argv + 1; word < argv + argc; word++) {
        if (!strcmp(*word, "env")) {
            env[env_count++] = *++word;
        } else if (!strcmp(*word, "environ")) {
            for (char **entry = environ; *entry; entry++)
                env[env_count++] = *entry;
        } else if (!strcmp(*word, "key")) {
            PMIx_Info_load(&infos[info_count++], word[1], word[2], PMIX_STRING);
            word += 2;
        } else if (!strcmp(*word, "timeout")) {
            int seconds = atoi(*++word);
            PMIx_Info_load(&infos[info_count++], PMIX_TIMEOUT, &seconds, PMIX_INT);
        } else if (!strcmp(*word, "edit")) {
            pmix_envar_t variable = {word[2], word[3], ':'};
            PMIx_Info_load(&infos[info_count++], word[1], &variable, PMIX_ENVAR);
            word += 3;
        } else if (!strcmp(*word, "spawn")) {
            char *arguments[] = {word[2], NULL};
            pmix_app_t app = {.cmd = word[2], .argv = arguments, .env = env, .maxprocs = atoi(word[1])};
            env[env_count] = NULL;
            report("spawn", PMIx_Spawn(info_count ? infos : NULL, info_count, &app, 1, both[1].nspace));
            both[1].rank = PMIX_RANK_WILDCARD;
            info_count = env_count = 0;
            word += 2;
        } else if (!strcmp(*word, "connect")) {
            report("connect", PMIx_Connect(both, 2, NULL, 0));
        } else if (!strcmp(*word, "log")) {
            PMIx_Info_load(&infos[0], word[1], word[2], PMIX_STRING);
            report("log", PMIx_Log(infos, 1, NULL, 0));
            word += 2;
        } else {
            return 2;
        }
    }
    return PMIx_Finalize(NULL, 0);
}
