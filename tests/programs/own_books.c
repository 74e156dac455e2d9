/* Calls the whole family at random, keeps its own books, and prints them: function, live bytes, live blocks, calls.
 *
 *   ./own_books SEED THREADS OPERATIONS
 */
#include "common.h"

enum { SLOTS = 4096, FUNCTIONS = 9 };

struct slot { pthread_mutex_t lock; void *block; size_t size; int by; };
static struct slot slots[SLOTS];
static long calls[FUNCTIONS], each;

KEEP void *by_0(size_t size) { return hold(malloc(size)); }
KEEP void *by_1(size_t size) { return hold(calloc(size / 16, 16)); }
KEEP void *by_2(size_t size) { return hold(memalign(64, size)); }
KEEP void *by_3(size_t size) { return hold(aligned_alloc(16, size)); }
KEEP void *by_4(size_t size) { void *block; return posix_memalign(&block, 128, size) ? NULL : block; }
KEEP void *by_5(size_t size) { return hold(valloc(size)); }
KEEP void *by_6(size_t size) { return hold(pvalloc(size)); }
KEEP void *by_7(void *old, size_t size) { return hold(realloc(old, size)); }
KEEP void *by_8(void *old, size_t size) { return hold(reallocarray(old, size / 16, 16)); }

static void *work(void *seed) {
    static void *(*const fresh[])(size_t) = {by_0, by_1, by_2, by_3, by_4, by_5, by_6};
    uint64_t state = (uintptr_t)seed;
    for (long i = 0; i < each; i++) {
        struct slot *slot = &slots[next_random(&state) % SLOTS];
        int by = next_random(&state) % (FUNCTIONS + 3);
        size_t size = 16 * (1 + next_random(&state) % 200);
#ifdef WITHOUT_PVALLOC /* valgrind does not support it */
        if (by == 6) by = 0;
#endif
        pthread_mutex_lock(&slot->lock);
        if (by < 7 || by >= FUNCTIONS) free(slot->block), slot->block = NULL;
        if (by < FUNCTIONS) {
            slot->block = by < 7 ? fresh[by](size) : (by == 7 ? by_7 : by_8)(slot->block, size);
            slot->size = size, slot->by = by;
            __atomic_fetch_add(&calls[by], 1, __ATOMIC_RELAXED);
        }
        pthread_mutex_unlock(&slot->lock);
    }
    return NULL;
}

int main(int argc, char **argv) {
    assert(argc == 4);
    long seed = atol(argv[1]), threads = atol(argv[2]), bytes[FUNCTIONS] = {0}, blocks[FUNCTIONS] = {0};
    pthread_t ids[64];
    each = atol(argv[3]) / threads;
    for (long i = 1; i < threads; i++) pthread_create(&ids[i], NULL, work, (void *)(seed * 64 + i));
    work((void *)(seed * 64));
    for (long i = 1; i < threads; i++) pthread_join(ids[i], NULL);
    for (int i = 0; i < SLOTS; i++)
        if (slots[i].block) bytes[slots[i].by] += slots[i].size, blocks[slots[i].by]++;
    for (int by = 0; by < FUNCTIONS; by++) printf("by_%d %ld %ld %ld\n", by, bytes[by], blocks[by], calls[by]);
    return 0;
}
