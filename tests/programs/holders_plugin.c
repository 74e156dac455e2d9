/* A library that keeps a list in a thread-local of its own. */
#include <stdlib.h>

static __thread void *volatile plugin_list;

void keep_in_plugin(void) {
    void **node = calloc(1, 64);
    *node = plugin_list;
    plugin_list = node;
}
