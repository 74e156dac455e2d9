/* Makes many small blocks, which cost a tracer memory, and then fills a large one as fast as it can.
 *
 *   fills BLOCKS STACKS MIB [first]
 *
 * With "first", the large one comes before the others.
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

int main(int argc, char **argv) {
    assert(argc >= 4);
    unsigned blocks = atoi(argv[1]), stacks = atoi(argv[2]);
    size_t bytes = (size_t)atoi(argv[3]) << 20;
    if (argc > 4) hold(memset(malloc(bytes), 1, bytes)), bytes = 0, usleep(300000);
    for (unsigned block = 0; block < blocks; block++) keep_block(block % stacks, 32 - __builtin_clz(stacks));
    usleep(500000);
    hold(memset(malloc(bytes), 1, bytes));
    usleep(500000);
    puts("ok");
}
