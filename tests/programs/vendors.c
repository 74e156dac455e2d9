/* Imitates what a vendor's Fortran makes of a module procedure that allocates. -DMELT and -DALLOCATE give the symbols. */
#include "common.h"

void *allocate(size_t size) __asm__(ALLOCATE);

#ifdef RUNTIME
static KEEP void *helper(size_t size) { return hold(malloc(size)); }
KEEP void *allocate(size_t size) { return hold(helper(size)); }
#else
void melt(void) __asm__(MELT);
KEEP void melt(void) { hold(allocate(800)); }

#ifdef EMPTY_MODULE
KEEP void sea_ice_(void) {}
#endif

int main(void) {
    for (int i = 0; i < 50; i++) melt();
    return 0;
}
#endif
