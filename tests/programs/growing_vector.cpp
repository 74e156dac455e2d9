// A vector that is never cleared gains 80,000 bytes a step. Nothing else allocates, and copying it takes a while.
#include <chrono>
#include <cstdint>
#include <vector>

struct Mesh {
    std::vector<std::uint32_t> visited;

    __attribute__((noipa)) void sweep() {
        const auto until = std::chrono::steady_clock::now() + std::chrono::milliseconds(3);
        for (std::uint32_t cell = 0; cell < 20000; cell++) visited.push_back(cell);
        while (std::chrono::steady_clock::now() < until) {}
    }
};

int main() {
    Mesh mesh;
    for (int step = 0; step < 1000; step++) mesh.sweep();
}
