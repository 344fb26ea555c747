/* How a kernel is called, and how it shares its work among torch's threads.
 *
 * A kernel takes one struct whose fields are all 8 bytes wide: pointers, `Index` and `double`.
 * Its Python form passes them in the same order, after checking every size. */
#pragma once

#include <stddef.h>

#include "vector.h"

#if defined(_WIN32)
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif

typedef enum { DONE, OUT_OF_MEMORY } Status;

/* `scratch` belongs to the thread, is aligned for vectors, and holds anything. */
typedef void Task(const void *job, Index number, void *scratch);

/* Run tasks 0 to `count` - 1. No result may depend on which thread takes which. */
Status run_tasks(Task *task, const void *job, Index count, Index scratch_bytes, Index threads);

/* Memory that is aligned for vectors, to be given to `release`; or NULL. */
void *allocate(Index bytes);
void release(void *memory);

/* Carve `count` floats off the front of a scratch area, and keep the rest aligned. */
INLINE float *take_scratch(float **scratch, Index count) {
    float *taken = *scratch;
    *scratch += round_up(count, LANES);
    return taken;
}
