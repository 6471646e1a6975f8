// Runs the kernels that standard input asks for, without XLA, so that any build can be tested.
// Each array is an allocation of its own, so a sanitizer sees any access beyond it.
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "call.h"

using namespace sgjax;

template <class T>
static std::vector<T> take() {
  int64_t bytes;
  if (fread(&bytes, sizeof bytes, 1, stdin) != 1) exit(0);
  std::vector<T> values(bytes / sizeof(T));
  if (bytes && fread(values.data(), bytes, 1, stdin) != 1) exit(1);
  return values;
}

int main() {
  for (;;) {
    auto name = take<char>();
    auto options = take<double>();
    auto counts = take<int64_t>();  // Of arguments and of results.
    std::vector<std::vector<int64_t>> shapes;
    std::vector<std::vector<char>> data;
    std::vector<Array> arrays;
    for (int64_t i = 0; i < counts[0] + counts[1]; i++) {
      shapes.push_back(take<int64_t>());
      data.push_back(take<char>());
      arrays.push_back({data.back().data(), Size(shapes.back().size()), shapes.back().data()});
    }
    Kernel::find(name.data(), name.size())
        ->run({arrays.data(), &arrays[counts[0]], options.data()});
    for (size_t i = counts[0]; i < data.size(); i++)
      if (!data[i].empty()) fwrite(data[i].data(), 1, data[i].size(), stdout);
    fflush(stdout);
  }
}
