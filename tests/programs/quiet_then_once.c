/* Stays quiet for seconds, changes two sites once without passing the heap's peak, and waits to be killed. */
#include "common.h"

KEEP void *early(void) { return hold(malloc(100000)); }
KEEP void *late(void) { return hold(strdup("a frame that nothing had shown before")); }

int main(void) {
    void *block = early();
    announce("started");
    sleep(5);
    free(block);
    late();
    pause();
}
