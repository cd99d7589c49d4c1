/* usage: allreduce EXPECTED_SIZE [abort]
 * A rank that cannot find its launcher becomes a world of one, so the size is checked too. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static int attribute(int key)
{
    int *value, found;
    MPI_Comm_get_attr(MPI_COMM_WORLD, key, &value, &found);
    return found ? *value : -1;
}

int main(int argc, char **argv)
{
    int rank, size, local, sum;
    MPI_Comm node;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (argc > 2 && rank == size - 1)
        MPI_Abort(MPI_COMM_WORLD, 7);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &local);
    MPI_Comm_free(&node);
    printf("rank=%d size=%d local=%d sum=%d appnum=%d\n", rank, size, local, sum,
           attribute(MPI_APPNUM));
    MPI_Finalize();
    return !(argc > 1 && size == atoi(argv[1]) && sum == size * (size - 1) / 2);
}
