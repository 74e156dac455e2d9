/* A heap that takes long to scan.
 *
 *   large_heap list COUNT [SECONDS]     a list of small blocks
 *   large_heap tangle COUNT [SECONDS]   the same, but each also points to an earlier one at random
 *   large_heap numbers MIB [SECONDS]    arrays of doubles
 *
 * It says its pid once the heap is built, and then goes on growing slowly for SECONDS.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct node {
    struct node *next, *other;
    double *numbers;
};

static struct node *volatile list;

static struct node *push(void) {
    struct node *node = calloc(1, sizeof *node);
    node->next = list;
    return list = node;
}

int main(int argc, char **argv) {
    size_t count = strtoul(argv[2], NULL, 10);
    if (strcmp(argv[1], "list") == 0) {
        for (size_t i = 0; i < count; i++)
            push();
    } else if (strcmp(argv[1], "tangle") == 0) {
        struct node **all = malloc(count * sizeof *all);
        for (size_t i = 0; i < count; i++) {
            all[i] = push();
            all[i]->other = all[random() % (i + 1)];
        }
        free(all);
    } else {
        enum { ARRAY_MIB = 32, NUMBERS = (ARRAY_MIB << 20) / sizeof(double) };
        for (size_t array = 0; array < count / ARRAY_MIB; array++) {
            double *numbers = push()->numbers = malloc(NUMBERS * sizeof *numbers);
            for (size_t i = 0; i < NUMBERS; i++)
                numbers[i] = 0.37 * i - 1e5;
        }
    }
    printf("built %d\n", getpid());
    fflush(stdout);
    for (int step = 0; argc > 3 && step < 100 * atoi(argv[3]); step++) {
        push()->numbers = calloc(1000, sizeof(double));
        usleep(10000);
    }
    puts("done");
    return 0;
}
