/* MPI's dynamic processes.
 * usage: dynamic spawn COUNT [KEY VALUE] | serve NAME | join NAME | session */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void meet(const char *who, MPI_Comm others, int is_second)
{
    int rank, size, one = 1, count;
    char host[64];
    MPI_Comm all;

    MPI_Intercomm_merge(others, is_second, &all);
    MPI_Allreduce(&one, &count, 1, MPI_INT, MPI_SUM, all);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    snprintf(host, sizeof host, "%s", getenv("RLAUNCH_HOST"));
    printf("%s %d/%d on %s met %d\n", who, rank, size, host, count);
    MPI_Comm_free(&all);
    MPI_Comm_disconnect(&others);
}

static int session(void)
{
#ifdef MPI_SESSION_NULL
    int one = 1, count;
    MPI_Session session;
    MPI_Group group;
    MPI_Comm all;

    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "test", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &all);
    MPI_Allreduce(&one, &count, 1, MPI_INT, MPI_SUM, all);
    printf("session of %d\n", count);
    MPI_Comm_free(&all);
    MPI_Group_free(&group);
    return MPI_Session_finalize(&session);
#else
    return 1;
#endif
}

int main(int argc, char **argv)
{
    int rank;
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm others;
    MPI_Info info;

    if (argc > 1 && !strcmp(argv[1], "session"))
        return session();
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Comm_get_parent(&others);

    if (others != MPI_COMM_NULL) {
        if (getenv("CHILD_FAILS"))
            return 9;
        meet("child", others, 1);
    } else if (!strcmp(argv[1], "spawn")) {
        MPI_Info_create(&info);
        if (argc > 4)
            MPI_Info_set(info, argv[3], argv[4]);
        const char *child = getenv("CHILD") ? getenv("CHILD") : argv[0];
        if (MPI_Comm_spawn(child, MPI_ARGV_NULL, atoi(argv[2]), info, 0, MPI_COMM_WORLD, &others, MPI_ERRCODES_IGNORE))
            puts("refused");
        else
            meet("parent", others, 0);
    } else if (!strcmp(argv[1], "serve")) {
        if (rank == 0 && (MPI_Open_port(MPI_INFO_NULL, port) || MPI_Publish_name(argv[2], MPI_INFO_NULL, port)))
            return 1;
        MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &others);
        if (rank == 0 && MPI_Unpublish_name(argv[2], MPI_INFO_NULL, port))
            return 1;
        meet("server", others, 0);
    } else {
        while (rank == 0 && MPI_Lookup_name(argv[2], MPI_INFO_NULL, port))
            usleep(20000);
        MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &others);
        meet("client", others, 1);
    }
    return MPI_Finalize();
}
