/* The ways in which one process becomes several, or another. */
#include "common.h"
#include <spawn.h>

KEEP void before_fork(void **block) { *block = hold(malloc(1000)); }
KEEP void in_child(void) { hold(malloc(10)); }
KEEP void before_exec(void) { hold(malloc(999)); }
KEEP void in_new_program(void) { hold(malloc(20)); }

KEEP void *outlives_main(void *unused) {
    usleep(200000);
    for (int i = 0; i < 100; i++) hold(malloc(30));
    return unused;
}

static void *outlives_child(void *unused) {
    wait(NULL), usleep(300000);
    return outlives_main(unused);
}

static void *busy(void *unused) {
    for (;;) free(hold(malloc(64))), usleep(100);
    return unused;
}

int main(int argc, char **argv) {
    char *last[] = {argv[0], "last", NULL};
    pthread_t thread;
    void *inherited;
    pid_t child;
    int status;
    if (IS("pool")) {
        before_fork(&inherited);
        pthread_create(&thread, NULL, busy, NULL);
        for (int i = 0; i < 96; i++)
            if (fork() == 0) free(inherited), in_child(), _exit(0);
    } else if (IS("spawn")) {
        if (vfork() == 0) execv(last[0], last), _exit(1);
        posix_spawn(&child, last[0], NULL, NULL, last, environ);
        before_exec();
        while (wait(&status) > 0) assert(status == 0);
        execv(last[0], last);
    } else if (IS("main-exits")) {
        pthread_create(&thread, NULL, outlives_main, NULL);
        pthread_exit(NULL);
    } else if (IS("main-exits-then-child")) {
        if (fork() == 0) usleep(200000), _exit(0);
        pthread_create(&thread, NULL, outlives_child, NULL);
        pthread_exit(NULL);
    } else if (IS("readers")) {
        size_t size = 256 << 20;
        hold(memset(malloc(size), 1, size));
        for (int i = 0; i < 16; i++)
            if (fork() == 0) sleep(10), _exit(0);
        announce("forked");
    } else {
        in_new_program();
    }
    while (wait(&status) > 0) assert(status == 0);
    return 0;
}
