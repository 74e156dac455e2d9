// Loads Python as a plugin, runs the command line with it, unloads it, and goes on allocating.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

void *volatile last_block;

__attribute__((noinline)) static void afterwards(void) { last_block = malloc(4321); }

int main(int count, char **arguments) {
    void *library = dlopen("libpython3.11.so.1.0", RTLD_NOW | RTLD_GLOBAL);
    if (!library) return puts(dlerror());
    int (*run)(int, char **) = (int (*)(int, char **))dlsym(library, "Py_BytesMain");
    int status = run(count, arguments);
    dlclose(library);
    afterwards();
    return status;
}
