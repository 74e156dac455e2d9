/* Keeps BLOCKS blocks live, spread over STACKS distinct stacks, and prints its own resident kilobytes. */
#include "common.h"
#include <sys/resource.h>

KEEP void descend(unsigned path, int levels) {
    if (levels == 0) hold(malloc(8));
    else if (path & 1) descend(path >> 1, levels - 1), hold(NULL);
    else descend(path >> 1, levels - 1), hold(&path);
}

int main(int argc, char **argv) {
    assert(argc == 3);
    long blocks = atol(argv[1]), stacks = atol(argv[2]);
    int levels = 0;
    while (1L << levels < stacks) levels++;
    for (long i = 0; i < blocks; i++) descend(i * stacks / blocks, levels);
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("%ld\n", usage.ru_maxrss);
    return 0;
}
