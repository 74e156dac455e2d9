/* Processes that a pointer scan could misread, or be slow on. The first argument names one. */
#include "common.h"

#ifdef WITH_MPI
#include <mpi.h>
#endif

enum { LOST = 50 };
static pthread_barrier_t ready;
static void *volatile history;

KEEP static void lose(void *volatile *place) {
    for (int index = 0; index < LOST; index++) place[index] = malloc(1000);
}

KEEP static void lose_in_a_deep_frame(void) {
    void *volatile frame[20000];
    lose(frame);
}

static void *lose_and_sleep(void *unused) {
    lose_in_a_deep_frame();
    pthread_barrier_wait(&ready);
    for (;;) pause();
    return unused;
}

static void *sleep_for_good(void *unused) {
    for (;;) pause();
    return unused;
}

/* It has filled a good part of its stack when it ends. */
static void *fill_stack(void *unused) {
    char junk[256 << 10];
    hold(memset(junk, 1, sizeof junk));
    return unused;
}

KEEP static void step(void) {
    void **node = calloc(1, 4000);
    *node = history;
    history = node;
}

static void grow(int steps) {
    for (int number = 0; number < steps; number++) step(), usleep(5000);
}

int main(int argc, char **argv) {
    pthread_t thread;
    if (IS("below_stack_pointer")) {
        pthread_barrier_init(&ready, NULL, 2);
        pthread_create(&thread, NULL, lose_and_sleep, NULL);
        pthread_barrier_wait(&ready);
        usleep(100000);
    } else if (IS("in_freed_block")) {
        void *volatile *table = malloc(4000);
        lose(table + 10);
        free((void *)table);
    } else if (IS("unjoined_threads")) {
        for (int number = 0; number < 200; number++) step(), pthread_create(&thread, NULL, fill_stack, NULL), usleep(5000);
    } else if (IS("sparse")) {
        char *space = mmap(NULL, 16ul << 40, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        *(void **)(space + (9ul << 40)) = malloc(1000);
        grow(200);
    } else if (IS("many_threads")) {
        for (int number = 0; number < 1000; number++) pthread_create(&thread, NULL, sleep_for_good, NULL);
        grow(600);
#ifdef WITH_MPI
    } else if (IS("growing")) {
        MPI_Init(&argc, &argv);
        grow(1200);
        MPI_Finalize();
#endif
    } else {
        return 2;
    }
}
