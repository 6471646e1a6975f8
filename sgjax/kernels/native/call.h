// What a kernel is given. Only ffi.cc knows XLA, so the tests can also run a kernel without it.
#pragma once

#include <new>

#include "vector.h"

namespace sgjax {

// Dense and row-major. An array without values stands for Python's None.
struct Array {
  void* data;
  Size rank;
  const int64_t* shape;

  Size size() const {
    Size size = 1;
    for (Size axis = 0; axis < rank; axis++) size *= shape[axis];
    return size;
  }
  template <class T = float>
  T* values() const {
    return size() ? static_cast<T*>(data) : nullptr;
  }
  float* zeroed() const {
    if (size()) memset(data, 0, size() * sizeof(float));
    return values();
  }
};

// A kernel takes its arguments, results and options in the order that its Python caller lists them.
// A backward kernel gets its forward kernel's arguments, what that saved, and the cotangents.
struct Call {
  const Array *arguments, *results;
  const double* options;

  const Array& argument() { return *arguments++; }
  const Array& result() { return *results++; }
  double option() { return *options++; }
};

// The sanitizers' builds give 1, so that few spare bytes can hide an overrun.
#ifndef ALIGNMENT
#define ALIGNMENT 64
#endif

// Uninitialised memory for the length of a call. An aligned `new` would bypass malloc's fast lists.
template <class T = float>
class Scratch {
 public:
  explicit Scratch(Size size)
      : memory_(operator new(size * sizeof(T) + kAlignment - 1)),
        data_(reinterpret_cast<T*>(round_up(reinterpret_cast<intptr_t>(memory_), kAlignment))) {}
  Scratch(const Scratch&) = delete;
  ~Scratch() { operator delete(memory_); }
  operator T*() const { return data_; }

 private:
  static constexpr Size kAlignment = alignof(T) > ALIGNMENT ? alignof(T) : ALIGNMENT;
  void* memory_;
  T* data_;
};

// The twin of kernels.dropout.Mask. It takes the arguments `seed` and `rate`, and the option
// `stream`.
struct Dropout {
  explicit Dropout(Call& call) {
    const uint32_t* step_seed = call.argument().values<uint32_t>();
    const float* rate = call.argument().values();
    uint32_t stream = call.option();
    if (!rate) return;
    seed = hash_bits(*step_seed, stream);
    threshold = *rate * 0x1p24f;
    gain = 1 / (1 - *rate);
  }
  INLINE Ints kept(Bits elements) const {
    return (Ints)(hash_bits(seed, elements) >> 8) >= threshold;
  }
  // `first` is the place of x's first lane in the whole array.
  INLINE Vec operator()(Vec x, Size first) const {
    return kept(lane_numbers() + uint32_t(first)) ? x * gain : Vec{};
  }

  uint32_t seed = 0;
  int32_t threshold = 0;  // At 0 everything is kept.
  float gain = 1;
};

// The kernels form a list, which each joins as the library loads.
struct Kernel {
  Kernel(const char* name, void (*run)(Call)) : name(name), run(run), next(first) { first = this; }
  static const Kernel* find(const char* name, size_t length) {
    const Kernel* kernel = first;
    while (kernel && (strlen(kernel->name) != length || memcmp(kernel->name, name, length)))
      kernel = kernel->next;
    return kernel;
  }

  const char* name;
  void (*run)(Call);
  const Kernel* next;
  static inline const Kernel* first = nullptr;
};

#define KERNEL(name)                         \
  static void name(Call);                    \
  static Kernel name##_kernel(#name, &name); \
  static void name(Call call)

}  // namespace sgjax
