/* One function for each shape of memory use, all called from one loop.
 *
 *   ./shapes ITERATIONS [MICROSECONDS EACH]
 *
 * The verdicts do not depend on these names; the tests only find the sites by them.
 */
#include "common.h"

static int iterations;
static uint64_t seed = 7;

KEEP void steady(void) { hold(malloc(40)); }

KEEP void one_in_fifty(int i) {
    if (i % 50 == 17) hold(malloc(1000));
}

KEEP void *beneath_churn(size_t size) { return hold(malloc(size)); }

KEEP void churn_and_leak(void) {
    static void *large;
    free(large);
    for (volatile int both = 0; both < 2; both++)
        large = beneath_churn(both ? 1000000 + next_random(&seed) % 3000000 : 8);
}

KEEP void slabs(int i) {
    if (i % 32 == 0) hold(malloc(65536));
}

KEEP void doubling(int i) {
    static void *buffer;
    static int capacity;
    if (i == capacity) buffer = hold(realloc(buffer, 64 * (capacity = capacity ? capacity * 2 : 1)));
}

/* Fills a list for 20 iterations and then frees all but `forgotten` of it. */
static inline __attribute__((always_inline)) void saw(void **list, int i, int forgotten) {
    list[i % 20] = hold(malloc(5000));
    for (int k = forgotten; i % 20 == 19 && k < 20; k++) free(list[k]);
}

KEEP void rising_sawtooth(int i) {
    static void *list[20];
    saw(list, i, 1);
}

KEEP void draining_backlog(int i) {
    static void *list[20];
    saw(list, i, 0);
}

KEEP void starts_late(int i) {
    if (i >= iterations * 6 / 10) hold(malloc(300));
}

static void **kept_until_shutdown;

KEEP void freed_at_shutdown(void) {
    void **node = malloc(200);
    *node = kept_until_shutdown;
    kept_until_shutdown = node;
}

KEEP void early_pool(int i) {
    for (int k = 0; i == 0 && k < 100; k++) hold(malloc(512));
}

KEEP void mid_run_pool(int i) {
    if (i == iterations / 2) hold(malloc(1 << 20));
}

KEEP void warm_up(int i) {
    if (i < iterations / 5) hold(malloc(700));
}

KEEP void bounded_cache(void) {
    static void *entries[4096];
    void **entry = &entries[next_random(&seed) % (iterations / 5 % 4096 + 1)];
    if (!*entry) *entry = hold(malloc(900));
}

KEEP void ring_of_results(int i) {
    static void *ring[16];
    free(ring[i % 16]);
    ring[i % 16] = hold(malloc(2000));
}

KEEP void largest_message(void) {
    static void *buffer;
    static size_t capacity;
    size_t size = 1 + next_random(&seed) % 100000;
    if (size > capacity) buffer = hold(realloc(buffer, capacity = size));
}

KEEP void noise(void) {
    static void *slots[8];
    void **slot = &slots[next_random(&seed) % 8];
    free(*slot);
    *slot = hold(malloc(1 + next_random(&seed) % 9000));
}

static void **table;

KEEP void first_tenant(int i) { table[i] = hold(malloc(333)); }

KEEP void second_tenant(int i) {
    free(table[i]);
    table[i] = hold(malloc(333));
}

KEEP void scratch(void) { free(hold(malloc(8 << 20))); }

KEEP void step(int i) {
    steady(), one_in_fifty(i), churn_and_leak(), slabs(i), doubling(i), rising_sawtooth(i), starts_late(i);
    freed_at_shutdown(), early_pool(i), mid_run_pool(i), warm_up(i), bounded_cache(), ring_of_results(i);
    largest_message(), noise(), draining_backlog(i), second_tenant(i), scratch();
    hold(NULL);
}

int main(int argc, char **argv) {
    iterations = atoi(argv[1]);
    table = calloc(iterations, sizeof *table);
    for (int i = 0; i < iterations; i++) first_tenant(i);
    for (int i = 0; i < iterations; i++) {
        step(i);
        if (argc > 2) usleep(atoi(argv[2]));
    }
    while (kept_until_shutdown) {
        void **next = *kept_until_shutdown;
        free(kept_until_shutdown);
        kept_until_shutdown = next;
    }
    return 0;
}
