// What a kernel is given. Only ffi.cc knows XLA.
#pragma once

#include <new>

#include "vector.h"

namespace sgjax {

// A view of an array's sizes, or of those that a kernel expects.
struct Shape {
  constexpr Shape(Size rank, const Size* sizes) : rank(rank), sizes(sizes) {}
  // Only for a function's argument, since the list ends with the statement.
  Shape(std::initializer_list<Size> list) : Shape(list.size(), list.begin()) {}

  Size operator[](Size axis) const { return sizes[axis]; }
  Size last() const { return sizes[rank - 1]; }
  Size size() const {
    Size size = 1;
    for (Size axis = 0; axis < rank; axis++) size *= sizes[axis];
    return size;
  }

  Size rank;
  const Size* sizes;
};

constexpr Size kAny = -1;  // In an expected shape, it matches any size.
constexpr Shape kAnyShape(kAny, nullptr);

enum class Type { kFloat32, kInt32, kUint32, kBool, kOther };

template <class T>
inline constexpr Type kTypeOf = Type::kOther;
template <>
inline constexpr Type kTypeOf<float> = Type::kFloat32;
template <>
inline constexpr Type kTypeOf<int32_t> = Type::kInt32;
template <>
inline constexpr Type kTypeOf<uint32_t> = Type::kUint32;
template <>
inline constexpr Type kTypeOf<bool> = Type::kBool;

// An array as the caller gave it, dense and row-major. Python's None has the shape [0].
struct Buffer {
  void* data;
  Type type;
  Shape shape;
};

// A buffer whose type and shape have been checked. `data` is null if it has no values.
template <class T>
struct ArrayOf {
  explicit ArrayOf(const Buffer& buffer)
      : data(buffer.shape.size() ? static_cast<T*>(buffer.data) : nullptr), shape(buffer.shape) {}

  Size size() const { return shape.size(); }
  T* zeroed() const {
    if (data) memset(data, 0, size() * sizeof(T));
    return data;
  }

  T* data;
  Shape shape;
};
using Array = ArrayOf<float>;

// Throws std::invalid_argument with the rule, unless it holds.
void require(bool holds, const char* rule);

// A call's arguments, or its results, which are taken in turn.
struct Buffers {
  const Buffer& take(Type type, Shape expected, bool may_be_none);

  const char* role;  // "argument" or "result"
  const Buffer* all;
  Size count, taken = 0;
};

// A kernel takes its arguments, results and options in the order that its Python caller lists them,
// and says of each array what it must be. A wrong or missing one throws std::invalid_argument.
// A backward kernel gets its forward kernel's arguments, what that saved, and the cotangents.
class Call {
 public:
  Call(Buffers arguments, Buffers results, const double* options, Size option_count)
      : arguments_(arguments), results_(results), options_(options), option_count_(option_count) {}

  template <class T = float>
  ArrayOf<T> argument(Shape expected) {
    return ArrayOf<T>(arguments_.take(kTypeOf<T>, expected, false));
  }
  template <class T = float>
  ArrayOf<T> optional_argument(Shape expected) {
    return ArrayOf<T>(arguments_.take(kTypeOf<T>, expected, true));
  }
  Array result(Shape expected) { return Array(results_.take(Type::kFloat32, expected, false)); }
  Array optional_result(Shape expected) {
    return Array(results_.take(Type::kFloat32, expected, true));
  }
  double option();
  void skip_arguments(Size count);
  void check_all_taken() const;

 private:
  Buffers arguments_, results_;
  const double* options_;
  Size option_count_, options_taken_ = 0;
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

// The C++ form of kernels.dropout.Mask. It takes the arguments `seed`, `rate` and `token_seeds`,
// which has one value for each of so many `tokens`, and the option `stream`.
struct Dropout {
  Dropout(Call& call, Size tokens) {
    const uint32_t* step_seed = call.optional_argument<uint32_t>({}).data;
    const float* rate = call.optional_argument({}).data;
    token_seeds = call.optional_argument<uint32_t>({tokens}).data;
    uint32_t stream = call.option();
    if (!rate) return;
    require(step_seed, "a dropout rate needs a seed");
    seed = hash_bits(*step_seed, stream);
    threshold = *rate * 0x1p24f;
    gain = 1 / (1 - *rate);
  }
  INLINE Ints kept(Bits elements) const {
    return (Ints)(hash_bits(seed, elements) >> 8) >= threshold;
  }
  // The counter of a token's first value, in an array that has `width` values for each token.
  uint32_t first_counter(Size token, Size width) const {
    return token_seeds ? token_seeds[token] : token * width;
  }
  // `first` is the counter of x's first lane.
  INLINE Vec operator()(Vec x, Size first) const {
    if (!threshold) return x * gain;
    return kept(lane_numbers() + uint32_t(first)) ? x * gain : Vec{};
  }

  const uint32_t* token_seeds;
  uint32_t seed = 0;
  int32_t threshold = 0;  // At 0 everything is kept.
  float gain = 1;
};

// The kernels form a list, which each joins as the library loads.
struct Kernel {
  Kernel(const char* name, void (*run)(Call&)) : name(name), run(run), next(first) { first = this; }
  static const Kernel* find(const char* name, size_t length) {
    const Kernel* kernel = first;
    while (kernel && (strlen(kernel->name) != length || memcmp(kernel->name, name, length)))
      kernel = kernel->next;
    return kernel;
  }

  const char* name;
  void (*run)(Call&);
  const Kernel* next;
  static inline const Kernel* first = nullptr;
};

#define KERNEL(name)                         \
  static void name(Call&);                   \
  static Kernel name##_kernel(#name, &name); \
  static void name(Call& call)

}  // namespace sgjax
