/* Prints what PMIx says of this rank, of its world and of the world that it meets in a spawn.
 * usage: keys [HOSTS COUNT]
 * With those, rank 0 spawns COUNT more on HOSTS. Each line is "ROLE RANK WHAT: VALUE". */
#include <pmix.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static pmix_proc_t self;
static const char *role;

static void need(pmix_status_t status, const char *call)
{
    if (status != PMIX_SUCCESS) {
        fprintf(stderr, "%s %u: %s: %s\n", role, self.rank, call, PMIx_Error_string(status));
        exit(1);
    }
}

static int by_text(const void *a, const void *b)
{
    return strcmp(a, b);
}

/* Name spaces differ from run to run, so a process is shown as "own.1" or "other.1". */
static void show_procs(const char *what, const pmix_proc_t *procs, size_t count)
{
    char names[16][24], line[512] = "";

    for (size_t i = 0; i < count && i < 16; i++)
        sprintf(names[i], " %s.%u", strcmp(procs[i].nspace, self.nspace) ? "other" : "own", procs[i].rank);
    qsort(names, count < 16 ? count : 16, sizeof names[0], by_text);
    for (size_t i = 0; i < count && i < 16; i++)
        strcat(line, names[i]);
    printf("%s %u %s:%s\n", role, self.rank, what, line);
}

static void show(const char *what, const char *world, pmix_rank_t rank, const char *key)
{
    pmix_proc_t proc;
    pmix_value_t *value;

    PMIX_LOAD_PROCID(&proc, world, rank);
    if (PMIx_Get(&proc, key, NULL, 0, &value) != PMIX_SUCCESS)
        printf("%s %u %s: not found\n", role, self.rank, what);
    else if (value->type == PMIX_STRING)
        printf("%s %u %s: %s\n", role, self.rank, what, value->data.string);
    else if (value->type == PMIX_PROC)
        show_procs(what, value->data.proc, 1);
    else if (value->type == PMIX_DATA_ARRAY)
        show_procs(what, value->data.darray->array, value->data.darray->size);
    else if (value->type == PMIX_UINT16)
        printf("%s %u %s: %u\n", role, self.rank, what, value->data.uint16);
    else
        printf("%s %u %s: %u\n", role, self.rank, what, value->data.uint32);
}

static void show_hosts(const char *whose, const char *world)
{
    char *hosts = NULL, *rest, what[300];
    pmix_proc_t *procs;
    size_t count;

    need(PMIx_Resolve_nodes(world, &hosts), "PMIx_Resolve_nodes");
    printf("%s %u %s hosts: %s\n", role, self.rank, whose, hosts ? hosts : "NULL");
    for (char *host = strtok_r(hosts, ",", &rest); host; host = strtok_r(NULL, ",", &rest)) {
        snprintf(what, sizeof what, "%s peers on %s", whose, host);
        if (PMIx_Resolve_peers(host, world, &procs, &count) == PMIX_SUCCESS)
            show_procs(what, procs, count);
        else
            printf("%s %u %s: not found\n", role, self.rank, what);
    }
}

static void show_self(void)
{
    const char *of_rank[] = {PMIX_LOCAL_RANK, PMIX_NODE_RANK, PMIX_GLOBAL_RANK, PMIX_APPNUM, PMIX_APP_RANK,
                             PMIX_HOSTNAME, PMIX_NODEID, PMIX_REINCARNATION, PMIX_PARENT_ID};
    const char *of_world[] = {PMIX_JOB_SIZE, PMIX_UNIV_SIZE, PMIX_MAX_PROCS, PMIX_JOB_NUM_APPS, PMIX_NUM_NODES,
                              PMIX_NPROC_OFFSET, PMIX_APP_SIZE, PMIX_APPLDR, PMIX_WDIR, PMIX_LOCAL_SIZE,
                              PMIX_NODE_SIZE, PMIX_LOCALLDR, PMIX_LOCAL_PEERS, PMIX_LOCAL_PROCS};

    for (size_t i = 0; i < sizeof of_rank / sizeof *of_rank; i++)
        show(of_rank[i], self.nspace, self.rank, of_rank[i]);
    for (size_t i = 0; i < sizeof of_world / sizeof *of_world; i++)
        show(of_world[i], self.nspace, PMIX_RANK_WILDCARD, of_world[i]);
    show_hosts("own", self.nspace);
}

/* Rank 0 spawns, and tells the others the new world's name. */
static void spawn(char **argv, pmix_nspace_t children)
{
    pmix_proc_t proc;
    pmix_value_t name, *heard;

    if (self.rank == 0) {
        char *arguments[] = {argv[0], NULL}, *env[] = {"PMIX_ENV_VALUE=3", NULL};
        pmix_info_t hosts;
        pmix_app_t app = {.cmd = argv[0], .argv = arguments, .env = env, .maxprocs = atoi(argv[2]), .info = &hosts, .ninfo = 1};

        PMIX_INFO_CONSTRUCT(&hosts);
        PMIx_Info_load(&hosts, PMIX_HOST, argv[1], PMIX_STRING);
        need(PMIx_Spawn(NULL, 0, &app, 1, children), "PMIx_Spawn");
        PMIx_Value_load(&name, children, PMIX_STRING);
        need(PMIx_Put(PMIX_GLOBAL, "children", &name), "PMIx_Put");
    }
    need(PMIx_Commit(), "PMIx_Commit");
    need(PMIx_Fence(NULL, 0, NULL, 0), "PMIx_Fence");
    PMIX_LOAD_PROCID(&proc, self.nspace, 0);
    need(PMIx_Get(&proc, "children", NULL, 0, &heard), "PMIx_Get");
    PMIX_LOAD_NSPACE(children, heard->data.string);
}

int main(int argc, char **argv)
{
    pmix_proc_t both[2];
    pmix_value_t *parent;
    pmix_nspace_t other = "";
    int is_child = getenv("PMIX_ENV_VALUE") != NULL;

    setvbuf(stdout, NULL, _IOLBF, 0);
    role = is_child ? "child" : "parent";
    need(PMIx_Init(&self, NULL, 0), "PMIx_Init");
    show_self();
    need(PMIx_Fence(NULL, 0, NULL, 0), "PMIx_Fence");
    if (is_child) {
        printf("child %u PMIX_ENV_VALUE: %s\n", self.rank, getenv("PMIX_ENV_VALUE"));
        need(PMIx_Get(&self, PMIX_PARENT_ID, NULL, 0, &parent), "PMIx_Get");
        PMIX_LOAD_NSPACE(other, parent->data.proc->nspace);
    } else if (argc > 2) {
        spawn(argv, other);
    } else {
        return PMIx_Finalize(NULL, 0);
    }

    PMIX_LOAD_PROCID(&both[is_child], self.nspace, PMIX_RANK_WILDCARD);
    PMIX_LOAD_PROCID(&both[!is_child], other, PMIX_RANK_WILDCARD);
    need(PMIx_Connect(both, 2, NULL, 0), "PMIx_Connect");
    show("other size", other, PMIX_RANK_WILDCARD, PMIX_JOB_SIZE);
    show_hosts("other", other);
    need(PMIx_Disconnect(both, 2, NULL, 0), "PMIx_Disconnect");
    return PMIx_Finalize(NULL, 0);
}
