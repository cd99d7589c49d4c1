/* PMI-2, through Slurm's client library. usage: pmi2 [abort] */
#include <slurm/pmi2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(holds) ((holds) ? (void)0 : (fprintf(stderr, "wrong at line %d\n", __LINE__), exit(1)))

int main(int argc, char **argv)
{
    int spawned, size, rank, appnum, length, found;
    char job[256], key[32], value[64], expected[64], mapping[256], leader[16];

    CHECK(!PMI2_Init(&spawned, &size, &rank, &appnum) && !PMI2_Job_GetId(job, sizeof job));
    if (argc > 1 && rank == size - 1)
        PMI2_Abort(1, "enough");
    snprintf(key, sizeof key, "key%d", rank);
    snprintf(value, sizeof value, "a=b; c;;%d", rank);
    CHECK(!PMI2_KVS_Put(key, value) && !PMI2_KVS_Fence());
    for (int other = 0; other < size; other++) {
        snprintf(key, sizeof key, "key%d", other);
        snprintf(expected, sizeof expected, "a=b; c;;%d", other);
        CHECK(!PMI2_KVS_Get(job, other, key, value, sizeof value, &length));
        CHECK(!strncmp(value, expected, strlen(expected)) && length == (int)strlen(expected));
    }

    snprintf(leader, sizeof leader, "%d", rank);
    if (atoi(getenv("MPI_LOCALRANKID")) == 0)
        CHECK(!PMI2_Info_PutNodeAttr("leader", leader));
    CHECK(!PMI2_Info_GetNodeAttr("leader", leader, sizeof leader, &found, 1) && found);
    CHECK(!PMI2_Info_GetNodeAttr("nothing", value, sizeof value, &found, 0) && !found);
    CHECK(!PMI2_Info_GetJobAttr("PMI_process_mapping", mapping, sizeof mapping, &found) && found);
    printf("%d/%d app=%d leader=%s %s\n", rank, size, appnum, leader, mapping);
    return PMI2_Finalize();
}
