/* Makes many small blocks, which cost a tracer memory, and then fills a large one as fast as it can.
 *
 *   fills BLOCKS STACKS MIB [first | THREADS [mapped]]
 *
 * With "first", the large one comes before the others. With THREADS, so many fill it at once, in huge pages.
 * With "mapped", it is a mapping.
 */
#include "common.h"

static void *volatile list;

/* Each path of bits is a stack of its own. */
KEEP static void keep_block(unsigned path, int depth) {
    static volatile int unwound;
    if (depth == 0) {
        void **block = memset(malloc(100), 1, 100);
        *block = list;
        list = block;
    } else if (path % 2 != 0) keep_block(path / 2, depth - 1), unwound++;
    else keep_block(path / 2, depth - 1), unwound--;
}

static pthread_barrier_t ready;
static size_t share;

static void *fill_share(void *start) {
    pthread_barrier_wait(&ready);
    for (size_t at = 0; at < share; at += 4096) ((volatile char *)start)[at] = 1;
    return NULL;
}

static void fill_at_once(size_t bytes, int count, int is_mapped) {
    char *all = is_mapped ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) : aligned_alloc(2 << 20, bytes);
    pthread_t threads[count];
    madvise(all, bytes, MADV_HUGEPAGE);
    pthread_barrier_init(&ready, NULL, count);
    share = bytes / count;
    for (int index = 0; index < count; index++) pthread_create(&threads[index], NULL, fill_share, all + index * share);
    for (int index = 0; index < count; index++) pthread_join(threads[index], NULL);
}

int main(int argc, char **argv) {
    assert(argc >= 4);
    unsigned blocks = atoi(argv[1]), stacks = atoi(argv[2]);
    size_t bytes = (size_t)atoi(argv[3]) << 20;
    int threads = argc > 4 ? atoi(argv[4]) : 0;
    if (argc > 4 && threads == 0) hold(memset(malloc(bytes), 1, bytes)), bytes = 0, usleep(300000);
    for (unsigned block = 0; block < blocks; block++) keep_block(block % stacks, 32 - __builtin_clz(stacks));
    usleep(500000);
    if (threads != 0) fill_at_once(bytes, threads, argc > 5);
    else hold(memset(malloc(bytes), 1, bytes));
    usleep(500000);
    puts("ok");
}
