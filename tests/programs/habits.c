/* Habits of real programs that a tracer could trip over. Each argument names one. They run in order, each says what it saw,
 * and each leaks a few blocks in `leak`. The last line is how many those are, in all processes.
 * Built with -DPLUGIN, this file is the plugin that it loads from ./plugin.so. */
#include "common.h"

#ifdef PLUGIN
KEEP void leak(void) { hold(malloc(777)); }
#else
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <semaphore.h>
#include <spawn.h>
#include <stdatomic.h>
#include <sys/auxv.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <ucontext.h>

enum { PAGE = 4096, SPAWNED_BLOCKS = 50 };

static atomic_long *leaked;
static char *self;

KEEP void leak(void) {
    hold(malloc(777));
    ++*leaked;
}

static void leak_some(int count) {
    while (count-- > 0) leak();
}

static void *map(size_t bytes) { return mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

static int status_of(pid_t child) {
    int status = -1;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {}
    return status;
}

static int in_child(void (*work)(void)) {
    pid_t child = fork();
    if (child == 0) work(), _exit(0);
    return status_of(child);
}

static int in_thread(void *(*work)(void *), size_t stack_bytes) {
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_bytes);
    return pthread_create(&thread, &attributes, work, NULL) || pthread_join(thread, NULL);
}

static void leak_ten(void) { leak_some(10); }

/* ---- Stacks ---- */

static void *leak_under_a_buffer(void *unused) {
    volatile char buffer[8000];
    for (size_t at = 0; at < sizeof buffer; at += 64) buffer[at] = 1;
    leak();
    return hold(unused);
}

static int small_thread(void) { return in_thread(leak_under_a_buffer, PTHREAD_STACK_MIN); }

static void leak_on_signal(int number) { leak_some(number > 0); }

static int signal_stack(void) {
    size_t bytes = (getauxval(AT_MINSIGSTKSZ) ?: 4096) + 2048;
    char *guard = map(PAGE + bytes);
    mprotect(guard, PAGE, PROT_NONE);
    sigaltstack(&(stack_t){.ss_sp = guard + PAGE, .ss_size = bytes}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = leak_on_signal, .sa_flags = SA_ONSTACK}, NULL);
    return raise(SIGUSR1);
}

/* Its unwind rules know nothing of the switch, so they lead above the new stack. */
KEEP void call_on(void *top, void (*work)(void)) {
    volatile char frame[64];
    frame[0] = 0;
    __asm__ volatile("mov %%rsp, %%rbx; mov %0, %%rsp; call *%1; mov %%rbx, %%rsp"
                     : "+D"(top), "+S"(work)
                     :
                     : "rbx", "rax", "rcx", "rdx", "r8", "r9", "r10", "r11", "memory", "cc");
    frame[1] = frame[0];
}

/* Guards lie between the stacks, and then come down onto pages that were stack a moment ago. */
enum { EACH = 16 * PAGE, STACKS = 4, ALL_STACKS = (STACKS + 1) * EACH };

static void protect(char *page) { mprotect(page, PAGE, PROT_NONE); }
static void protect_by_number(char *page) { syscall(SYS_mprotect, page, PAGE, PROT_NONE); }
static void map_over(char *page) { mmap(page, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0); }
/* This is MADV_GUARD_INSTALL. It and the keys do nothing where the kernel or the processor lacks them. */
static void install_guard(char *page) { madvise(page, PAGE, 102); }

static void protect_by_key(char *page) {
    static int key;
    key = key ?: pkey_alloc(0, PKEY_DISABLE_ACCESS);
    pkey_mprotect(page, PAGE, PROT_READ | PROT_WRITE, key);
}

static void switch_among(char *all, void (*guard)(char *)) {
    for (int shift = 0; shift < 3; shift++) {
        for (int index = 1; index <= STACKS; index++) guard(all + index * EACH - shift * PAGE);
        for (int turn = 0; turn < 20; turn++) call_on(all + (turn % STACKS + 1) * EACH - shift * PAGE, leak);
    }
}

static int switched_stacks(void) {
    char *all = map(ALL_STACKS);
    switch_among(all, protect);
    return munmap(all, ALL_STACKS);
}

static void (*next_guard)(char *);

/* The same within its own stack, all of which a walk has read before. */
static void carve_and_switch(void) {
    char room[ALL_STACKS + PAGE], *all = (char *)((uintptr_t)(room + PAGE - 1) & -PAGE);
    leak();
    switch_among(all, next_guard);
    _exit(0);
}

static int carved_stacks(void) {
    void (*guards[])(char *) = {protect, protect_by_number, map_over, install_guard, protect_by_key};
    int status = 0;
    for (size_t index = 0; index < sizeof guards / sizeof *guards; index++)
        next_guard = guards[index], status |= in_child(carve_and_switch);
    return status;
}

static int fibers(void) {
    static ucontext_t home, fiber;
    for (volatile size_t pages = 8; pages >= 2; pages--) {
        char *stack = map(pages * PAGE);
        mprotect(stack, PAGE, PROT_NONE);
        getcontext(&fiber);
        fiber.uc_stack = (stack_t){.ss_sp = stack + PAGE, .ss_size = (pages - 1) * PAGE};
        fiber.uc_link = &home;
        makecontext(&fiber, leak_ten, 0);
        swapcontext(&home, &fiber);
        munmap(stack, pages * PAGE);
    }
    return 0;
}

/* ---- Plugins ---- */

static int run_plugin(void *plugin, int times) {
    if (plugin == NULL) return 1;
    void (*step)(void) = (void (*)(void))dlsym(plugin, "leak");
    for (int turn = 0; turn < times; turn++) step();
    *leaked += times;
    return 0;
}

static int plugin(void) {
    void *loaded = dlopen("./plugin.so", RTLD_NOW);
    return run_plugin(loaded, 5) || dlclose(loaded);
}

static int other_namespace(void) {
    static void *loaded;
    loaded = loaded ?: dlmopen(LM_ID_NEWLM, "./plugin.so", RTLD_NOW);
    return run_plugin(loaded, 200);
}

/* Loads a copy in ./copies, and then deletes it or, as `cp` would, cuts it off. */
KEEP int load_copy(int number, int is_deleted) {
    static char bytes[1 << 17];
    char path[64];
    snprintf(path, sizeof path, "./copies/%d-%d.so", getpid(), is_deleted ? number : -1);
    int original = open("plugin.so", O_RDONLY), copy = open(path, O_WRONLY | O_CREAT, 0700);
    ssize_t size = read(original, bytes, sizeof bytes);
    int is_short = write(copy, bytes, size) != size;
    close(original), close(copy);
    void *loaded = is_short ? NULL : dlopen(path, RTLD_NOW);
    return run_plugin(loaded, 1) || dlclose(loaded) || (is_deleted ? unlink(path) : truncate(path, 0));
}

static int deleted_copies(void) {
    int failed = 0;
    for (int number = 0; number < 300 && !failed; number++) failed = load_copy(number, 1);
    return failed;
}

static int rewritten_copy(void) { return load_copy(0, 0) || load_copy(0, 0); }

/* ---- Locks ---- */

static sem_t is_inside, may_leave;

static int linger(struct dl_phdr_info *info, size_t size, void *data) {
    sem_post(&is_inside);
    while (sem_wait(&may_leave) != 0) {}
    return info != NULL && size != 0 && data == NULL;
}

static void *hold_the_loaders_lock(void *unused) { return dl_iterate_phdr(linger, NULL), unused; }

static void start_a_new_thread(void) {
    alarm(20);
    in_thread(leak_under_a_buffer, 40 << 20);
}

static int fork_in_loader(void) {
    pthread_t thread;
    sem_init(&is_inside, 0, 0), sem_init(&may_leave, 0, 0);
    if (pthread_create(&thread, NULL, hold_the_loaders_lock, NULL) != 0) return 1;
    while (sem_wait(&is_inside) != 0) {}
    int status = in_child(start_a_new_thread);
    sem_post(&may_leave);
    return pthread_join(thread, NULL) || status;
}

static void *volatile handed_over[1000];
static atomic_int is_ready, is_done;

static void *churn(void *unused) {
    for (int index = 0; index < 1000; index++) handed_over[index] = malloc(40);
    for (is_ready = 1; !is_done;) free(hold(malloc(40)));
    return unused;
}

static void outrank_a_lock_holder(void) {
    cpu_set_t one;
    pthread_t thread;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    alarm(20);
    pthread_create(&thread, NULL, churn, NULL);
    while (!is_ready) usleep(1000);
    if (pthread_setschedparam(pthread_self(), SCHED_FIFO, &(struct sched_param){1}) != 0) _exit(2);
    for (int index = 0; index < 1000; index++) usleep(100), free(handed_over[index]);
    is_done = 1;
    pthread_join(thread, NULL);
    leak();
}

static int real_time(void) { return in_child(outrank_a_lock_holder); }

/* ---- Threads ---- */

struct task {
    pthread_t thread;
    char buffer[40 << 20];
};
static atomic_int tasks_done;

static void *free_own_record(void *task) {
    pthread_detach(pthread_self());
    free(task);
    tasks_done++;
    return NULL;
}

/* The new thread outranks its maker on their one core, so its record is unmapped by the time `pthread_create` returns. */
static void start_tasks(void) {
    cpu_set_t one;
    pthread_attr_t attributes;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    pthread_attr_init(&attributes);
    pthread_attr_setinheritsched(&attributes, PTHREAD_EXPLICIT_SCHED);
    pthread_attr_setschedpolicy(&attributes, SCHED_FIFO);
    pthread_attr_setschedparam(&attributes, &(struct sched_param){1});
    for (int index = 0; index < 200; index++) {
        struct task *task = malloc(sizeof *task);
        if (pthread_create(&task->thread, &attributes, free_own_record, task) != 0) _exit(2);
        usleep(1000);
    }
    while (tasks_done < 200) usleep(1000);
}

static int freed_records(void) { return in_child(start_tasks); }

/* ---- Limits, which stay in force ---- */

static int die_at(int call, int by_prctl) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {4, rules};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    return by_prctl ? prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) : syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter);
}

static int no_sockets(void) { return die_at(SYS_socket, 1); }
static int no_mremap(void) { return die_at(SYS_mremap, 1); }
static int no_getpid(void) { return die_at(SYS_getpid, 0); }

/* The C library runs no handlers for such a child, so it sets its filter before a tracer has met it. */
static int no_getpid_in_bare_child(void) {
    pid_t child = syscall(SYS_fork);
    if (child == 0) no_getpid(), leak(), _exit(0);
    return status_of(child);
}

static int own_network(void) { return unshare(CLONE_NEWNET); }

static int locked_memory(void) { return mlockall(MCL_CURRENT | MCL_FUTURE); }

static int large_block(void) {
    void *block = hold(malloc(300 << 20));
    free(block);
    return block == NULL;
}

/* Each path of bits is a stack of its own. */
KEEP void descend(unsigned path, int depth) {
    static volatile int unwound;
    if (depth == 0) free(hold(malloc(16)));
    else if (path % 2 != 0) descend(path / 2, depth - 1), unwound++;
    else descend(path / 2, depth - 1), unwound--;
}

KEEP void step(unsigned first) {
    for (unsigned path = first; path < first + 1000; path++) descend(path, 18);
}

static int many_stacks(void) {
    for (unsigned first = 0; first < 100000; first += 1000) step(first), usleep(5000);
    return 0;
}

static int without_descriptors(int (*work)(void)) {
    struct rlimit before;
    getrlimit(RLIMIT_NOFILE, &before);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, before.rlim_max});
    return work() + setrlimit(RLIMIT_NOFILE, &before);
}

static int some_stacks(void) {
    for (unsigned first = 0; first < 6000; first += 1000) step(first);
    return leak(), 0;
}

static int no_descriptors(void) { return without_descriptors(some_stacks); }

/* ---- Children ---- */

static int child(void) { return in_child(leak_ten); }

static int child_without_descriptors(void) { return without_descriptors(child); }

static void start_first_of_namespace(void) { _exit(unshare(CLONE_NEWPID) != 0 || child() != 0); }

static int own_pids(void) { return in_child(start_first_of_namespace); }

static int spawn_with(char **environment) {
    pid_t spawned;
    if (posix_spawn(&spawned, self, NULL, NULL, (char *[]){self, "spawned", NULL}, environment) != 0) return 1;
    *leaked += SPAWNED_BLOCKS;
    return status_of(spawned);
}

static int spawn(void) { return spawn_with(environ); }

static int bare_spawn(void) { return spawn_with((char *[]){NULL}); }

static int failed_exec(void) {
    int is_missing = execl("./no-such-program", "x", NULL) < 0 && errno == ENOENT;
    return !(is_missing && execve(hold((void *)8), (char *[]){self, NULL}, environ) < 0 && errno == EFAULT);
}

/* Attaches to its own child again and again, as a watchdog does. */
static int own_ptrace(void) {
    pid_t watched = fork();
    for (void *volatile list = NULL; watched == 0; usleep(500)) *(void **)hold(malloc(100)) = list;
    int refused = 0;
    for (int turn = 0; turn < 200; turn++, usleep(2000)) {
        if (ptrace(PTRACE_SEIZE, watched, 0, 0) != 0) refused++;
        else ptrace(PTRACE_INTERRUPT, watched, 0, 0), status_of(watched), ptrace(PTRACE_DETACH, watched, 0, 0);
    }
    kill(watched, SIGKILL), status_of(watched);
    return refused;
}

/* The parent does not come back from this. */
static int become_daemon(void) { return daemon(1, 1) || (leak_some(100), 0); }

/* ---- Signals ---- */

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

/* Signals that are ignored come for as long as the wait lasts. They must neither end it nor keep it from ending. */
static int ignored_signals(void) {
    int waits = epoll_create1(0);
    pid_t parent = getpid(), sender = fork();
    for (int sent = 0; sender == 0; sent++) {
        if (sent == 1000 || kill(parent, sent % 2 != 0 ? SIGCHLD : SIGWINCH) != 0) _exit(1);
        usleep(20000);
    }
    double started = now();
    int result = epoll_wait(waits, &(struct epoll_event){0}, 1, 200), is_early = now() - started < 0.2;
    kill(sender, SIGKILL);
    close(waits);
    return result != 0 || is_early || status_of(sender) != SIGKILL;
}

static void notice(int number) { (void)number; }

static int caught_signal(void) {
    int waits = epoll_create1(0);
    signal(SIGALRM, notice);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 20000}, {0, 20000}}, NULL);
    int error = epoll_wait(waits, &(struct epoll_event){0}, 1, 20000) < 0 ? errno : 0;
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    signal(SIGALRM, SIG_DFL);
    close(waits);
    return error != EINTR;
}

static int waits_for_signals(void) {
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    int failed = plugin() || some_stacks();
    int pending = sigtimedwait(&all, NULL, &(struct timespec){0});
    sigprocmask(SIG_SETMASK, &before, NULL);
    return failed || pending >= 0;
}

/* ---- For tests that act from outside ---- */

static int wait_for_go(void) {
    announce("waiting");
    while (access("go", F_OK) != 0) usleep(10000);
    return 0;
}

/* Says how much kernel memory its tracer's maps take, and how many threads that has, while 500 children idle. */
static int crowd(void) {
    int go[2], up[2];
    char byte, command[256];
    if (pipe(go) != 0 || pipe(up) != 0) return 1;
    for (int index = 0; index < 500; index++)
        if (fork() == 0) close(go[1]), leak(), _exit(write(up[1], "x", 1) + read(go[0], &byte, 1) - 1);
    for (int index = 0; index < 500; index++)
        if (read(up[0], &byte, 1) != 1) return 1;
    snprintf(command, sizeof command,
             "cd /proc/%d; cat status fdinfo/* 2>/dev/null | awk '/^memlock/ { b += $2 } /^Threads/ { t = $2 } END { print b + 0, t }'",
             getppid());
    int failed = system(command);
    close(go[1]);
    while (wait(NULL) > 0) {}
    return failed;
}

static int show_sizes(void) {
    char command[64];
    snprintf(command, sizeof command, "awk '/^VmSize/ { print $2 }' /proc/%d/status", getpid());
    return system(command);
}

#define HABIT(name) {#name, name}

static const struct {
    const char *name;
    int (*run)(void);
} HABITS[] = {
    HABIT(small_thread),    HABIT(signal_stack),   HABIT(switched_stacks),
    HABIT(fibers),          HABIT(plugin),         HABIT(other_namespace),
    HABIT(deleted_copies),  HABIT(rewritten_copy), HABIT(fork_in_loader),
    HABIT(real_time),       HABIT(no_sockets),     HABIT(own_network),
    HABIT(locked_memory),   HABIT(large_block),    HABIT(many_stacks),
    HABIT(no_descriptors),  HABIT(child),          HABIT(child_without_descriptors),
    HABIT(own_pids),        HABIT(spawn),          HABIT(bare_spawn),
    HABIT(failed_exec),     HABIT(become_daemon),  HABIT(ignored_signals),
    HABIT(caught_signal),   HABIT(waits_for_signals), HABIT(wait_for_go),
    HABIT(crowd),           HABIT(show_sizes),     HABIT(freed_records),
    HABIT(own_ptrace),      HABIT(carved_stacks),  HABIT(no_mremap),
    HABIT(no_getpid),       HABIT(no_getpid_in_bare_child),
};

int main(int argc, char **argv) {
    self = argv[0];
    leaked = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (IS("spawned")) return leak_some(SPAWNED_BLOCKS), 0;
    /* Runs a command that may not make its code writable. This is PR_SET_MDWE. */
    if (IS("with_fixed_code")) return prctl(65, 1, 0, 0, 0) == 0 ? execvp(argv[2], argv + 2) : 2;
    leak();
    for (int index = 1; index < argc; index++) {
        size_t found = 0;
        while (strcmp(HABITS[found].name, argv[index]) != 0)
            if (++found == sizeof HABITS / sizeof *HABITS) return 2;
        dprintf(1, "%s: %d\n", argv[index], HABITS[found].run());
    }
    dprintf(1, "%ld\n", *leaked);
}
#endif
