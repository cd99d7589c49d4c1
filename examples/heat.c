/* Heat spreads round a ring, and a checkpoint lets a restarted job go on where it was.
 *
 *     mpicc heat.c -o heat
 *     rlaunch --hostfile hf --on-failure restart-job --spares 1 ./heat 20000
 *
 * Rank 0 keeps the checkpoint in the working directory, which a spare must be able to see.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { CELLS = 1000, STEPS_PER_CHECKPOINT = 50 };
static const char CHECKPOINT[] = "heat.checkpoint", DRAFT[] = "heat.checkpoint.new";

static void fail(const char *file)
{
    perror(file);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

/* Returns the step that the ring has reached. */
static int load(double *ring, size_t cells)
{
    int step = 0;
    FILE *file = fopen(CHECKPOINT, "rb");
    if (!file) {
        for (size_t cell = 0; cell < cells; cell++)
            ring[cell] = cell % 700 < 100 ? 100 : 0;
        return 0;
    }
    if (fread(&step, sizeof step, 1, file) != 1 || fread(ring, sizeof *ring, cells, file) != cells)
        fail(CHECKPOINT);
    fclose(file);
    return step;
}

/* A host can fail at any moment, so the old checkpoint stays until the new one is whole. */
static void save(int step, const double *ring, size_t cells)
{
    FILE *file = fopen(DRAFT, "wb");
    if (!file || fwrite(&step, sizeof step, 1, file) != 1
        || fwrite(ring, sizeof *ring, cells, file) != cells || fflush(file) || fsync(fileno(file))
        || fclose(file) || rename(DRAFT, CHECKPOINT))
        fail(DRAFT);
}

/* `own` has a cell of each neighbour's at either end. */
static void diffuse(double *own, int rank, int size)
{
    int left = (rank + size - 1) % size, right = (rank + 1) % size;
    MPI_Sendrecv(&own[1], 1, MPI_DOUBLE, left, 0, &own[CELLS + 1], 1, MPI_DOUBLE, right, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(&own[CELLS], 1, MPI_DOUBLE, right, 0, &own[0], 1, MPI_DOUBLE, left, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    double before = own[0];
    for (int cell = 1; cell <= CELLS; cell++) {
        double now = own[cell];
        own[cell] = (before + 2 * now + own[cell + 1]) / 4;
        before = now;
    }
}

int main(int argc, char **argv)
{
    int rank, size, step = 0, steps = argc > 1 ? atoi(argv[1]) : 1000;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    setvbuf(stdout, NULL, _IOLBF, 0);

    size_t cells = (size_t)size * CELLS;
    double own[CELLS + 2], *ring = rank == 0 ? malloc(cells * sizeof *ring) : NULL;
    if (rank == 0) {
        step = load(ring, cells);
        printf("starting at step %d\n", step);
    }
    MPI_Bcast(&step, 1, MPI_INT, 0, MPI_COMM_WORLD);
    MPI_Scatter(ring, CELLS, MPI_DOUBLE, &own[1], CELLS, MPI_DOUBLE, 0, MPI_COMM_WORLD);

    while (step < steps) {
        diffuse(own, rank, size);
        if (++step % STEPS_PER_CHECKPOINT != 0 && step < steps)
            continue;
        MPI_Gather(&own[1], CELLS, MPI_DOUBLE, ring, CELLS, MPI_DOUBLE, 0, MPI_COMM_WORLD);
        if (rank == 0) {
            save(step, ring, cells);
            printf("saved step %d\n", step);
        }
    }

    if (rank == 0) {
        double squares = 0;
        for (size_t cell = 0; cell < cells; cell++)
            squares += ring[cell] * ring[cell];
        printf("sum of squares: %.17g\n", squares);
    }
    free(ring);
    MPI_Finalize();
}
