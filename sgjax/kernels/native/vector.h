// Vectors of floats in the extension that GCC and Clang share, and the functions we need of them.
// No function here turns a NaN into a number, so a run that diverges is seen to.
#pragma once

#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <utility>

#ifndef LANES
#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif
#endif

// The sanitizers do not see what a masked load or store touches.
#if defined(__AVX512F__) && LANES == 16 && !defined(WITHOUT_MASKS)
#define HAS_MASKS
#endif

#define ALWAYS_INLINE __attribute__((always_inline))
#define INLINE inline ALWAYS_INLINE
#define UNROLLED _Pragma("GCC unroll 16") for

namespace sgjax {

using Size = int64_t;
typedef float Vec __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));

INLINE Size min(Size a, Size b) { return a < b ? a : b; }
INLINE Size round_up(Size n, Size unit) { return (n + unit - 1) / unit * unit; }
INLINE Vec splat(float x) { return x - Vec{}; }

// The first `count` values, or all lanes if there are more. The other lanes are zero.
template <class V = Vec, class T>
INLINE V load(const T* from, Size count = LANES) {
  V v = {};
  if (count >= LANES) {
    memcpy(&v, from, sizeof v);
    return v;
  }
#ifdef HAS_MASKS
  return (V)__builtin_ia32_loadups512_mask((const float*)from, Vec{}, (1u << count) - 1);
#else
  T few[LANES] = {};
  memcpy(few, from, count * sizeof(T));
  memcpy(&v, few, sizeof v);
  return v;
#endif
}

INLINE void store(float* to, Vec v, Size count = LANES) {
  if (count >= LANES) {
    memcpy(to, &v, sizeof v);
    return;
  }
#ifdef HAS_MASKS
  __builtin_ia32_storeups512_mask(to, v, (1u << count) - 1);
#else
  float few[LANES];
  memcpy(few, &v, sizeof v);
  memcpy(to, few, count * sizeof(float));
#endif
}

template <int kFirst, int... kLanes>
INLINE Vec interleaved(Vec a, Vec b, std::integer_sequence<int, kLanes...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (kFirst + kLanes / 2 + kLanes % 2 * LANES)...);
#else
  return __builtin_shuffle(a, b, Ints{(kFirst + kLanes / 2 + kLanes % 2 * LANES)...});
#endif
}

// a[kFirst], b[kFirst], a[kFirst + 1], b[kFirst + 1], and so on.
template <int kFirst>
INLINE Vec interleaved(Vec a, Vec b) {
  return interleaved<kFirst>(a, b, std::make_integer_sequence<int, LANES>());
}

// Calls body(offset, count) for each vector of `size` values. Only the last count is not constant,
// provided that the body is ALWAYS_INLINE.
template <class Body>
INLINE void each_vector(Size size, Body body) {
  Size at = 0;
  for (; at + LANES <= size; at += LANES) body(at, LANES);
  if (at < size) body(at, size - at);
}

INLINE void copy(float* to, const float* from, Size size) {
  each_vector(size, [&](Size at, Size count) ALWAYS_INLINE {
    store(to + at, load(from + at, count), count);
  });
}

INLINE void add_to(float* to, const float* from, Size size, float factor = 1) {
  each_vector(size, [&](Size at, Size count) ALWAYS_INLINE {
    store(to + at, load(to + at, count) + load(from + at, count) * factor, count);
  });
}

// For values that are about to be read in an order that the processor cannot foresee.
INLINE void prefetch(const float* from, Size size) {
  for (Size at = 0; at < size; at += 16) __builtin_prefetch(from + at, 0, 2);
}

INLINE float sum(Vec v) {
  typedef float Four __attribute__((vector_size(16)));
  Four parts[LANES / 4];
  memcpy(parts, &v, sizeof v);
  for (int i = 1; i < LANES / 4; i++) parts[0] += parts[i];
  return (parts[0][0] + parts[0][2]) + (parts[0][1] + parts[0][3]);
}

INLINE float dot(const float* a, const float* b, Size size) {
  Vec products = {};
  each_vector(size, [&](Size at, Size count) ALWAYS_INLINE {
    products += load(a + at, count) * load(b + at, count);
  });
  return sum(products);
}

INLINE float largest(Vec v) {
  float found = v[0];
  UNROLLED(int lane = 1; lane < LANES; lane++) found = v[lane] > found ? v[lane] : found;
  return found;
}

INLINE Bits lane_numbers() {
  static const uint32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<Bits>(numbers);
}

// Several vectors that take each step of a formula together. One alone would wait on its own
// results.
constexpr int kGroup = 4;

constexpr float kLog2E = 1.44269504f;

// In place, for x up to 127, as 2^n 2^r with Chebyshev's polynomial for 2^r. It is 0 below -125.
template <int kGroup>
INLINE void exp2(Vec* x) {
  const float rounder = 0x1.8p23f;  // Adding it leaves the nearest integer in the low bits.
  Vec shifted[kGroup], r[kGroup], series[kGroup];
  UNROLLED(int i = 0; i < kGroup; i++) shifted[i] = x[i] + rounder;
  UNROLLED(int i = 0; i < kGroup; i++) r[i] = x[i] - (shifted[i] - rounder);
  UNROLLED(int i = 0; i < kGroup; i++) series[i] = r[i] * 1.3390863e-3f + 9.6760319e-3f;
  UNROLLED(float term : {5.5503571e-2f, 0.24022107f, 0.69314719f, 1.0000001f}) {
    UNROLLED(int i = 0; i < kGroup; i++) series[i] = series[i] * r[i] + term;
  }
  UNROLLED(int i = 0; i < kGroup; i++) {
    Vec power = (Vec)(((Bits)shifted[i] << 23) + 0x3f800000u);
    x[i] = x[i] < -125.f ? Vec{} : series[i] * power;
  }
}

INLINE Vec exp(Vec x) {
  x *= kLog2E;
  exp2<1>(&x);
  return x;
}

// Three of Newton's steps, from a guess that halves the exponent. At 0 it is large and finite.
INLINE Vec inverse_sqrt(Vec x) {
  Vec y = (Vec)(0x5f375a86u - ((Bits)x >> 1));
  for (int step = 0; step < 3; step++) y *= 1.5f - 0.5f * x * y * y;
  return y;
}

INLINE Vec abs(Vec x) { return (Vec)((Bits)x & 0x7fffffffu); }

template <int kGroup>
INLINE void sigmoid(Vec* x) {
  UNROLLED(int i = 0; i < kGroup; i++) x[i] = (x[i] < -87.f ? splat(-87.f) : x[i]) * -kLog2E;
  exp2<kGroup>(x);
  UNROLLED(int i = 0; i < kGroup; i++) x[i] = 1.f / (1.f + x[i]);
}

INLINE Vec sigmoid(Vec x) {
  sigmoid<1>(&x);
  return x;
}
INLINE Vec tanh(Vec x) { return 2.f * sigmoid(2.f * x) - 1.f; }

struct Activated {
  Vec value[kGroup], slope[kGroup];
};

// The normal distribution's tail is formula 26.2.17 of Abramowitz and Stegun, good to 7.5e-8.
INLINE void gelu(const Vec* x, Activated& out) {
  Vec density[kGroup], t[kGroup], tail[kGroup];
  const float log_norm = 1.32574806f;  // log2(sqrt(2 pi))
  UNROLLED(int i = 0; i < kGroup; i++) density[i] = x[i] * x[i] * (-0.5f * kLog2E) - log_norm;
  exp2<kGroup>(density);
  UNROLLED(int i = 0; i < kGroup; i++) t[i] = 1.f / (1.f + 0.2316419f * abs(x[i]));
  UNROLLED(int i = 0; i < kGroup; i++) tail[i] = t[i] * 1.330274429f - 1.821255978f;
  UNROLLED(float term : {1.781477937f, -0.356563782f, 0.319381530f}) {
    UNROLLED(int i = 0; i < kGroup; i++) tail[i] = tail[i] * t[i] + term;
  }
  UNROLLED(int i = 0; i < kGroup; i++) tail[i] *= density[i] * t[i];
  UNROLLED(int i = 0; i < kGroup; i++) {
    Vec below = x[i] < 0.f ? tail[i] : 1.f - tail[i];
    out.value[i] = x[i] * below;
    out.slope[i] = below + x[i] * density[i];
  }
}

INLINE void silu(const Vec* x, Activated& out) {
  Vec s[kGroup];
  UNROLLED(int i = 0; i < kGroup; i++) s[i] = x[i];
  sigmoid<kGroup>(s);
  UNROLLED(int i = 0; i < kGroup; i++) {
    out.value[i] = x[i] * s[i];
    out.slope[i] = s[i] + out.value[i] * (1.f - s[i]);
  }
}

// The C++ form of prng.hash_bits, for one counter or a vector of them.
template <class T>
INLINE T hash_bits(uint32_t seed, T counter) {
  T bits = counter * 0x9E3779B9u + seed;
  bits = (bits ^ (bits >> 16)) * 0x85EBCA6Bu;
  bits = (bits ^ (bits >> 13)) * 0xC2B2AE35u;
  return bits ^ (bits >> 16);
}

}  // namespace sgjax
