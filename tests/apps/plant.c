/* Plants four leaks in an application. It is preloaded, and stands before one function that the application's loop calls.
 *
 *   cc -shared -fPIC -DHOOK='"symbol"' plant.c
 *
 * It always leaves in the file `calls` the most calls that any process made. If PLANT_CALLS gives that number from an
 * earlier run, and PLANT_STEPS the run's steps, it leaks.
 */
#include "../programs/common.h"

#include <dlfcn.h>
#include <fcntl.h>

KEEP void planted_steady(void) { hold(malloc(48)); }

KEEP void planted_one_in_20(long step) {
    if (step % 20 == 7) hold(malloc(3000));
}

/* As a vector does, it has both buffers while it copies. */
KEEP void planted_doubling(long step) {
    static char *buffer;
    static long capacity;
    if (step < capacity) return;
    long larger = capacity ? 2 * capacity : 1;
    char *copy = hold(malloc(larger * 1024));
    if (buffer) memcpy(copy, buffer, capacity * 1024);
    free(buffer);
    buffer = copy;
    capacity = larger;
}

KEEP void planted_late(long step, long steps) {
    if (step >= steps * 6 / 10) hold(malloc(200));
}

static long *most_calls;
static long expected_calls, steps;

__attribute__((constructor)) static void start(void) {
    int file = open("calls", O_RDWR | O_CREAT, 0600);
    if (file < 0 || ftruncate(file, sizeof *most_calls) != 0) abort();
    most_calls = mmap(NULL, sizeof *most_calls, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (getenv("PLANT_CALLS")) {
        expected_calls = atol(getenv("PLANT_CALLS"));
        steps = atol(getenv("PLANT_STEPS"));
    }
}

static void count_call(void) {
    static long calls, step;
    if (++calls > *most_calls) *most_calls = calls;
    for (; expected_calls && step < calls * steps / expected_calls; step++) {
        planted_steady();
        planted_one_in_20(step);
        planted_doubling(step);
        planted_late(step, steps);
    }
}

/* A library that Python has loaded is not in the global scope, so it is looked for from the caller. */
static void *real_function(void *caller) {
    void *next = dlsym(RTLD_NEXT, HOOK);
    Dl_info library;
    if (next || !dladdr(caller, &library)) return next;
    return dlsym(dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD), HOOK);
}

/* These pass on the arguments of any function that takes up to ten integers or pointers and two numbers. */
typedef long Function(long, long, long, long, long, long, long, long, long, long, double, double);
Function hook __asm__(HOOK);

long hook(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, double x, double y) {
    static Function *real;
    if (!real) real = (Function *)real_function(__builtin_return_address(0));
    count_call();
    return real(a, b, c, d, e, f, g, h, i, j, x, y);
}
