/* Runs kernels for a test in another process: under sanitizers, or under an emulator.
 *
 * A call is the kernel's name and then its fields. A buffer comes as its size and its bytes, gets a
 * block of just that size, and goes back after the call. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { NAME = 32, NOT_A_BUFFER = -1 };

static void receive(void *to, size_t bytes) {
    if (fread(to, 1, bytes, stdin) != bytes) exit(0);
}

int main(int count, char **arguments) {
    void *library = dlopen(arguments[count - 1], RTLD_NOW);
    if (!library) return fputs(dlerror(), stderr), 1;
    for (;;) {
        char name[NAME];
        int64_t length;
        receive(name, NAME), receive(&length, 8);
        int64_t fields[length], sizes[length];
        for (int i = 0; i < length; i++) {
            receive(&sizes[i], 8);
            if (sizes[i] == NOT_A_BUFFER) {
                receive(&fields[i], 8);
            } else {
                fields[i] = (intptr_t)malloc(sizes[i]);
                receive((void *)fields[i], sizes[i]);
            }
        }
        int (*kernel)(void *) = (int (*)(void *))dlsym(library, name);
        if (kernel(fields)) return 1;
        putchar(0);
        for (int i = 0; i < length; i++) {
            if (sizes[i] == NOT_A_BUFFER) continue;
            fwrite((void *)fields[i], 1, sizes[i], stdout);
            free((void *)fields[i]);
        }
        fflush(stdout);
    }
}
