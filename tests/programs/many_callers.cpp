// One line leaks in every step, through another caller in every tenth. Beside it are a pool and a scratch buffer.
// The test defines each name in capitals.
#include <cstdlib>

static void *volatile sink;

namespace SPACE {
__attribute__((noipa)) void GROW() { sink = malloc(4096); }

__attribute__((noipa)) void POOL(int step) {
    if (step < 5) sink = malloc(1000);
}

__attribute__((noipa)) void SCRATCH() {
    sink = malloc(100);
    free(sink);
}
}  // namespace SPACE

// In C, as a user's own `getline` may be.
extern "C" __attribute__((noipa)) void HELPER() { sink = malloc(64); }

template <int N> __attribute__((noipa)) void PHASE(int step) {
    if (step / 10 == N) {
        SPACE::GROW();
        HELPER();
    } else if constexpr (N > 0) {
        PHASE<N - 1>(step);
    }
    sink = nullptr;
}

__attribute__((noipa)) void STEP(int step) {
    PHASE<19>(step);
    SPACE::POOL(step);
    SPACE::SCRATCH();
    sink = nullptr;
}

int main() {
    for (int step = 0; step < 200; step++) STEP(step);
}
