/* The calls that other tracers get wrong. Each function leaves a known amount live, and checks that the allocator
 * still behaves as it should. */
#include "common.h"
#include <setjmp.h>
#include <ucontext.h>

static volatile size_t too_large = SIZE_MAX / 2, negative = (size_t)INT32_MIN;

KEEP void each_of_the_family(void) {
    void *block = NULL;
    hold(malloc(1)), hold(calloc(2, 5)), hold(reallocarray(NULL, 10, 10));
    assert((uintptr_t)hold(memalign(256, 1000)) % 256 == 0);
    assert((uintptr_t)hold(aligned_alloc(16, 10000)) % 16 == 0);
    assert(posix_memalign(&block, 64, 100000) == 0 && malloc_usable_size(block) >= 100000);
    assert((uintptr_t)hold(valloc(1000000)) % 4096 == 0);
    hold(pvalloc(10000000));
}

KEEP void failing_calls(void) {
    void *block = NULL;
    errno = 0;
    assert(!hold(malloc(negative)) && errno == ENOMEM);
    assert(!hold(calloc(too_large, 4)) && !hold(reallocarray(NULL, too_large, 4)));
    assert(posix_memalign(&block, 3, 100) == EINVAL);
}

KEEP void failed_realloc(void) { assert(!hold(realloc(hold(malloc(77)), too_large))); }

KEEP void realloc_of_null(void) {
    errno = EDOM;
    hold(realloc(hold(NULL), 123));
    assert(errno == EDOM);
}

KEEP void realloc_then_free(void) {
    free(hold(realloc(hold(malloc(8)), 16)));
    free(hold(realloc(hold(malloc(8)), 0)));
}

KEEP void *freeing_thread(void *block) { return free(block), NULL; }

KEEP void freed_by_another_thread(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, freeing_thread, hold(malloc(4242)));
    pthread_join(thread, NULL);
}

KEEP void *leaking_thread(void *unused) {
    for (int i = 0; i < 100000; i++) hold(malloc(4));
    return unused;
}

/* With one arena, an address that one thread's realloc gives up is soon another's. */
KEEP void *racing_thread(void *unused) {
    for (int i = 0; i < 10000; i++) {
        void *block = hold(malloc(2000)), *fence = hold(malloc(2000));
        free(hold(realloc(block, 5000)));
        if (i % 100) free(fence);
    }
    return unused;
}

KEEP void in_two_threads(void *(*work)(void *)) {
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, work, NULL);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
}

static jmp_buf landing;

KEEP void before_longjmp(void) { hold(malloc(31)), longjmp(landing, 1); }
KEEP void in_signal_handler(int number) { hold(malloc(number == SIGUSR1 ? 55 : 0)); }
KEEP void raises_signal(void) { raise(SIGUSR1), hold(NULL); }
KEEP void on_own_stack(void) { hold(malloc(66)); }
KEEP void never_touched(void) { hold(malloc(1 << 30)); }

KEEP void recurse(int depth) {
    if (depth) recurse(depth - 1);
    else hold(malloc(88));
    hold(NULL);
}

/* The call is the function's last instruction, so its return address is in the next function. */
KEEP __attribute__((noreturn)) void leaves(void) { hold(malloc(99)), exit(0); }
KEEP void ends_in_a_call(void) { leaves(); }

KEEP void realigned_frame(int count) {
    char aligned[64] __attribute__((aligned(64))), variable[count];
    hold(aligned), hold(variable), hold(malloc(44));
}

KEEP __attribute__((constructor)) void in_constructor(void) { hold(malloc(22)); }

static inline __attribute__((always_inline)) void inlined_helper(void) { hold(malloc(11)); }
KEEP void calls_inlined(void) { inlined_helper(); }

int main(void) {
    static char stack[1 << 16];
    static ucontext_t here, there;
    mallopt(M_ARENA_MAX, 1);
    each_of_the_family(), failing_calls(), failed_realloc(), realloc_of_null(), realloc_then_free();
    freed_by_another_thread(), in_two_threads(leaking_thread), in_two_threads(racing_thread);
    if (!setjmp(landing)) before_longjmp();
    signal(SIGUSR1, in_signal_handler), raises_signal();
    getcontext(&there);
    there.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack}, there.uc_link = &here;
    makecontext(&there, on_own_stack, 0), swapcontext(&here, &there);
    never_touched(), recurse(1000), realigned_frame(100), calls_inlined(), ends_in_a_call();
}
