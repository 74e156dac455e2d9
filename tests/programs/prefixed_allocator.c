/* An allocator linked into the program under jemalloc's prefix, as Rust and Redis link theirs. */
#include "common.h"

KEEP void *je_malloc(size_t size) {
    return hold(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

KEEP void je_free(void *block) { munmap(block, 1), hold(NULL); }
KEEP void step(void) { hold(je_malloc(50)), je_free(je_malloc(60)), hold(NULL); }

int main(void) {
    for (int i = 0; i < 100; i++) step();
    return 0;
}
