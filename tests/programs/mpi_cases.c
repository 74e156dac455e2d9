/* MPI programs, one for each argument. Each calls step() 200 times. */
#include "common.h"
#include <mpi.h>

static int rank, size;
static char data[4096];

KEEP void first_communicator(MPI_Comm *made) { MPI_Comm_dup(MPI_COMM_WORLD, made), hold(NULL); }
KEEP void second_communicator(MPI_Comm *made) { MPI_Comm_split(MPI_COMM_WORLD, 0, rank, made), hold(NULL); }
KEEP void third_communicator(MPI_Comm *made) { MPI_Comm_dup(MPI_COMM_WORLD, made), hold(NULL); }

KEEP void communicators(void) {
    MPI_Comm made[3];
    first_communicator(&made[0]), second_communicator(&made[1]), third_communicator(&made[2]);
    MPI_Comm_free(&made[0]), MPI_Comm_free(&made[1]);
}

KEEP void forgotten_wait(void) {
    MPI_Request request;
    MPI_Irecv(data, 1024, MPI_BYTE, rank, 0, MPI_COMM_WORLD, &request);
    MPI_Send(data + 1024, 1024, MPI_BYTE, rank, 0, MPI_COMM_WORLD);
}

KEEP void correct(int i) {
    enum { N = 16 };
    MPI_Request requests[N];
    MPI_Status statuses[N];
    int flag = 0, index, count, indexes[N], other = (rank + 1) % size, before = (rank + size - 1) % size;
    for (int k = 0; k < N; k += 2) {
        int persistent = i % 9 == 8;
        (persistent ? MPI_Recv_init : MPI_Irecv)(data + 16 * k, 8, MPI_BYTE, before, k, MPI_COMM_WORLD, &requests[k]);
        (persistent ? MPI_Send_init : k % 4 ? MPI_Isend : MPI_Issend)(data + 1024, 8, MPI_BYTE, other, k, MPI_COMM_WORLD, &requests[k + 1]);
    }
    switch (i % 9) {
    case 0: for (int k = 0; k < N; k++) MPI_Wait(&requests[k], statuses); break;
    case 1: MPI_Waitall(N, requests, statuses); break;
    case 2: do MPI_Waitany(N, requests, &index, statuses); while (index != MPI_UNDEFINED); break;
    case 3: do MPI_Waitsome(N, requests, &count, indexes, statuses); while (count != MPI_UNDEFINED); break;
    case 4: for (int k = 0; k < N; k += flag) MPI_Test(&requests[k], &flag, statuses); break;
    case 5: while (!flag) MPI_Testall(N, requests, &flag, statuses); break;
    case 6: do MPI_Testany(N, requests, &index, &flag, statuses); while (!flag || index != MPI_UNDEFINED); break;
    case 7: do MPI_Testsome(N, requests, &count, indexes, statuses); while (count != MPI_UNDEFINED); break;
    default:
        for (int twice = 0; twice < 2; twice++) MPI_Startall(N, requests), MPI_Waitall(N, requests, statuses);
        for (int k = 0; k < N; k++) MPI_Request_free(&requests[k]);
    }
    MPI_Group group, empty;
    MPI_Comm none;
    MPI_Datatype type;
    MPI_Info info;
    MPI_Comm_group(MPI_COMM_WORLD, &group), MPI_Group_incl(group, 0, indexes, &empty), MPI_Group_free(&group);
    MPI_Comm_split(MPI_COMM_WORLD, MPI_UNDEFINED, 0, &none);
    MPI_Type_contiguous(4, MPI_INT, &type), MPI_Type_free(&type);
    MPI_Info_create(&info), MPI_Info_free(&info);
}

KEEP void shared_window(void) {
    MPI_Win window;
    void *base;
    MPI_Win_allocate_shared(65536, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window);
}

KEEP void collective_write(MPI_File file) { MPI_File_write_at_all(file, rank * 64, data, 64, MPI_BYTE, MPI_STATUS_IGNORE), hold(NULL); }
KEEP void lone_leak(void) { hold(malloc(256)); }

KEEP void step(int argc, char **argv, int i, MPI_File file) {
    if (IS("communicators")) communicators();
    if (IS("forgotten-wait")) forgotten_wait();
    if (IS("correct")) correct(i);
    if (IS("windows") && i % 4 == 0) shared_window();
    if (IS("write")) collective_write(file);
    if ((IS("leak-on") || IS("abort")) && rank == atoi(argv[2])) lone_leak();
    if (IS("abort") && rank == 0 && i == 149) MPI_Abort(MPI_COMM_WORLD, 9);
    hold(NULL);
}

int main(int argc, char **argv) {
    MPI_File file = MPI_FILE_NULL;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (IS("write")) MPI_File_open(MPI_COMM_WORLD, "written", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    for (int i = 0; i < (IS("forgotten-wait") ? 400 : 200); i++) step(argc, argv, i, file);
    if (IS("write")) MPI_File_close(&file);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    if (IS("linger")) announce("finalized"), pause();
    return 0;
}
