/* Which builds of this library the processor can run. Only the portable build is asked. */
#include "threads.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

EXPORT int pinrun_can_run(const char *variant) {
#if defined(__x86_64__)
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    if (!strcmp(variant, "avx2")) return avx2;
    if (!strcmp(variant, "avx512")) return avx512;
    if (!strcmp(variant, "avx512vnni")) return avx512 && __builtin_cpu_supports("avx512vnni");
#elif defined(__aarch64__) && defined(__linux__)
    if (!strcmp(variant, "dotprod")) return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#elif defined(__aarch64__) && defined(__APPLE__)
    if (!strcmp(variant, "dotprod")) return true;
#endif
    return !strcmp(variant, "portable");
}
