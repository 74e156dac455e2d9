/* Memory that is not a leaking heap block: threads, mappings and holes. */
#include "common.h"

static void *returns(void *unused) { return unused; }
static void *stays(void *unused) { return pause(), unused; }
static void *detaches(void *unused) { return pthread_detach(pthread_self()), unused; }

static inline __attribute__((always_inline)) pthread_t start(void *(*work)(void *), int detached) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, detached ? PTHREAD_CREATE_DETACHED : PTHREAD_CREATE_JOINABLE);
    assert(pthread_create(&thread, &attributes, work, NULL) == 0);
    pthread_attr_destroy(&attributes);
    return thread;
}

KEEP void left_running(void) { start(stays, 1); }
KEEP void never_joined(void) { start(returns, 0); }
KEEP void joined(void) { pthread_join(start(returns, 0), NULL); }
KEEP void detached(void) { start(returns, 1), start(detaches, 0); }
KEEP void start_service(void) { left_running(), never_joined(), joined(), detached(), usleep(5000); }

static inline __attribute__((always_inline)) char *map(size_t size) {
    return hold(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

KEEP void middle_unmapped(void) { munmap(map(5 * 4096) + 4096, 2 * 4096); }
KEEP void remapped(void) { hold(mremap(map(4096), 4096, 1 << 20, MREMAP_MAYMOVE)); }
KEEP void failed_mapping(void) { assert(map((size_t)1 << 60) == MAP_FAILED); }
KEEP void large_block(void) { hold(malloc(64 << 20)); }
KEEP void *only_frees(void *block) { return free(block), hold(NULL); }
KEEP void map_step(void) { map(8192), munmap(map(4096), 4096); }

/* A fixed number of small blocks, each in turn moved to just above a large block that is then freed. The next large
 * block is a little larger than that hole. */
static void *pins[400];

KEEP void fragment_step(int i) {
    size_t size = 200000 + 8192 * (size_t)(i / 40) + 64 * i;
    void *large = hold(memset(memalign(4096, size), 1, size));
    free(pins[i]);
    pins[i] = hold(realloc(hold(malloc(size)), 16));
    free(large);
}

int main(int argc, char **argv) {
    if (IS("threads")) {
        for (int i = 0; i < 40; i++) start_service();
        usleep(100000);
    } else if (IS("mappings")) {
        middle_unmapped(), remapped(), failed_mapping(), large_block();
        pthread_t thread;
        pthread_create(&thread, NULL, only_frees, malloc(9)), pthread_join(thread, NULL);
        for (int i = 0; i < 40; i++) map_step();
    } else {
        mallopt(M_MMAP_THRESHOLD, 32 << 20);
        for (int i = 0; i < 400; i++) pins[i] = malloc(16);
        for (int i = 0; i < 400; i++) fragment_step(i), usleep(3000);
    }
    return 0;
}
