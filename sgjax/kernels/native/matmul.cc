#include "matmul.h"

#include "bfloat16.h"

namespace sgjax {

constexpr Size kDeepest = 256;  // So that a panel stays in the cache.

// A product with one panel. Its tiles lie one below the other, and each moves a, c and start on.
struct Strip {
  Size depth, columns;
  Matrix a;
  const float* b;
  Size b_row;
  Matrix c, start;
};

// to = start + sums, where the columns are no whole vectors.
static void store_ragged(Matrix to, Matrix start, Matrix sums, Size rows, Size columns) {
  for (Size i = 0; i < rows; i++) {
    if (start.data) add_to(sums[i], start[i], columns);
    copy(to[i], sums[i], columns);
  }
}

// With kWords, a and b hold the words of bfloat16.h.
template <bool kWords, int kRows, int kVectors>
static void tiles(Size count, Strip& strip) {
  const float *left = strip.a.data, *right = strip.b;
  const Size left_row = strip.a.row, left_step = strip.a.column, right_step = strip.b_row;
  const Size depth = strip.depth, columns = strip.columns;
  Matrix to = strip.c, from = strip.start;
  for (Size tile = 0; tile < count; tile++) {
    Vec sums[kRows][kVectors] = {};
    // The tile's part of c arrives while the sums are made.
    UNROLLED(int i = 0; i < kRows; i++) {
      for (int at = 0; at < kVectors * LANES; at += 16) __builtin_prefetch(to[i] + at, 1);
    }
    for (Size k = 0; k < depth; k++) {
      Vec across[kVectors];
      UNROLLED(int j = 0; j < kVectors; j++) across[j] = load(right + k * right_step + j * LANES);
      UNROLLED(int i = 0; i < kRows; i++) {
        Vec factor = splat(left[i * left_row + k * left_step]);
        UNROLLED(int j = 0; j < kVectors; j++) {
          sums[i][j] = kWords ? add_word_products(sums[i][j], factor, across[j])
                              : sums[i][j] + factor * across[j];
        }
      }
    }
    if (columns == kVectors * LANES) {
      UNROLLED(int i = 0; i < kRows; i++) {
        UNROLLED(int j = 0; j < kVectors; j++) {
          if (from.data) sums[i][j] += load(from[i] + j * LANES);
          store(to[i] + j * LANES, sums[i][j]);
        }
      }
    } else {
      // Part of a vector may take a call, and sums that outlived one would not stay in registers.
      float whole[kRows * kPanel];
      UNROLLED(int i = 0; i < kRows; i++) {
        UNROLLED(int j = 0; j < kVectors; j++) store(whole + i * kPanel + j * LANES, sums[i][j]);
      }
      store_ragged(to, from, {whole, kPanel}, kRows, columns);
    }
    to.data += kRows * to.row;
    if (from.data) from.data += kRows * from.row;
    left += kRows * left_row;
  }
  strip.a.data = const_cast<float*>(left);
  strip.c.data = to.data;
  strip.start.data = from.data;
}

using Tiles = void (*)(Size, Strip&);
template <bool kWords, int kVectors>
constexpr Tiles kByRows[kTileRows] = {tiles<kWords, 1, kVectors>, tiles<kWords, 2, kVectors>,
                                      tiles<kWords, 3, kVectors>, tiles<kWords, 4, kVectors>,
                                      tiles<kWords, 5, kVectors>, tiles<kWords, 6, kVectors>};
constexpr int kUpToThree = kTileVectors < 3 ? kTileVectors : 3;
template <bool kWords>
constexpr const Tiles* kByVectors[] = {kByRows<kWords, 1>, kByRows<kWords, 2>,
                                       kByRows<kWords, kUpToThree>, kByRows<kWords, kTileVectors>};

template <bool kWords>
static void multiply(Size rows, Size columns, Size depth, const Matrix& a, const Panels& b,
                     const Matrix& c, const Matrix& start) {
  Size full = rows / kTileRows, rest = rows % kTileRows;
  // A low tile is slow, so it shares its rows with the one before.
  const Size lower = full && rest && rest < 4 ? (kTileRows + rest) / 2 : 0;
  if (lower) {
    full--;
    rest += kTileRows - lower;
  }
  for (Size k = 0; k < depth; k += kDeepest) {
    for (Size j = 0; j < columns; j += kPanel) {
      const Size width = min(kPanel, columns - j);
      const Matrix from = k ? c.from(0, j) : start.data ? start.from(0, j) : start;
      const float* panel = b.data + j / kPanel * b.panel + k * b.row;
      Strip strip = {
          min(kDeepest, depth - k), width, a.from(0, k), panel, b.row, c.from(0, j), from};
      const Tiles* of_height = kByVectors<kWords>[(width - 1) / LANES];
      if (full) of_height[kTileRows - 1](full, strip);
      if (rest) of_height[rest - 1](1, strip);
      if (lower) of_height[lower - 1](1, strip);
    }
  }
}

void matmul(Size rows, Size columns, Size depth, const Matrix& a, const Panels& b, const Matrix& c,
            const Matrix& start) {
  if (b.precision == Precision::kFloat32)
    return multiply<false>(rows, columns, depth, a, b, c, start);
  if (!columns) return;
  constexpr bool kWords = kPerWord > 1;  // A word of one value needs no tiles of its own.
  const Size words = words_for(depth);
  if (a.column == 1) {
    ScratchMatrix left(rows, words);
    round_along(left, a, rows, depth);
    return multiply<kWords>(rows, columns, words, left, b, c, start);
  }
  ScratchMatrix left(words, rows);
  round_down(left, a.transposed(), depth, rows);
  multiply<kWords>(rows, columns, words, left.transposed(), b, c, start);
}

Size Packed::size_of_copy(Matrix b, Size rows, Size columns, Size uses, Precision precision) {
  if (precision == Precision::kBfloat16) return words_for(rows) * round_up(columns, kPanel);
  const bool copies =
      b.column != 1 || columns % LANES || (uses > 8 * kTileRows && b.row % 128 == 0);
  return copies ? rows * round_up(columns, kPanel) : 0;
}

Packed::Packed(Matrix b, Size rows, Size columns, Size uses, Precision wanted)
    : Panels(b.data, b.row), memory_(size_of_copy(b, rows, columns, uses, wanted)) {
  precision = wanted;
  if (!size_of_copy(b, rows, columns, uses, wanted)) return;
  const bool rounds = precision == Precision::kBfloat16;
  const Size depth = rounds ? words_for(rows) : rows;
  data = memory_;
  row = kPanel;
  panel = depth * kPanel;
  ScratchMatrix words(rounds && b.column != 1 ? kPanel : 0, depth);
  for (Size j = 0; j < columns; j += kPanel) {
    const Matrix to = {memory_ + j * depth, kPanel}, from = b.from(0, j);
    const Size width = min(kPanel, columns - j);
    if (width % LANES) memset(to.data, 0, panel * sizeof(float));
    if (from.column == 1 && rounds) {
      round_down(to, from, rows, width);
    } else if (from.column == 1) {
      for (Size i = 0; i < rows; i++) copy(to[i], from[i], width);
    } else if (rounds) {
      round_along(words, from.transposed(), width, rows);
      transpose(to, words, width, depth);
    } else {
      transpose(to, from.transposed(), width, depth);
    }
  }
}

// Interleaving a square's upper rows with its lower ones, once for each bit of an index,
// transposes it.
INLINE void transpose_square(Matrix to, Matrix from, Size rows, Size columns) {
  Vec v[LANES], mixed[LANES];
  UNROLLED(int i = 0; i < LANES; i++) v[i] = i < rows ? load(from[i], columns) : Vec{};
  UNROLLED(int bit = 1; bit < LANES; bit *= 2) {
    UNROLLED(int i = 0; i < LANES / 2; i++) {
      mixed[2 * i] = interleaved<0>(v[i], v[i + LANES / 2]);
      mixed[2 * i + 1] = interleaved<LANES / 2>(v[i], v[i + LANES / 2]);
    }
    UNROLLED(int i = 0; i < LANES; i++) v[i] = mixed[i];
  }
  UNROLLED(int i = 0; i < LANES; i++) {
    if (i < columns) store(to[i], v[i], rows);
  }
}

void transpose(Matrix to, Matrix from, Size rows, Size columns) {
  for (Size i = 0; i < rows; i += LANES) {
    for (Size j = 0; j < columns; j += LANES) {
      if (i + LANES <= rows && j + LANES <= columns) {
        transpose_square(to.from(j, i), from.from(i, j), LANES, LANES);
      } else {
        transpose_square(to.from(j, i), from.from(i, j), rows - i, columns - j);
      }
    }
  }
}

void add_rows(float* sums, Matrix a, Size rows, Size columns) {
  constexpr int kAtOnce = 4;
  Size i = 0;
  for (; i + kAtOnce <= rows; i += kAtOnce) {
    each_vector(columns, [&](Size at, Size count) ALWAYS_INLINE {
      Vec total = load(sums + at, count);
      UNROLLED(int n = 0; n < kAtOnce; n++) total += load(a[i + n] + at, count);
      store(sums + at, total, count);
    });
  }
  for (; i < rows; i++) add_to(sums, a[i], columns);
}

}  // namespace sgjax
