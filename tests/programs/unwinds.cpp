// Leaves tracked functions by unwinding: an MPI error handler throws, and a thread is cancelled while it joins another.
#include <mpi.h>
#include <pthread.h>
#include <unistd.h>

#include <cstdio>

static int caught, destroyed;

static void raise_it(MPI_Comm *, int *, ...) { throw 7; }
static void *stays(void *) { return pause(), nullptr; }

static void *joins(void *other) {
    struct Counted {
        ~Counted() { destroyed++; }
    } counted;
    pthread_join(*static_cast<pthread_t *>(other), nullptr);
    return nullptr;
}

extern "C" __attribute__((noipa)) void step(bool fails) {
    MPI_Comm comm;
    MPI_Group group;
    try {
        if (fails) MPI_Comm_split(MPI_COMM_WORLD, -9, 0, &comm);
    } catch (int) {
        caught++;
    }
    MPI_Comm_dup(MPI_COMM_WORLD, &comm), MPI_Comm_group(comm, &group);
    MPI_Group_free(&group), MPI_Comm_free(&comm);
}

int main(int argc, char **argv) {
    MPI_Errhandler handler;
    MPI_Init(&argc, &argv);
    MPI_Comm_create_errhandler(raise_it, &handler), MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    for (int i = 0; i < 40; i++) step(i % 2);
    pthread_t idle, joiner;
    pthread_create(&idle, nullptr, stays, nullptr), pthread_create(&joiner, nullptr, joins, &idle);
    usleep(50000), pthread_cancel(joiner), pthread_join(joiner, nullptr);
    std::printf("%d caught, %d destroyed\n", caught, destroyed);
    MPI_Finalize();
}
