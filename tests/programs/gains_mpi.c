/* Ways in which two ranks grow inside MPI. */
#include "gains.h"
#include <mpi.h>

static int rank;

static void work(double seconds) {
    for (double until = MPI_Wtime() + seconds; MPI_Wtime() < until;) {}
}

KEEP void shared_table(int i) {
    MPI_Win window;
    MPI_Aint size;
    int unit;
    char *table;
    MPI_Win_allocate_shared(rank == 0 ? 1 << 19 : 0, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &table, &window);
    MPI_Win_shared_query(window, 0, &size, &unit, &table);
    memset(table, i, size);
    usleep(6000);
}

KEEP void kept_groups(int i) {
    for (int k = 0; k < 40; k++) {
        MPI_Group world, one;
        MPI_Comm_group(MPI_COMM_WORLD, &world);
        MPI_Group_incl(world, 1, (int[]){i % 2}, &one);
        MPI_Group_free(&world);
    }
    work(2e-3);
}

enum { MESSAGE_STEPS = 3000 };
static char message[200];

KEEP void receive(void) { MPI_Recv(message, sizeof message, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE), hold(NULL); }

KEEP void flood(int i) {
    int has_orders;
    if (rank == 0) MPI_Iprobe(1, 1 + i % 2, MPI_COMM_WORLD, &has_orders, MPI_STATUS_IGNORE), receive();
    for (int k = 0; rank == 1 && k < 2; k++) MPI_Send(message, sizeof message, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
    work(5e-4);
}

static void meet(void) { MPI_Barrier(MPI_COMM_WORLD); }

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (IS("windows")) loop(shared_table, 200, meet);
    if (IS("groups")) loop(kept_groups, 800, meet);
    if (IS("backlog")) loop(flood, MESSAGE_STEPS, meet);
    for (int i = 0; IS("backlog") && rank == 0 && i < MESSAGE_STEPS; i++) receive();
    MPI_Finalize();
    return 0;
}
