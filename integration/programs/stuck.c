/* One rank sleeps, before MPI_Init or after it, while the others wait. Usage: stuck RANK [early] */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

__attribute__((noinline)) void solve(void) {
    while (access("go", F_OK) != 0) sleep(1);
}

int main(int argc, char **argv) {
    int rank = atoi(getenv("RLAUNCH_RANK")), stuck = atoi(argv[1]);
    if (rank == stuck && argc > 2) solve();
    MPI_Init(&argc, &argv);
    puts("ready");
    fflush(stdout);
    if (rank == stuck) solve();
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
