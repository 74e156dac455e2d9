/* Threads in long and blocking calls of every sort, while ignored signals rain on the process and the main thread gives a tracer
 * work: new stacks, libraries, children and programs. For each call it prints every outcome that it has had. */
#include "common.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/futex.h>
#include <linux/io_uring.h>
#include <poll.h>
#include <pty.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>

enum { WAIT_MILLIS = 900, ROUNDS = 3, BULK = 4 << 20, LINE = 60, MOST_OUTCOMES = 8 };
/* A wait may end this much late on a busy machine, and may sleep so often, if it meets a lock in the kernel. */
enum { LATE_MILLIS = 800, MOST_SLEEPS = 3 };
#define SPAN (&(struct timespec){0, WAIT_MILLIS * 1000000L})
#define INTERVAL (&(struct timeval){0, WAIT_MILLIS * 1000L})

static char bulk[BULK];
static int epoll, semaphores, silent[2], full[2], listener, busy_listener, ring, source, copy, zeroes;
static int drained_pipe[2], drained_socket[2], fed_socket[2], terminal[2];
static struct sockaddr_in busy_address;
static aio_context_t requests;

/* ---- Waits that end by their time-outs ---- */

static long in_epoll(void) { return epoll_wait(epoll, &(struct epoll_event){0}, 1, WAIT_MILLIS); }
static long in_poll(void) { return poll(NULL, 0, WAIT_MILLIS); }
static long in_select(void) { return select(0, NULL, NULL, NULL, INTERVAL); }
static long in_nanosleep(void) { return nanosleep(SPAN, NULL); }
static long in_futex(void) { return syscall(SYS_futex, &(int){0}, FUTEX_WAIT_PRIVATE, 0, SPAN); }
static long in_sigtimedwait(void) { return sigtimedwait(&(sigset_t){0}, NULL, SPAN); }
static long in_semtimedop(void) { return semtimedop(semaphores, &(struct sembuf){0, -1, 0}, 1, SPAN); }
static long in_recv(void) { return recv(silent[0], &(char){0}, 1, 0); }
static long in_send(void) { return send(full[0], bulk, BULK, 0); }
static long in_accept(void) { return accept(listener, NULL, NULL); }
static long in_io_getevents(void) { return syscall(SYS_io_getevents, requests, 1, 1, &(struct io_event){0}, SPAN); }

static long in_io_uring(void) {
    struct io_uring_getevents_arg limit = {.ts = (uintptr_t)SPAN};
    return syscall(SYS_io_uring_enter, ring, 0, 1, IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG, &limit, sizeof limit);
}

static int with_time_outs(int socket) {
    setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, INTERVAL, sizeof *INTERVAL);
    setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, INTERVAL, sizeof *INTERVAL);
    return socket;
}

static long in_connect(void) {
    int client = with_time_outs(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    int result = connect(client, (void *)&busy_address, sizeof busy_address), error = errno;
    close(client);
    return errno = error, result;
}

/* ---- Copies that return a short count if they are woken ---- */

static long in_write_to_pipe(void) { return write(drained_pipe[1], bulk, BULK); }
static long in_sendfile(void) { return sendfile(drained_socket[0], source, &(off_t){0}, BULK); }
static long in_copy_file_range(void) { return copy_file_range(source, &(off_t){0}, copy, &(off_t){0}, BULK, 0); }
static long in_read_of_device(void) { return read(zeroes, bulk, BULK); }
static long in_getrandom(void) { return getrandom(bulk, BULK, 0); }
static long in_recv_of_all(void) { return recv(fed_socket[0], bulk, LINE, MSG_WAITALL); }
static long in_read_of_terminal(void) { return read(terminal[1], bulk, LINE); }

#define WAIT(what) {.name = #what, .make = in_##what, .is_timed = 1}
#define COPY(what) {.name = #what, .make = in_##what}

static struct call {
    const char *name;
    long (*make)(void);
    int is_timed;
    atomic_int thread, rounds;
    char outcomes[MOST_OUTCOMES][64];
} calls[] = {
    WAIT(epoll),        WAIT(poll),           WAIT(select),          WAIT(nanosleep),      WAIT(futex),
    WAIT(sigtimedwait), WAIT(semtimedop),     WAIT(recv),            WAIT(send),           WAIT(accept),
    WAIT(connect),      WAIT(io_getevents),   WAIT(io_uring),        COPY(write_to_pipe),  COPY(sendfile),
    COPY(getrandom),    COPY(read_of_device), COPY(copy_file_range), COPY(recv_of_all),    COPY(read_of_terminal),
};
enum { CALLS = sizeof calls / sizeof *calls };

static pthread_barrier_t ready;
static atomic_int is_over;

static long millis(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

static long sleeps(void) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

static void *repeat(void *argument) {
    struct call *call = argument;
    call->thread = gettid();
    pthread_barrier_wait(&ready);
    for (; !is_over; usleep(20000), call->rounds++) {
        long started = millis(), slept = sleeps(), result = call->make();
        int error = result < 0 ? errno : 0, is_late = millis() - started > WAIT_MILLIS + LATE_MILLIS;
        int was_woken = sleeps() - slept > MOST_SLEEPS, index = 0;
        char outcome[64];
        snprintf(outcome, sizeof outcome, "%ld %s%s%s", result, error ? strerrorname_np(error) : "ok",
                 call->is_timed && is_late ? " late" : "", call->is_timed && was_woken ? " woken" : "");
        while (index < MOST_OUTCOMES - 1 && *call->outcomes[index] && strcmp(call->outcomes[index], outcome) != 0) index++;
        strcpy(call->outcomes[index], outcome);
    }
    return NULL;
}

static int listen_on_loopback(struct sockaddr_in *address) {
    int server = with_time_outs(socket(AF_INET, SOCK_STREAM, 0));
    *address = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    assert(bind(server, (void *)address, sizeof *address) == 0 && listen(server, 0) == 0);
    getsockname(server, (void *)address, &(socklen_t){sizeof *address});
    return server;
}

static void open_all(void) {
    epoll = epoll_create1(0), semaphores = semget(IPC_PRIVATE, 1, 0600), zeroes = open("/dev/zero", O_RDONLY);
    int *pairs[] = {silent, full, drained_socket, fed_socket};
    for (int index = 0; index < 4; index++) socketpair(AF_UNIX, SOCK_STREAM, 0, pairs[index]);
    with_time_outs(silent[0]), with_time_outs(full[0]);
    while (send(full[0], bulk, BULK, MSG_DONTWAIT) > 0) {}
    listener = listen_on_loopback(&(struct sockaddr_in){0}), busy_listener = listen_on_loopback(&busy_address);
    /* Its queue has room for this one alone. */
    assert(connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&busy_address, sizeof busy_address) == 0);
    syscall(SYS_io_setup, 1, &requests);
    ring = syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){0});
    source = memfd_create("source", 0), copy = memfd_create("copy", 0);
    assert(write(source, bulk, BULK) == BULK && pipe(drained_pipe) == 0);
    struct termios whole_lines = {.c_cflag = CREAD | CS8, .c_cc[VMIN] = LINE};
    assert(openpty(&terminal[0], &terminal[1], NULL, &whole_lines, NULL) == 0);
}

/* The other end of every copy, and the rain. It is a process apart, which dies with its parent. */
static void be_the_world(pid_t parent) {
    const int ignored[] = {SIGCHLD, SIGWINCH, SIGURG, SIGUSR2};
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    fcntl(drained_pipe[0], F_SETFL, O_NONBLOCK), fcntl(terminal[0], F_SETFL, O_NONBLOCK);
    for (unsigned turn = 0;; turn++, usleep(500)) {
        kill(parent, ignored[turn % 4]);
        tgkill(parent, calls[turn / 4 % CALLS].thread, ignored[turn % 4]);
        long moved = read(drained_pipe[0], bulk, BULK) + recv(drained_socket[1], bulk, BULK, MSG_DONTWAIT);
        moved += turn % 4 == 0 ? send(fed_socket[1], "x", 1, MSG_DONTWAIT) + write(terminal[0], "x", 1) : 0;
        hold(&moved);
    }
}

static void *volatile list;

/* Each path of bits is a stack of its own. */
KEEP static void keep_block(unsigned path, int depth) {
    static volatile int unwound;
    if (depth == 0) *(void **)hold(calloc(1, 64)) = list, list = hold(malloc(100));
    else if (path % 2 != 0) keep_block(path / 2, depth - 1), unwound++;
    else keep_block(path / 2, depth - 1), unwound--;
}

KEEP static void step(unsigned number, char *self) {
    for (unsigned path = 0; path < 20; path++) keep_block(20 * number + path, 12);
    if (number % 10 == 0) dlclose(dlopen("libm.so.6", RTLD_NOW));
    /* `posix_spawn` blocks all signals, and then even ignored ones wake the other threads. */
    pid_t child = number % 10 == 5 ? fork() : -1;
    if (child == 0) _exit(execl(self, self, "child", NULL));
    if (child > 0) waitpid(child, NULL, 0);
}

int main(int argc, char **argv) {
    if (IS("child")) return hold(malloc(1)) == NULL;
    alarm(120);
    signal(SIGUSR2, SIG_IGN);
    open_all();
    pthread_t threads[CALLS];
    pthread_barrier_init(&ready, NULL, CALLS + 1);
    for (int index = 0; index < CALLS; index++) pthread_create(&threads[index], NULL, repeat, &calls[index]);
    pthread_barrier_wait(&ready);
    pid_t self = getpid(), world = fork();
    if (world == 0) be_the_world(self);
    for (unsigned number = 0, done = 0; done < CALLS; number++, usleep(2000)) {
        step(number, argv[0]);
        done += calls[done].rounds >= ROUNDS;
    }
    is_over = 1;
    for (int index = 0; index < CALLS; index++) pthread_join(threads[index], NULL);
    kill(world, SIGKILL), waitpid(world, NULL, 0);
    semctl(semaphores, 0, IPC_RMID);
    for (struct call *call = calls; call < calls + CALLS; call++)
        for (int index = 0; index < MOST_OUTCOMES && *call->outcomes[index]; index++)
            printf("%s: %s\n", call->name, call->outcomes[index]);
}
