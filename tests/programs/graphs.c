/* Builds a random graph of blocks, and works out by itself which of them its roots reach.
 *
 *   graphs SEED THREADS [endless]
 *
 * What it should reach is allocated in make_held, and the rest in make_lost. It prints how many of each there are.
 * Its threads keep moving the pointers that they hold: the first two through blocks that they resize, and the others
 * between all kinds of root, with no call at all. With "endless" it waits to be killed, and so leaves only scans in mid-step.
 */
#include "common.h"

enum { NODES = 4000, LINKS = 3, SLOTS = 24, MOST_THREADS = 4 };
enum root { GLOBAL, THREAD_LOCAL, STACK, MAPPING, ROOTS };

/* The books hold no address, only its complement. */
static struct node {
    uintptr_t hidden;
    int size, links[LINKS], is_held;
} nodes[NODES];
/* For each thread and kind of root, the nodes that it points to. */
static int plan[MOST_THREADS][ROOTS][SLOTS];
static int threads, seed, held;
static pthread_barrier_t together;

static void *volatile global[MOST_THREADS][SLOTS];
static __thread void *volatile local[SLOTS];
static void *volatile growing;

static void mark(int node) {
    if (node < 0 || nodes[node].is_held++)
        return;
    for (int link = 0; link < LINKS; link++)
        mark(nodes[node].links[link]);
}

/* Most links stay within a cluster of 20 nodes, which makes cycles, and leaves many clusters out of reach. */
static void design(uint64_t state) {
    for (int node = 0; node < NODES; node++) {
        nodes[node].size = next_random(&state) % 200 == 0 ? 200000 : LINKS * 8 + next_random(&state) % 300;
        for (int link = 0; link < LINKS; link++) {
            int roll = next_random(&state) % 100, near = node / 20 * 20 + next_random(&state) % 20;
            nodes[node].links[link] = roll < 1 ? (int)(next_random(&state) % NODES) : roll < 60 ? near : -1;
        }
    }
    for (int thread = 0; thread < threads; thread++)
        for (int root = 0; root < ROOTS; root++)
            for (int slot = 0; slot < SLOTS / threads; slot++)
                mark(plan[thread][root][slot] = next_random(&state) % NODES);
}

KEEP static uintptr_t make_held(int size) { return ~(uintptr_t)hold(calloc(1, size)); }
KEEP static uintptr_t make_lost(int size) { return ~(uintptr_t)hold(calloc(1, size)); }

/* Half of all pointers lead inside their block. */
KEEP static void point(void *volatile *from, int node, uint64_t *state) {
    *from = (char *)~nodes[node].hidden + (next_random(state) % 2 ? 0 : next_random(state) % nodes[node].size);
}

KEEP static void build(int thread, void *volatile *roots[ROOTS]) {
    uint64_t state = seed + thread;
    for (int node = thread; node < NODES; node += threads)
        nodes[node].hidden = (nodes[node].is_held ? make_held : make_lost)(nodes[node].size);
    pthread_barrier_wait(&together);
    for (int node = thread; node < NODES; node += threads)
        for (int link = 0; link < LINKS; link++)
            if (nodes[node].links[link] >= 0)
                point((void **)~nodes[node].hidden + link * (nodes[node].size / 8 / LINKS), nodes[node].links[link], &state);
    for (int root = 0; root < ROOTS; root++)
        for (int slot = 0; slot < SLOTS / threads; slot++)
            point(&roots[root][slot], plan[thread][root][slot], &state);
}

/* Overwrites what the calls before it have left on the stack. */
KEEP static void scrub(void) {
    char junk[1 << 15];
    memset(junk, 0, sizeof junk);
    hold(junk);
}

/* Takes a root's pointer into a register, and then into a block that is resized, and gives it back. */
KEEP static void juggle(void *volatile *root, uint64_t *state) {
    void *pointer = *root;
    *root = NULL;
    for (int spin = 0; spin < 2000; spin++)
        pointer = hold(pointer);
    void **box = calloc(1, 16);
    *box = pointer;
    box = realloc(hold(box), 16 + next_random(state) % 5000);
    *root = *box;
    *(void *volatile *)box = NULL;
    free(box);
}

KEEP static void step(void) {
    void **block = calloc(1, 16);
    *block = growing;
    growing = block;
}

/* Passes all of a thread's pointers on, each to the next kind of root and through a block of the heap. */
KEEP static void rotate(void *volatile *roots[ROOTS], void *volatile *block) {
    for (int slot = 0; slot < SLOTS; slot++) {
        for (int root = 0; root < ROOTS; root++) {
            void *moved = roots[root][slot];
            roots[root][slot] = block[slot];
            block[slot] = moved;
        }
    }
}

static int is_endless;

KEEP static void *work(void *argument) {
    int thread = (intptr_t)argument;
    void *volatile frame[SLOTS] = {0};
    void *mapping = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    void *volatile *roots[ROOTS] = {global[thread], local, frame, mapping};
    void *block = calloc(SLOTS, sizeof(void *));
    build(thread, roots);
    scrub();
    pthread_barrier_wait(&together);
    if (thread == 0)
        dprintf(1, "%d %d\n", held, NODES - held);
    uint64_t state = thread;
    for (int round = 0; thread != 0 || round < 20 || is_endless; round++) {
        if (thread >= 2)
            rotate(roots, block);
        else if (threads > 1)
            juggle(&roots[round % ROOTS][0], &state);
        if (thread == 0)
            step(), usleep(100);
    }
    exit(0);
}

int main(int argc, char **argv) {
    seed = atoi(argv[1]), threads = atoi(argv[2]), is_endless = argc > 3;
    design(seed);
    for (int node = 0; node < NODES; node++)
        held += nodes[node].is_held != 0;
    pthread_barrier_init(&together, NULL, threads);
    for (intptr_t thread = 1; thread < threads; thread++)
        pthread_create(&(pthread_t){0}, NULL, work, (void *)thread);
    work(0);
}
