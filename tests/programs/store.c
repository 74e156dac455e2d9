/* With -DLIBRARY, a library that hands out blocks. Without it, a program that leaks them from two lines. */
#include "common.h"

#ifdef LIBRARY
static KEEP void *hidden_part(void) { return hold(calloc(1, 777)); }
KEEP void *store_open(void) { return hold(hidden_part()); }
#else
void *store_open(void);
KEEP void save_mesh(void) { hold(store_open()); }
KEEP void save_field(void) { hold(store_open()); }

KEEP void step(int argc, char **argv) {
    save_mesh();
    if (!IS("fixed")) save_field();
    hold(NULL);
}

int main(int argc, char **argv) {
    for (int i = 0; i < 100; i++) step(argc, argv);
    return 0;
}
#endif
