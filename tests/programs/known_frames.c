// The native side of known_frames.py.
#include <stdlib.h>

void *volatile last_block;
volatile int calls;

void keep_block(int size) { last_block = malloc(size); }

void call_back(void (*python)(void)) {
    python();
    calls++;
}
