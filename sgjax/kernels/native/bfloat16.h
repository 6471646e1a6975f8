// Rounds the operands of a matmul to bfloat16. They are stored in 32-bit words, typed as floats.
// Where the processor multiplies pairs, a word holds two neighbours along the depth. Elsewhere it
// holds one, which is multiplied as a float32.
#pragma once

#include "matmul.h"

// Only AMD's processors have SSE4a. Intel's do these products no faster than those of float32.
#if defined(__AVX512BF16__) && defined(__SSE4A__) && LANES == 16
#define MULTIPLIES_PAIRS
#include <immintrin.h>
#endif

namespace sgjax {

#ifdef MULTIPLIES_PAIRS

constexpr Size kPerWord = 2;

INLINE Vec add_word_products(Vec sums, Vec a, Vec b) {
  return _mm512_dpbf16_ps(sums, (__m512bh)a, (__m512bh)b);
}

// The words of the first `count` values of a row.
INLINE Vec words_along(const float* row, Size count) {
  Vec later = count > LANES ? load(row + LANES, count - LANES) : Vec{};
  return (Vec)_mm512_cvtne2ps_pbh(later, load(row, count));
}

// The words of the first `count` columns of a row and the next, which may be null.
INLINE Vec words_down(const float* row, const float* next, Size count) {
  Vec halves = (Vec)_mm512_cvtne2ps_pbh(next ? load(next, count) : Vec{}, load(row, count));
  // Word n takes the 16-bit elements n and 16 + n.
  const Bits order = lane_numbers() | (lane_numbers() + LANES) << 16;
  return (Vec)_mm512_permutexvar_epi16((__m512i)order, (__m512i)halves);
}

#else

constexpr Size kPerWord = 1;

INLINE Vec add_word_products(Vec sums, Vec a, Vec b) { return sums + a * b; }

// To the nearest, and at a tie to the even one.
INLINE Vec words_along(const float* row, Size count) {
  const Vec x = load(row, count);
  const Bits bits = (Bits)x;
  const Vec rounded = (Vec)((bits + 0x7fffu + (bits >> 16 & 1u)) & 0xffff0000u);
  return x == x ? rounded : x;
}

INLINE Vec words_down(const float* row, const float*, Size count) {
  return words_along(row, count);
}

#endif

INLINE Size words_for(Size depth) { return (depth + kPerWord - 1) / kPerWord; }

// to [rows, words] from from [rows, depth]. The rows of `to` are whole vectors.
inline void round_along(Matrix to, Matrix from, Size rows, Size depth) {
  constexpr Size kAtOnce = kPerWord * LANES;
  for (Size i = 0; i < rows; i++) {
    Size k = 0;
    for (; k + kAtOnce <= depth; k += kAtOnce)
      store(to[i] + k / kPerWord, words_along(from[i] + k, kAtOnce));
    if (k < depth) store(to[i] + k / kPerWord, words_along(from[i] + k, depth - k));
  }
}

// to [words, columns] from from [depth, columns]. The rows of `to` are whole vectors.
inline void round_down(Matrix to, Matrix from, Size depth, Size columns) {
  for (Size k = 0; k < depth; k += kPerWord) {
    const float *row = from[k], *next = k + 1 < depth ? from[k + 1] : nullptr;
    float* words = to[k / kPerWord];
    each_vector(columns, [&](Size at, Size count) ALWAYS_INLINE {
      store(words + at, words_down(row + at, next ? next + at : nullptr, count));
    });
  }
}

}  // namespace sgjax
