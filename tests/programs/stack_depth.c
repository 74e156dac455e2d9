/* Prints how many bytes of its caller's stack each function of the allocator takes at the most, new sites included.
 * The blocks come from glibc's cache, for which it needs hardly any stack itself. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { PAINT = 0xa5, STACKS = 3000, LOOKED_AT = 32 << 10 };

static void *volatile block;
static volatile int unwound;
static size_t deepest;

/* Each path of bits is a stack of its own, so the ring fills. */
__attribute__((noipa)) static void measure(unsigned path, int depth) {
    if (depth != 0 && path % 2 != 0) {
        measure(path / 2, depth - 1);
        unwound++;
        return;
    }
    if (depth != 0) {
        measure(path / 2, depth - 1);
        unwound--;
        return;
    }
    volatile unsigned char *sp;
    __asm__ volatile("mov %%rsp, %0" : "=r"(sp));
    for (int at = 1; at <= LOOKED_AT; at++) sp[-at] = PAINT;
    block = malloc(40);
    block = realloc(block, 40);
    free(block);
    size_t used = LOOKED_AT;
    while (used > deepest && sp[-used] == PAINT) used--;
    deepest = used;
}

static void *work(void *unused) {
    block = malloc(40);
    free(block);
    for (unsigned path = 0; path < 2 * STACKS; path++) measure(path % STACKS, 12);
    return unused;
}

int main(void) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, work, NULL) != 0 || pthread_join(thread, NULL) != 0) return 1;
    printf("%zu\n", deepest);
}
