/* Rank 1 sends three messages a step, and rank 0 takes one. It takes the rest only after its loop, which is slower. */
#include "common.h"
#include <mpi.h>

enum { STEPS = 2500, SENT = 3 };
static char message[200];

KEEP void receive(void) { MPI_Recv(message, sizeof message, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE), hold(NULL); }

KEEP void step(int rank) {
    int has_orders;
    if (rank == 0) MPI_Iprobe(1, 1, MPI_COMM_WORLD, &has_orders, MPI_STATUS_IGNORE), receive();
    for (int i = 0; rank == 1 && i < SENT; i++) MPI_Send(message, sizeof message, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
    for (double until = MPI_Wtime() + (rank == 0 ? 8e-4 : 5e-4); MPI_Wtime() < until;) {}
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 0; i < STEPS; i++) step(rank);
    for (int i = 0; rank == 0 && i < (SENT - 1) * STEPS; i++) receive();
    MPI_Finalize();
    return 0;
}
