/* The library links to no OpenMP of its own: a second pool would spin against torch's, and cost
 * several times the work. It is handed the entry point of the one that torch has loaded. */
#include "threads.h"

#include <stdlib.h>

enum { CACHE_LINE = 64 };

/* What a compiler turns `#pragma omp parallel` into, and aligned memory. */
#if defined(_WIN32)
typedef void Pool(int is_parallel, int argument_count, void (*work)(void *), ...); /* _vcomp_fork */
#define FORK(work, team, threads) pool(true, 1, work, team) /* on as many threads as torch has */
#define aligned_alloc(alignment, bytes) _aligned_malloc(bytes, alignment)
#define free _aligned_free
#else
typedef void Pool(void (*work)(void *), void *, unsigned threads, unsigned); /* GOMP_parallel */
#define FORK(work, team, threads) pool(work, team, threads, 0)
#endif

static Pool *pool;

EXPORT void pinrun_use_pool(Pool *entry) { pool = entry; }

typedef struct {
    Task *task;
    const void *job;
    Index count, scratch_bytes;
    _Atomic Index next;
} Team;

void *allocate(Index bytes) { return aligned_alloc(CACHE_LINE, round_up(bytes + 1, CACHE_LINE)); }

void release(void *memory) { free(memory); }

static void work(void *shared) {
    Team *team = shared;
    void *scratch = allocate(team->scratch_bytes);
    if (!scratch) return;
    unsigned mode = flush_denormals();
    for (Index number; (number = team->next++) < team->count;) {
        team->task(team->job, number, scratch);
    }
    restore_denormals(mode);
    release(scratch);
}

Status run_tasks(Task *task, const void *job, Index count, Index scratch_bytes, Index threads) {
    Team team = {task, job, count, scratch_bytes, 0};
    /* Always the whole team: OpenMP ends and starts threads whenever its size changes. */
    if (pool && threads > 1 && count > 1) {
        FORK(work, &team, threads);
    } else {
        work(&team);
    }
    return team.next >= count ? DONE : OUT_OF_MEMORY;
}
