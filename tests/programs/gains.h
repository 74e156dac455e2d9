/* Runs a loop, and prints how much memory the host lost to this process over it. */
#include "common.h"

static long proportional_bytes(void) {
    char text[4096] = "";
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    assert(fread(text, 1, sizeof text - 1, file) > 0);
    fclose(file);
    return 1024 * atol(strstr(text, "\nPss:") + 5);
}

static void loop(void (*step)(int), int steps, void (*settle)(void)) {
    long before = proportional_bytes();
    for (int i = 0; i < steps; i++) step(i);
    settle();
    dprintf(1, "%ld\n", proportional_bytes() - before);
    settle();
}
