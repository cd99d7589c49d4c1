/* Prints how many ranks share this one's socket and its core, as Open MPI sees it. */
#include <mpi.h>
#include <stdio.h>

static int sharing(int kind)
{
    int size;
    MPI_Comm near;
    MPI_Comm_split_type(MPI_COMM_WORLD, kind, 0, MPI_INFO_NULL, &near);
    MPI_Comm_size(near, &size);
    MPI_Comm_free(&near);
    return size;
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    int socket = sharing(OMPI_COMM_TYPE_SOCKET), core = sharing(OMPI_COMM_TYPE_CORE);
    printf("socket %d core %d\n", socket, core);
    return MPI_Finalize();
}
