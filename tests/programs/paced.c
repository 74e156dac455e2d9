/* Does some work, and then makes a block and frees it, over and over.
 *
 *   ./paced sums|reads|faults AMOUNT SECONDS
 *
 * The work is AMOUNT additions, a read of AMOUNT bytes, or the first touch of that many. Prints nanoseconds for each round.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static void *volatile block;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    long amount = atol(argv[2]), rounds = 0;
    char *room = mmap(NULL, amount, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int zeroes = open("/dev/zero", O_RDONLY), reads = !strcmp(argv[1], "reads"), faults = !strcmp(argv[1], "faults");
    double start = now(), end = start + atof(argv[3]), sum = 0;
    for (; rounds % 256 != 0 || now() < end; rounds++) {
        if (reads) {
            if (read(zeroes, room, amount) < 0) return 1;
        } else if (faults) {
            madvise(room, amount, MADV_DONTNEED);
            memset(room, 1, amount);
        } else {
            for (long term = 0; term < amount; term++) sum += term;
        }
        block = malloc(64);
        free(block);
    }
    printf("%.1f\n", (now() - start) * 1e9 / rounds);
    return sum < 0;
}
