// An allocation-heavy program for the benchmark: a map of strings that is filled and emptied again and again.
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>

int main(int argc, char **argv) {
    size_t total = 0;
    for (int round = 0; round < (argc > 1 ? std::atoi(argv[1]) : 20); round++) {
        std::map<std::string, std::string> words;
        for (int i = 0; i < 5000; i++)
            words["a key that is too long to be inline " + std::to_string(i * 7919 % 5003)].append(40, 'x');
        total += words.size();
    }
    std::printf("%zu\n", total);
}
