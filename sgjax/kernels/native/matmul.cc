#include "matmul.h"

namespace sgjax {

constexpr Size kDeepest = 256;  // So that a panel stays in the first cache.

// `count` tiles, one below the other. Afterwards a, c and start lie below the last.
template <int kRows, int kVectors>
static void tiles(Size count, Size depth, Matrix& a, const Panels& b, Matrix& c, Matrix& start) {
  const float *left = a.data, *right = b.data;
  const Size left_row = a.row, left_step = a.column, right_step = b.row;
  Matrix to = c, from = start;
  for (Size tile = 0; tile < count; tile++) {
    Vec sums[kRows][kVectors] = {};
    if (from.data) {
      UNROLLED(int i = 0; i < kRows; i++) {
        UNROLLED(int j = 0; j < kVectors; j++) sums[i][j] = load(from.data + j * LANES);
        from.data += from.row;
      }
    }
    for (Size k = 0; k < depth; k++) {
      Vec across[kVectors];
      UNROLLED(int j = 0; j < kVectors; j++) across[j] = load(right + k * right_step + j * LANES);
      UNROLLED(int i = 0; i < kRows; i++) {
        Vec factor = splat(left[i * left_row + k * left_step]);
        UNROLLED(int j = 0; j < kVectors; j++) sums[i][j] += factor * across[j];
      }
    }
    UNROLLED(int i = 0; i < kRows; i++) {
      UNROLLED(int j = 0; j < kVectors; j++) store(to.data + j * LANES, sums[i][j]);
      to.data += to.row;
    }
    left += kRows * left_row;
  }
  a.data = const_cast<float*>(left);
  c.data = to.data;
  start.data = from.data;
}

using Tiles = decltype(&tiles<1, 1>);
template <int kVectors>
constexpr Tiles kByRows[kTileRows] = {tiles<1, kVectors>, tiles<2, kVectors>, tiles<3, kVectors>,
                                      tiles<4, kVectors>, tiles<5, kVectors>, tiles<6, kVectors>};
constexpr int kUpToThree = kTileVectors < 3 ? kTileVectors : 3;
constexpr const Tiles* kByVectors[] = {kByRows<1>, kByRows<2>, kByRows<kUpToThree>,
                                       kByRows<kTileVectors>};

// All rows of up to kPanel columns, in whole vectors.
INLINE void strip(Size rows, Size columns, Size depth, Matrix a, Panels b, Matrix c, Matrix start) {
  const Tiles* of_height = kByVectors[(columns - 1) / LANES];
  Size full = rows / kTileRows, rest = rows % kTileRows;
  // A low tile is slow, so it shares its rows with the one before.
  Size lower = full && rest && rest < 4 ? (kTileRows + rest) / 2 : 0;
  if (lower) {
    full--;
    rest += kTileRows - lower;
  }
  if (full) of_height[kTileRows - 1](full, depth, a, b, c, start);
  if (rest) of_height[rest - 1](1, depth, a, b, c, start);
  if (lower) of_height[lower - 1](1, depth, a, b, c, start);
}

static void ragged_strip(Size rows, Size columns, Size depth, Matrix a, Panels b, Matrix c,
                         Matrix start) {
  float memory[kTileRows * kPanel] = {};
  Matrix whole = {memory, kPanel};
  for (Size first = 0; first < rows; first += kTileRows) {
    Size height = min(kTileRows, rows - first);
    for (Size i = 0; i < height && start.data; i++) copy(whole[i], start[first + i], columns);
    strip(height, columns, depth, a.from(first), b, whole, start.data ? whole : start);
    for (Size i = 0; i < height; i++) copy(c[first + i], whole[i], columns);
  }
}

void matmul(Size rows, Size columns, Size depth, const Matrix& a, const Panels& b, const Matrix& c,
            const Matrix& start) {
  for (Size k = 0; k < depth; k += kDeepest) {
    for (Size j = 0; j < columns; j += kPanel) {
      Size width = min(kPanel, columns - j), part = min(kDeepest, depth - k);
      Panels panel(b.data + j / kPanel * b.panel + k * b.row, b.row);
      Matrix from = k ? c.from(0, j) : start.data ? start.from(0, j) : start;
      if (width % LANES) {
        ragged_strip(rows, width, part, a.from(0, k), panel, c.from(0, j), from);
      } else {
        strip(rows, width, part, a.from(0, k), panel, c.from(0, j), from);
      }
    }
  }
}

bool Packed::copies(Matrix b, Size columns, Size uses) {
  return b.column != 1 || columns % LANES || (uses > 8 * kTileRows && b.row % 128 == 0);
}

Packed::Packed(Matrix b, Size rows, Size columns, Size uses)
    : Panels(b.data, b.row),
      memory_(copies(b, columns, uses) ? rows * round_up(columns, kPanel) : 0) {
  if (!copies(b, columns, uses)) return;
  data = memory_;
  row = kPanel;
  panel = rows * kPanel;
  for (Size j = 0; j < columns; j += kPanel) {
    Matrix to = {memory_ + j * rows, kPanel}, from = b.from(0, j);
    Size width = min(kPanel, columns - j);
    if (width < kPanel) memset(to.data, 0, panel * sizeof(float));
    if (from.column == 1) {
      for (Size i = 0; i < rows; i++) copy(to[i], from[i], width);
    } else {
      transpose(to, from.transposed(), width, rows);
    }
  }
}

void transpose(Matrix to, Matrix from, Size rows, Size columns) {
  typedef float Four __attribute__((vector_size(16)));
  Size i = 0, whole = columns / 4 * 4;
  for (; i + 4 <= rows; i += 4) {
    for (Size j = 0; j < whole; j += 4) {
      Four v[4];
      UNROLLED(int n = 0; n < 4; n++) memcpy(&v[n], from[i + n] + j, sizeof(Four));
      UNROLLED(int round = 0; round < 2; round++) {  // Interleaving twice transposes.
        Four a = v[0], b = v[1], c = v[2], d = v[3];
        v[0] = Four{a[0], c[0], a[1], c[1]};
        v[1] = Four{a[2], c[2], a[3], c[3]};
        v[2] = Four{b[0], d[0], b[1], d[1]};
        v[3] = Four{b[2], d[2], b[3], d[3]};
      }
      UNROLLED(int n = 0; n < 4; n++) memcpy(to[j + n] + i, &v[n], sizeof(Four));
    }
  }
  for (Size row = 0; row < rows; row++)
    for (Size j = row < i ? whole : 0; j < columns; j++) to[j][row] = from[row][j];
}

void add_rows(float* sums, Matrix a, Size rows, Size columns) {
  each_vector(columns, [&](Size at, Size count) ALWAYS_INLINE {
    Vec even = {}, odd = {};
    Size i = 0;
    for (; i + 1 < rows; i += 2) {
      even += load(a[i] + at, count);
      odd += load(a[i + 1] + at, count);
    }
    if (i < rows) even += load(a[i] + at, count);
    store(sums + at, load(sums + at, count) + even + odd, count);
  });
}

}  // namespace sgjax
