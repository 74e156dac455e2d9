// Two ranks pass eight bytes back and forth. Prints the latency: the median over batches of messages.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { BATCHES = 1001, MESSAGES = 4000 };

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
    static double seconds[BATCHES];
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int batch = 0; batch < BATCHES; batch++) {
        double ball = MPI_Wtime(), start = ball;
        for (int k = 0; k < MESSAGES; k++) {
            if (rank == k % 2) MPI_Send(&ball, 1, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD);
            else MPI_Recv(&ball, 1, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        seconds[batch] = MPI_Wtime() - start;
    }
    qsort(seconds, BATCHES, sizeof *seconds, ascending);
    if (rank == 0) printf("%.1f ns/message\n", seconds[BATCHES / 2] * 1e9 / MESSAGES);
    MPI_Finalize();
    return 0;
}
