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

// Of a matmul's operands. Its sums are always float32.
enum class Precision { kFloat32, kBfloat16 };

// Takes the option `rounds`.
inline Precision precision_of(Call& call) {
  return call.option() ? Precision::kBfloat16 : Precision::kFloat32;
}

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
  Precision precision = Precision::kFloat32;

  Panels(const float* data, Size row, Size panel = kPanel) : data(data), row(row), panel(panel) {}
  Panels(const ScratchMatrix& b) : Panels(b.data, b.row) {}
};

// Makes Panels of any matrix. It copies if it must, or if `uses` rows of the left operand repay
// that.
class Packed : public Panels {
 public:
  Packed(Matrix b, Size rows, Size columns, Size uses, Precision precision);

 private:
  static Size size_of_copy(Matrix b, Size rows, Size columns, Size uses, Precision precision);
  Scratch<> memory_;
};

// c [rows, columns] = start + a [rows, depth] b [depth, columns], in b's precision. `start` may be
// c, a bias as a matrix whose rows have stride 0, or nothing.
void matmul(Size rows, Size columns, Size depth, const Matrix& a, const Panels& b, const Matrix& c,
            const Matrix& start = {});

// to [columns, rows] = from [rows, columns].
void transpose(Matrix to, Matrix from, Size rows, Size columns);

// sums [columns] += the rows of a.
void add_rows(float* sums, Matrix a, Size rows, Size columns);

// Calls body(first, count) for blocks of about equal size, of at most `most` rows.
template <class Body>
void each_block(Size rows, Size most, Body body) {
  Size blocks = (rows + most - 1) / most;
  Size size = blocks ? min(most, round_up((rows + blocks - 1) / blocks, kTileRows)) : 0;
  for (Size first = 0; first < rows; first += size) body(first, min(size, rows - first));
}

}  // namespace sgjax
