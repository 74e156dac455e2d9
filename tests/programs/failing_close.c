/* Preloaded, it makes closing a recording's file fail, as a network file system does when a quota is used up. */
#include "common.h"
#include <sys/syscall.h>

int close(int descriptor) {
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    int is_recording = readlink(link, path, sizeof path - 1) > 0 && strstr(path, ".lrk") != NULL;
    int result = syscall(SYS_close, descriptor);
    return is_recording ? (errno = EDQUOT, -1) : result;
}
