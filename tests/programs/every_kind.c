/* Leaks every kind of resource, each at a pace of its own, so that no two kinds can be taken for each other. */
#include "common.h"
#include <mpi.h>

static void *returns(void *unused) { return unused; }
static void reduces(void *in, void *out, int *count, MPI_Datatype *type) { hold(in), hold(out), hold(count), hold(type); }

KEEP void leak_heap(void) { hold(malloc(72)); }
KEEP void leak_mmap(void) { hold(mmap(NULL, 8192, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)); }

KEEP void leak_thread(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, returns, NULL), hold(NULL);
}

KEEP void leak_request(void) {
    static char data;
    MPI_Request request;
    MPI_Recv_init(&data, 1, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &request), hold(NULL);
}

KEEP void leak_comm(void) {
    MPI_Comm communicator;
    MPI_Comm_dup(MPI_COMM_SELF, &communicator), hold(NULL);
}

KEEP void leak_group(MPI_Group world) {
    MPI_Group group;
    int first = 0;
    MPI_Group_incl(world, 1, &first, &group), hold(NULL);
}

KEEP void leak_datatype(void) {
    MPI_Datatype type;
    MPI_Type_contiguous(3, MPI_INT, &type), hold(NULL);
}

KEEP void leak_win(MPI_Win *window) { MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, window), hold(NULL); }

KEEP void leak_file(MPI_File *file) {
    MPI_File_open(MPI_COMM_SELF, "scratch", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, file), hold(NULL);
}

KEEP void leak_info(void) {
    MPI_Info info;
    MPI_Info_create(&info), hold(NULL);
}

KEEP void leak_op(void) {
    MPI_Op op;
    MPI_Op_create(reduces, 1, &op), hold(NULL);
}

enum { STEPS = 120 };
static MPI_Win windows[STEPS];
static MPI_File files[STEPS];

KEEP void step(int i, MPI_Group world) {
    leak_heap();
    if (i % 2 == 0) leak_mmap();
    if (i % 3 == 0) leak_thread();
    if (i % 4 == 0) leak_request();
    if (i % 5 == 0) leak_comm();
    if (i % 6 == 0) leak_group(world);
    if (i % 7 == 0) leak_datatype();
    if (i % 8 == 0) leak_win(&windows[i]);
    if (i % 9 == 0) leak_file(&files[i]);
    if (i % 10 == 0) leak_info();
    if (i % 11 == 0) leak_op();
    usleep(2000);
}

int main(int argc, char **argv) {
    MPI_Group world;
    MPI_Init(&argc, &argv);
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    for (int i = 0; i < STEPS; i++) step(i, world);
    /* MPI_Finalize may refuse to run while these are open. Freeing them now does not hide their growth. */
    for (int i = 0; i < STEPS; i += 8) MPI_Win_free(&windows[i]);
    for (int i = 0; i < STEPS; i += 9) MPI_File_close(&files[i]);
    MPI_Finalize();
    return 0;
}
