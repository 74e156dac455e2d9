/* Ways in which a program grows by far more, or far less, than the bytes that it leaks. */
#include "gains.h"

/* Each work array is a little larger than the hole that the one before last left, and a small result pins each hole. */
KEEP void holes(int i) {
    static void *previous;
    size_t size = 300000 + 96 * (size_t)i;
    void *work = hold(memset(memalign(64, size), 1, size));
    for (int k = 0; k < 4; k++) hold(malloc(40 + 16 * k));
    free(previous);
    previous = work;
    usleep(3000);
}

KEEP void empty_blocks(int i) {
    for (int k = 0; k < 600; k++) hold(calloc(i < 0, 8));
    usleep(3000);
}

static void *fill_stack(void *unused) {
    char scratch[12288];
    return hold(memset(scratch, 1, sizeof scratch)), unused;
}

KEEP void unjoined(int i) {
    pthread_t thread;
    assert(pthread_create(&thread, NULL, fill_stack, NULL) == 0 && i >= 0);
    usleep(3000);
}

KEEP void mostly_untouched(int i) { hold(memset(hold(malloc(1 << 20)), i, 100000)), usleep(3000); }

/* No call stands for the growth: a mapping that was made once is filled. */
KEEP void fills_mapping(int i) {
    static char *room;
    void *aligned_like_an_arena = (void *)(1L << 40);
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    if (!room) room = mmap(aligned_like_an_arena, 1 << 30, PROT_READ | PROT_WRITE, flags, -1, 0);
    hold(memset(room + 65536L * i, 1, 65536));
    free(hold(malloc(100)));
    usleep(3000);
}

static void nothing(void) {}

int main(int argc, char **argv) {
    if (IS("holes")) loop(holes, 500, nothing);
    if (IS("empty")) loop(empty_blocks, 500, nothing);
    if (IS("unjoined")) loop(unjoined, 500, nothing);
    if (IS("untouched")) loop(mostly_untouched, 500, nothing);
    if (IS("unseen")) loop(fills_mapping, 500, nothing);
    return 0;
}
