/* The library links to no OpenMP of its own: a second pool would spin against torch's, and cost
 * several times the work. It is handed the entry point of the one that torch has loaded. */
#include "threads.h"

#include <stdatomic.h>
#include <stdlib.h>

enum { CACHE_LINE = 64 };

typedef void Pool(void (*work)(void *), void *team, unsigned threads, unsigned flags);

static Pool *pool;

/* `entry` is `GOMP_parallel`, which GNU's, LLVM's and Intel's OpenMP all have. */
EXPORT void pinrun_use_pool(Pool *entry) { pool = entry; }

typedef struct {
    Task *task;
    const void *job;
    Index count, scratch_bytes;
    _Atomic Index next;
} Team;

void *allocate(Index bytes) { return aligned_alloc(CACHE_LINE, round_up(bytes + 1, CACHE_LINE)); }

static void work(void *shared) {
    Team *team = shared;
    void *scratch = allocate(team->scratch_bytes);
    if (!scratch) return;
    unsigned mode = flush_denormals();
    for (Index number; (number = team->next++) < team->count;) {
        team->task(team->job, number, scratch);
    }
    restore_denormals(mode);
    free(scratch);
}

Status run_tasks(Task *task, const void *job, Index count, Index scratch_bytes, Index threads) {
    Team team = {task, job, count, scratch_bytes, 0};
    /* Always the whole team: OpenMP ends and starts threads whenever its size changes. */
    if (pool && threads > 1 && count > 1) {
        pool(work, &team, threads, 0);
    } else {
        work(&team);
    }
    return team.next >= count ? DONE : OUT_OF_MEMORY;
}
