/* Preloaded, it makes the kernel seem to be the release that $RELEASE names. */
#include "common.h"

#include <sys/syscall.h>
#include <sys/utsname.h>

int uname(struct utsname *system) {
    int result = syscall(SYS_uname, system);
    snprintf(system->release, sizeof system->release, "%s", getenv("RELEASE"));
    return result;
}
