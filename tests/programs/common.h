/* What the test programs share. */
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

/* Keeps a function whole, under its own name. */
#define KEEP __attribute__((noipa))

/* Makes the compiler believe that a block is used, and keeps the call that made it from being a tail call. */
static inline void *hold(void *block) {
    __asm__ volatile("" : "+r"(block) : : "memory");
    return block;
}

static inline unsigned next_random(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return *state >> 33;
}

/* Whether the first argument is `name`. */
#define IS(name) (argc > 1 && strcmp(argv[1], name) == 0)

/* Tells the test that the program has got this far. */
static inline void announce(const char *line) {
    dprintf(1, "%s %d\n", line, getpid());
}
