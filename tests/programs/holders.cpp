// Memory that grows under each kind of root, and memory that is lost.   holders STEPS [fork]
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <vector>

#define KEEP __attribute__((noipa))

struct Node {
    Node *next;
    char *text;
};

std::vector<double *> history;
static thread_local Node *recent;
static Node *first_log, *second_log;
extern "C" void keep_in_plugin();

KEEP void record() {
    double *sample = new double[16]();
    history.push_back(sample);
}

KEEP Node *link_to(Node *next) { return new Node{next, nullptr}; }
KEEP void per_thread() { recent = new Node{recent, nullptr}; }
KEEP void in_mapping(Node **head) { *head = new Node{*head, nullptr}; }
KEEP Node *on_stack(Node *head) { return new Node{head, nullptr}; }

KEEP char *describe() { return new char[500]{"lost"}; }

KEEP void lose_ring() {
    volatile Node *ring = new Node{nullptr, nullptr};
    ring->next = const_cast<Node *>(ring);
    ring->text = describe();
}

KEEP void lose_two() {
    [[maybe_unused]] void *volatile one = calloc(1, 32);
    [[maybe_unused]] void *volatile other = calloc(1, 48);
}

KEEP void half_and_half(int step) {
    static Node *kept;
    Node *volatile node = new Node{kept, nullptr};
    kept = step % 2 ? node : kept;
}

KEEP void step(int number, Node **mapping) {
    record();
    per_thread();
    in_mapping(mapping);
    first_log = link_to(first_log);
    second_log = link_to(second_log);
    keep_in_plugin();
    lose_ring();
    lose_two();
    half_and_half(number);
    usleep(2000);
}

int main(int argc, char **argv) {
    if (argc > 2 && fork() != 0)
        return wait(nullptr) < 0;
    void *mapping = mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    Node *head = nullptr;
    for (int number = 0, steps = atoi(argv[1]); number < steps; number++) {
        step(number, static_cast<Node **>(mapping));
        head = on_stack(head);
    }
    return head == nullptr;
}
