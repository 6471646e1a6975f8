// The one matmul, which every other kernel calls.
#pragma once

#include "call.h"

namespace sgjax {

// A tile of sums fills the registers: 16 with AVX2, and 32 with AVX-512 or NEON.
#if defined(__x86_64__) && LANES < 16
constexpr int kTileVectors = 2;
#else
constexpr int kTileVectors = 4;
#endif
constexpr int kTileRows = 6, kPanel = kTileVectors * LANES;

// Given by two strides, so that a transpose copies nothing.
struct Matrix {
  float* data = nullptr;
  Size row = 0, column = 1;

  float* operator[](Size i) const { return data + i * row; }
  Matrix from(Size i, Size j = 0) const { return {data + i * row + j * column, row, column}; }
  Matrix transposed() const { return {data, column, row}; }
};

// Rows of whole vectors, at a stride that spreads them over the cache.
struct ScratchMatrix : Matrix {
  ScratchMatrix(Size rows, Size columns) : memory(rows * stride(columns)) {
    data = memory;
    row = stride(columns);
  }
  static Size stride(Size columns) { return round_up(columns, 16) | 16; }
  Scratch<> memory;
};

// A right operand, as strips of kPanel columns. Its rows can be read in whole vectors.
struct Panels {
  const float* data;
  Size row, panel;

  Panels(const float* data, Size row, Size panel = kPanel) : data(data), row(row), panel(panel) {}
  Panels(const ScratchMatrix& b) : Panels(b.data, b.row) {}
};

// Makes Panels of any matrix. It copies if it must, or if `uses` rows of the left operand repay
// that.
class Packed : public Panels {
 public:
  Packed(Matrix b, Size rows, Size columns, Size uses);

 private:
  static bool copies(Matrix b, Size columns, Size uses);
  Scratch<> memory_;
};

// c [rows, columns] = start + a [rows, depth] b [depth, columns]. `start` may be c, a bias as a
// matrix whose rows have stride 0, or nothing.
void matmul(Size rows, Size columns, Size depth, const Matrix& a, const Panels& b, const Matrix& c,
            const Matrix& start = {});

// to [columns, rows] = from [rows, columns].
void transpose(Matrix to, Matrix from, Size rows, Size columns);

// sums [columns] += the rows of a.
void add_rows(float* sums, Matrix a, Size rows, Size columns);

}  // namespace sgjax
