/* Uses PMIx itself, in rounds, until a file named "stop" appears. In each round every rank checks
 * a fence, a published key, an event and a query. Rank 0 prints the round.
 * Before the first, it checks a direct fetch and some refusals. */
#include <pmix.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CHECK(holds) ((holds) ? (void)0 : (fprintf(stderr, "wrong at line %d\n", __LINE__), exit(1)))

enum { ROUND_OVER = PMIX_EXTERNAL_ERR_BASE - 1 };

static pmix_proc_t self;
static sem_t event_came;
static uint32_t size, events, is_last;
static const bool yes = true;

static pmix_info_t info(const char *key, const void *value, pmix_data_type_t type)
{
    pmix_info_t info = {0};
    PMIx_Info_load(&info, key, value, type);
    return info;
}

static uint32_t get(pmix_rank_t rank, const char *key)
{
    pmix_proc_t other = self;
    pmix_value_t *value;
    other.rank = rank;
    CHECK(PMIx_Get(&other, key, NULL, 0, &value) == PMIX_SUCCESS);
    return value->data.uint32;
}

static void put(const char *key, uint32_t number)
{
    pmix_value_t value = {.type = PMIX_UINT32, .data.uint32 = number};
    CHECK(PMIx_Put(PMIX_GLOBAL, key, &value) == PMIX_SUCCESS && PMIx_Commit() == PMIX_SUCCESS);
}

static void on_event(size_t id, pmix_status_t code, const pmix_proc_t *source, pmix_info_t details[], size_t count,
                     pmix_info_t *results, size_t result_count, pmix_event_notification_cbfunc_fn_t done, void *token)
{
    if (source->rank != self.rank) {
        CHECK(count >= 2 && details[0].value.data.uint32 == events++);
        is_last = details[1].value.data.uint32;
        sem_post(&event_came);
    }
    done(PMIX_EVENT_ACTION_COMPLETE, NULL, 0, NULL, NULL, token);
}

static void pass_published_key_on(const char *key, uint32_t round)
{
    pmix_persistence_t once = PMIX_PERSIST_FIRST_READ;
    pmix_info_t entry[] = {info(key, &round, PMIX_UINT32), info(PMIX_PERSISTENCE, &once, PMIX_PERSIST)};
    pmix_info_t wait = info(PMIX_WAIT, &yes, PMIX_BOOL);
    pmix_pdata_t found = {0};

    snprintf(found.key, sizeof found.key, "%s", key);
    if (self.rank == 0)
        CHECK(PMIx_Publish(entry, 2) == PMIX_SUCCESS);
    if (self.rank == size - 1) {
        CHECK(PMIx_Lookup(&found, 1, &wait, 1) == PMIX_SUCCESS && found.value.data.uint32 == round);
        CHECK(PMIx_Lookup(&found, 1, NULL, 0) == PMIX_ERR_NOT_FOUND);
    }
}

static void check_process_table(void)
{
    char *keys[] = {PMIX_QUERY_PROC_TABLE, NULL};
    pmix_info_t name = info(PMIX_NSPACE, self.nspace, PMIX_STRING), *answer;
    pmix_query_t query = {.keys = keys, .qualifiers = &name, .nqual = 1};
    size_t count;

    CHECK(PMIx_Query_info(&query, 1, &answer, &count) == PMIX_SUCCESS && answer->value.data.darray->size == size);
    CHECK(((pmix_proc_info_t *)answer->value.data.darray->array)[self.rank].pid == getpid());
}

static void check_refusals(void)
{
    int second = 1;
    size_t count;
    pmix_pdata_t nobodys = {.key = "nobody's"};
    pmix_info_t briefly[] = {info(PMIX_WAIT, &yes, PMIX_BOOL), info(PMIX_TIMEOUT, &second, PMIX_INT)}, *answer;

    CHECK(PMIx_Lookup(&nobodys, 1, briefly, 2) == PMIX_ERR_TIMEOUT);
    CHECK(PMIx_Allocation_request(PMIX_ALLOC_NEW, briefly, 1, &answer, &count) == PMIX_ERR_NOT_SUPPORTED);
    CHECK(PMIx_Job_control(&self, 1, briefly, 1, &answer, &count) == PMIX_ERR_NOT_SUPPORTED);
}

int main(void)
{
    pmix_status_t code = ROUND_OVER;
    char key[32];

    sem_init(&event_came, 0, 0);
    CHECK(PMIx_Init(&self, NULL, 0) == PMIX_SUCCESS);
    CHECK(PMIx_Register_event_handler(&code, 1, NULL, 0, on_event, NULL, NULL) >= 0);
    size = get(PMIX_RANK_WILDCARD, PMIX_JOB_SIZE);
    put("direct", self.rank);
    CHECK(PMIx_Fence(NULL, 0, NULL, 0) == PMIX_SUCCESS);
    CHECK(get((self.rank + 1) % size, "direct") == (self.rank + 1) % size);
    if (self.rank == 0)
        check_refusals();

    for (uint32_t round = 0; !is_last; round++) {
        pmix_info_t collect = info(PMIX_COLLECT_DATA, &yes, PMIX_BOOL);
        snprintf(key, sizeof key, "round-%u", round);
        put(key, round + self.rank);
        CHECK(PMIx_Fence(NULL, 0, &collect, 1) == PMIX_SUCCESS);
        for (uint32_t rank = 0; rank < size; rank++)
            CHECK(get(rank, key) == round + rank);
        pass_published_key_on(key, round);
        check_process_table();

        if (self.rank == 0) {
            uint32_t stop = is_last = access("stop", F_OK) == 0;
            pmix_info_t details[] = {info("round", &round, PMIX_UINT32), info("stop", &stop, PMIX_UINT32)};
            CHECK(PMIx_Notify_event(ROUND_OVER, &self, PMIX_RANGE_NAMESPACE, details, 2, NULL, NULL) == PMIX_SUCCESS);
            printf("%u\n", round);
            fflush(stdout);
            usleep(5000);
        } else {
            sem_wait(&event_came);
        }
    }
    CHECK(PMIx_Fence(NULL, 0, NULL, 0) == PMIX_SUCCESS);
    return PMIx_Finalize(NULL, 0);
}
