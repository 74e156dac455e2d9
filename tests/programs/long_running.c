/* Leaks 100 bytes a step, says when it has made 100 steps, and then ends as the argument says. */
#include "common.h"

static volatile sig_atomic_t received[NSIG];

static void count(int number) { received[number]++; }

KEEP void before_the_loop(void **block) { *block = hold(malloc(12345)); }
KEEP void step(void) { hold(malloc(100)); }

int main(int argc, char **argv) {
    int counted[] = {SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT}, urgent = SIGURG;
    void *old;
    for (int i = 0; IS("signals") && i < 6; i++) signal(counted[i], count);
    signal(SIGHUP, count), signal(urgent, count);
    before_the_loop(&old);
    for (int i = 0; i < 100; i++) step();
    announce("running");
    if (IS("crash")) raise(SIGSEGV);
    if (IS("_exit")) _exit(7);
    if (IS("kill")) raise(SIGKILL);
    /* A minute at most, so that no test leaves it behind. */
    for (int i = 0; i < 30000 && !received[SIGHUP]; i++) {
        step(), usleep(2000);
        if (i == 500) free(old);
    }
    for (int i = 0; i < 6; i++) dprintf(1, "%d ", received[counted[i]]);
    dprintf(1, "%d\n", received[urgent]);
    return 0;
}
