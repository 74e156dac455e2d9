/* Blocks that are lost in ways that no curve shows.   losses MODE STEPS [MILLISECONDS] */
#include "common.h"

#include <spawn.h>

enum { SLOTS = 20000 };
static void *volatile slots[SLOTS], *volatile cache;
static uint64_t state = 1;

KEEP static void *take(size_t size) { return hold(calloc(1, size)); }

/* The number of blocks in use swings by thousands, and one in each step is overwritten without being freed. */
KEEP static void churn(int loses) {
    int wanted = 1000 + next_random(&state) % (SLOTS - 1000);
    for (int slot = 0; slot < SLOTS; slot++) {
        if (slot >= wanted)
            free(slots[slot]), slots[slot] = NULL;
        else if (!slots[slot] || (loses && slot == 0))
            slots[slot] = take(32);
    }
}

KEEP static void drop(void) { hold(take(8)); }
KEEP static void parse_input(void) {
    for (int line = 0; line < 30; line++)
        *(void **)take(24) = take(100);
}

KEEP static void step(const char *mode, int number) {
    free(take(1000));
    if (strcmp(mode, "churn") == 0 || strcmp(mode, "beneath") == 0)
        churn(mode[0] == 'b');
    if (strcmp(mode, "tiny") == 0 || (strcmp(mode, "warmup") == 0 && number < 20))
        drop();
}

KEEP static void scrub(void) {
    char junk[1 << 14];
    memset(junk, 0, sizeof junk);
    hold(junk);
}

int main(int argc, char **argv) {
    cache = take(4096);
    if (IS("once"))
        parse_input();
    scrub();
    /* The child that tries this shares the memory, and ends in _exit. */
    assert(posix_spawn(&(pid_t){0}, "/no/such/program", NULL, NULL, argv, NULL) == ENOENT);
    for (int number = 0; number < atoi(argv[2]); number++) {
        step(argv[1], number);
        usleep(argc > 3 ? 1000 * atoi(argv[3]) : 0);
    }
    return 0;
}
