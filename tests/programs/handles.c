/* MPI's handles, in a case for each argument. Each calls step() 100 times. */
#include "common.h"
#include <mpi.h>

static int rank, size;

/* Both communicators are freed, and their groups keep memory that MPI allocated for them. */
KEEP void forgotten_group(MPI_Comm comm) {
    MPI_Group group;
    MPI_Comm_group(comm, &group), hold(NULL);
}

KEEP void groups(void) {
    MPI_Comm half, copy;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &half), MPI_Comm_dup(half, &copy);
    forgotten_group(half);
    MPI_Comm_free(&copy), MPI_Comm_free(&half);
}

KEEP void look_inside(MPI_Datatype type, MPI_Datatype *inner) {
    int counts[2];
    MPI_Aint addresses[1];
    MPI_Type_get_contents(type, 2, 0, 1, counts, addresses, inner), hold(NULL);
}

KEEP void contents(int frees) {
    MPI_Datatype pair, pairs, inner = MPI_DATATYPE_NULL;
    MPI_Type_contiguous(2, MPI_INT, &pair), MPI_Type_contiguous(3, pair, &pairs);
    look_inside(pair, &inner), look_inside(pairs, &inner);
    MPI_Type_free(&pairs), MPI_Type_free(&pair);
    if (frees) MPI_Type_free(&inner);
}

KEEP void duplicate_later(int frees) {
    MPI_Comm copy;
    MPI_Request request;
    MPI_Comm_idup(MPI_COMM_WORLD, &copy, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (frees) MPI_Comm_free(&copy);
}

#if MPI_VERSION >= 4
/* Its request is the eleventh argument. */
KEEP void persistent(int frees) {
    int sent[8] = {rank, rank}, received[8] = {0}, ones[8] = {1, 1}, places[8] = {0, 1};
    MPI_Request request;
    MPI_Alltoallv_init(sent, ones, places, MPI_INT, received, ones, places, MPI_INT, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
    MPI_Start(&request), MPI_Wait(&request, MPI_STATUS_IGNORE);
    assert(received[size - 1] == size - 1);
    if (frees) MPI_Request_free(&request);
}
#endif

/* The library makes handles of its own for these. */
KEEP void file_and_window(void) {
    int whole[2] = {4, 2 * size}, part[2] = {4, 2}, corner[2] = {0, 2 * rank}, values[8] = {0}, periodic = 1;
    MPI_Datatype view;
    MPI_File file;
    MPI_Win window;
    MPI_Comm ring;
    MPI_Group group, own;
    MPI_Type_create_subarray(2, whole, part, corner, MPI_ORDER_C, MPI_INT, &view), MPI_Type_commit(&view);
    MPI_Cart_create(MPI_COMM_WORLD, 1, &size, &periodic, 0, &ring);
    assert(MPI_File_open(ring, "written", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file) == MPI_SUCCESS);
    MPI_File_set_view(file, 0, MPI_INT, view, "native", MPI_INFO_NULL);
    MPI_File_write_all(file, values, 8, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_get_group(file, &group), MPI_Group_incl(group, 1, &rank, &own);
    MPI_Group_free(&own), MPI_Group_free(&group), MPI_File_close(&file);
    void *base;
    MPI_Win_allocate_shared(4096, 1, MPI_INFO_NULL, ring, &base, &window), MPI_Win_fence(0, window), MPI_Win_free(&window);
    MPI_Comm_free(&ring), MPI_Type_free(&view);
}

KEEP void step(int argc, char **argv) {
    int is_correct = IS("correct");
    if (IS("leaks")) groups();
    if (IS("leaks") || is_correct) contents(is_correct), duplicate_later(is_correct);
#if MPI_VERSION >= 4
    if (IS("leaks") || is_correct) persistent(is_correct);
#endif
    if (is_correct) file_and_window();
    if (IS("groups")) groups();
    if (strstr(argv[1], "session")) hold(malloc(48));
}

KEEP void afterwards(void) { hold(malloc(77777)); }

int main(int argc, char **argv) {
    int has_world = !IS("session") && !IS("two-sessions");
#if MPI_VERSION >= 4
    MPI_Session session;
    if (IS("two-sessions")) MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session), MPI_Session_finalize(&session);
    if (!has_world) MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session);
#endif
    if (has_world) MPI_Init(&argc, &argv), MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Comm_size(MPI_COMM_WORLD, &size);
#if MPI_VERSION >= 4
    if (IS("inner-session")) MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session), MPI_Session_finalize(&session);
#endif
    for (int i = 0; i < 100; i++) step(argc, argv);
#if MPI_VERSION >= 4
    if (!has_world) MPI_Session_finalize(&session);
#endif
    if (has_world) MPI_Finalize();
    afterwards();
    return 0;
}
