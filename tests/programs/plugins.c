/* Loads each plugin named, lets it allocate, and unloads it, so that the next takes its addresses.
 * Built with -DNAME=..., this file is a plugin. */
#include "common.h"
#include <dlfcn.h>

#ifdef NAME
KEEP void NAME(void) { hold(malloc(SIZE)); }
KEEP void plugin_step(void) { NAME(), hold(NULL); }
__attribute__((constructor)) static void loaded(void) { NAME(), hold(NULL); }
#else
int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        void *plugin = dlopen(argv[i], RTLD_NOW);
        void (*step)(void) = (void (*)(void))dlsym(plugin, "plugin_step");
        for (int k = 0; k < 20; k++) step();
        dlclose(plugin);
    }
    return 0;
}
#endif
