/* Programs whose loop leakrank has to find, one for each argument. Each leaks 100 bytes for each call of `forget`. */
#include "common.h"

#include <time.h>

KEEP void forget(void) { hold(malloc(100)); }
KEEP void assemble(void) { free(hold(malloc(4000))), hold(NULL); }
KEEP void solve(void) { free(hold(malloc(900))), usleep(3000), hold(NULL); }

KEEP void step(int leaks) {
    assemble();
    if (leaks) forget();
    solve();
    hold(NULL);
}

KEEP void steps(int count, int leaks) {
    for (int i = 0; i < count; i++) step(leaks);
}

KEEP void plan_round(void) { free(hold(malloc(64))), hold(NULL); }
KEEP void close_round(void) { free(hold(malloc(80))), hold(NULL); }

KEEP void rounds(int count, int steps_in_each) {
    for (int i = 0; i < count; i++) plan_round(), steps(steps_in_each, 1), close_round();
}

KEEP void line_search(void) { free(hold(malloc(300))), usleep(5000), hold(NULL); }
KEEP void remember_trial(void) { hold(malloc(500)); }

KEEP void minimise(void) {
    for (int i = 0; i < 120; i++) line_search(), remember_trial();
}

static void *table[400];

KEEP void fill_table(void) {
    for (int i = 0; i < 400; i++) table[i] = hold(malloc(10000)), usleep(4000);
}

KEEP void empty_table(void) {
    for (int i = 0; i < 400; i++) free(table[i]), usleep(4000);
}

KEEP void compute(long millis) {
    struct timespec start, now;
    clock_gettime(CLOCK_MONOTONIC, &start);
    do clock_gettime(CLOCK_MONOTONIC, &now);
    while ((now.tv_sec - start.tv_sec) * 1000000 + (now.tv_nsec - start.tv_nsec) / 1000 < millis * 1000);
}

/* Nothing in it is ever freed. */
KEEP void unpaced(int count) {
    for (int i = 0; i < count; i++) forget(), compute(5);
}

/* Unrolling makes several calls of the one here. */
KEEP void unrolled(int count) {
#pragma GCC unroll 2
    for (int i = 0; i < count; i++) hold(malloc(64)), step(0);
}

KEEP void write_results(void) { hold(malloc(50000)); }

int main(int argc, char **argv) {
    if (IS("plain")) steps(150, 1), write_results();
    if (IS("nested")) rounds(25, 8);
    if (IS("few-rounds")) rounds(3, 60);
    if (IS("phases")) minimise(), steps(200, 0);
    if (IS("slow-ends")) fill_table(), steps(150, 1), empty_table();
    if (IS("idle")) unpaced(100), sleep(2), unpaced(100), sleep(2);
    if (IS("fills-and-computes")) fill_table(), compute(4000), free(table[0]);
    if (IS("burst")) steps(200, 0), memset(hold(malloc(64 << 20)), 1, 64 << 20), raise(SIGKILL);
    if (IS("copied")) unrolled(150);
    if (IS("endless")) announce("running"), steps(20000, 1);
    return 0;
}
