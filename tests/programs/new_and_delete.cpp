// Every form of new and delete, with exceptions thrown through the allocator and through the iteration function.
#include <cstdio>
#include <new>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#define KEEP __attribute__((noipa))

template <class T> static T *hold(T *block) {
    __asm__ volatile("" : "+r"(block) : : "memory");
    return block;
}

struct alignas(128) Wide { char bytes[128]; };
struct Node { std::string key; char *buffer; };

KEEP void leaks_an_int() { hold(new int); }
KEEP void leaks_an_array() { hold(new char[100]); }

KEEP void make_node() { hold(new Node{std::string(50, 'k'), new char[500]}); }

KEEP void other_forms_once() { hold(new Wide), hold(new Wide[2]), hold(new (std::nothrow) long), hold(new (std::nothrow) char[7]); }

KEEP void balanced() {
    delete hold(new int), delete[] hold(new int[9]), delete hold(new Wide), delete[] hold(new Wide[3]);
    delete hold(new (std::nothrow) int);
    operator delete(hold(operator new(24)));
}

template <class T> struct Solver {
    std::vector<T> history;
    KEEP void advance(int i) {
        leaks_an_int(), leaks_an_array(), balanced();
        history.push_back(T());
        if (i % 2) throw std::runtime_error("odd");
    }
};

// mimalloc's C build aborts where the others throw.
KEEP void too_large(size_t size) { hold(new char[size]); }

int main(int argc, char **) {
    int caught = 0;
    Solver<double> solver;
    other_forms_once();
    std::vector<std::thread> threads;
    for (int i = 0; i < 30; i++) threads.emplace_back([] { for (int k = 0; k < 20; k++) balanced(); });
    for (auto &thread : threads) thread.join();
    for (int i = 0; i < 1000; i++) {
        try {
            solver.advance(i);
            if (argc == 1 && i % 100 == 0) too_large((size_t(1) << (i % 200 ? 47 : 60)) - 4096);
        } catch (const std::exception &) {
            caught++;
        }
        make_node();
    }
    std::printf("caught %d\n", caught);
}
