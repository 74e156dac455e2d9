/* Grows for two seconds, and exits with 1 if it can tell that it has been scanned.
 *
 * Its threads wait in the calls that a stop interrupts. It has pages that it never touches, and it forbids itself sockets.
 */
#include "common.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>

enum { UNTOUCHED = 256 << 20, LONG_WAIT_MILLIS = 800 };
static void *volatile list;
static volatile int is_over, complaints;
static int sockets[2];

static void expect(int holds, const char *what) {
    if (!holds)
        complaints = fprintf(stderr, "%s: %m\n", what);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void *wait_in_epoll(void *millis) {
    int epoll = epoll_create1(0);
    while (!is_over) {
        double before = now();
        expect(epoll_wait(epoll, &(struct epoll_event){0}, 1, (intptr_t)millis) == 0, "epoll_wait");
        expect((intptr_t)millis != LONG_WAIT_MILLIS || now() - before < 2.5e-3 * LONG_WAIT_MILLIS, "a long wait");
    }
    return NULL;
}

static void *wait_for_signal(void *unused) {
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGUSR1);
    while (!is_over)
        expect(sigtimedwait(&wanted, NULL, &(struct timespec){0, 30000000}) < 0 && errno == EAGAIN, "sigtimedwait");
    return unused;
}

static void *wait_for_message(void *unused) {
    setsockopt(sockets[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 30000}, sizeof(struct timeval));
    while (!is_over)
        expect(recv(sockets[0], &(char){0}, 1, 0) < 0 && errno == EAGAIN, "recv");
    return unused;
}

static void forbid_sockets(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    expect(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, rules}) == 0, "seccomp");
}

/* Leaves out both ends, which may share a huge page with what the allocator has written. */
static void expect_untouched(char *memory) {
    enum { END = 4 << 20, PAGES = (UNTOUCHED - 2 * END) / 4096 };
    static unsigned char resident[PAGES];
    mincore((void *)((uintptr_t)(memory + END) & -4096), PAGES * 4096, resident);
    expect(!memchr(resident, 1, PAGES), "an untouched page is resident");
}

/* Its arguments are in the registers that a pause must keep. */
KEEP static void step(long a, long b, long c, long d, long e, long f, double x, double y) {
    expect(b == a + 1 && c == a + 2 && d == a + 3 && e == a + 4 && f == a + 5 && x == a && y == -x, "arguments");
    void **node = calloc(1, 64);
    *node = list;
    list = node;
}

int main(void) {
    char *block = hold(malloc(UNTOUCHED));
    char *shared = mmap(NULL, UNTOUCHED, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    socketpair(AF_UNIX, SOCK_STREAM, 0, sockets);
    pthread_t threads[4];
    pthread_create(&threads[0], NULL, wait_in_epoll, (void *)20);
    pthread_create(&threads[1], NULL, wait_in_epoll, (void *)LONG_WAIT_MILLIS);
    pthread_create(&threads[2], NULL, wait_for_signal, NULL);
    pthread_create(&threads[3], NULL, wait_for_message, NULL);
    forbid_sockets();
    int epoll = epoll_create1(0);
    for (long n = 0; n < 200; n++) {
        step(n, n + 1, n + 2, n + 3, n + 4, n + 5, n, -(double)n);
        expect(epoll_wait(epoll, &(struct epoll_event){0}, 1, 10) == 0, "epoll_wait in the main thread");
    }
    is_over = 1;
    for (int thread = 0; thread < 4; thread++)
        pthread_join(threads[thread], NULL);
    expect_untouched(block);
    expect_untouched(shared);
    return complaints != 0;
}
