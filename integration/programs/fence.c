/* Each rank puts argv[1] bytes that do not compress, fences with PMIX_COLLECT_DATA, and checks what
 * all the others have put. It prints a line before the fence and one after it. */
#include <pmix.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(holds) ((holds) ? (void)0 : (fprintf(stderr, "wrong at line %d\n", __LINE__), exit(1)))

static void fill(char *bytes, size_t size, uint32_t rank)
{
    uint64_t state = rank + 1;
    for (size_t at = 0; at < size; at++)
        bytes[at] = (state = state * 6364136223846793005u + 1442695040888963407u) >> 56;
}

int main(int argc, char **argv)
{
    size_t size = strtoul(argv[1], NULL, 10);
    uint32_t ranks = atoi(getenv("RLAUNCH_SIZE"));
    char *bytes = malloc(size);
    pmix_value_t own = {.type = PMIX_BYTE_OBJECT, .data.bo = {bytes, size}}, *theirs;
    pmix_info_t collect = {0};
    pmix_proc_t self, other;
    bool yes = true;

    CHECK(PMIx_Init(&self, NULL, 0) == PMIX_SUCCESS);
    fill(bytes, size, self.rank);
    CHECK(PMIx_Put(PMIX_GLOBAL, "bytes", &own) == PMIX_SUCCESS && PMIx_Commit() == PMIX_SUCCESS);
    PMIx_Info_load(&collect, PMIX_COLLECT_DATA, &yes, PMIX_BOOL);
    puts("entering");
    fflush(stdout);
    CHECK(PMIx_Fence(NULL, 0, &collect, 1) == PMIX_SUCCESS);
    for (other = self, other.rank = 0; other.rank < ranks; other.rank++) {
        fill(bytes, size, other.rank);
        CHECK(PMIx_Get(&other, "bytes", NULL, 0, &theirs) == PMIX_SUCCESS);
        CHECK(theirs->data.bo.size == size && memcmp(theirs->data.bo.bytes, bytes, size) == 0);
        PMIX_VALUE_RELEASE(theirs);
    }
    puts("through");
    return PMIx_Finalize(NULL, 0);
}
