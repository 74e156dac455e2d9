/* A program whose leaks are switched on by the bytes that they lose: -DFIRST=64 -DSECOND=0. */
#include "common.h"
#include <leakrank.h>

#ifdef MOVED
#line 500
#endif

KEEP void load_mesh(void) { hold(malloc(4000)); }

KEEP void log_event(void) {
    if (FIRST) hold(malloc(FIRST));
}

KEEP void cache_result(void) {
    if (SECOND) hold(strndup("a result that is kept for ever", SECOND));
}

static inline void tiny_step(void) { log_event(), cache_result(); }

int main(int argc, char **argv) {
    load_mesh();
    for (int i = 0; i < (argc > 1 ? atoi(argv[1]) : 100); i++) {
        LEAKRANK_ITERATION();
        tiny_step();
    }
    return 0;
}
