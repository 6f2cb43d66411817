// The matrix products of a dense layer, by one block, with a small block of sums in each thread's
// registers. Rows are read four at a time. Nothing here synchronises.
#pragma once

#include "core/records.hpp"
#include "cuda/team.hpp"

namespace saltus::cuda {

struct alignas(16) Rows4 {
  float value[4];
};

// Columns of a tile of rows: either the data's own panels, or a buffer with one run for each
// column.
struct Tile {
  float* values;
  int columns, column_stride;
  Index panel_stride;

  SALTUS_FORMULA Rows4* at(int column, int row) const {
    constexpr int panel = panel_rows;
    float* first = values + row / panel * panel_stride + row % panel;
    return reinterpret_cast<Rows4*>(first + Index(column) * column_stride);
  }
};

// Weights as a product reads them: `units` results, each a sum of `depth` terms.
struct Matrix {
  const float* values;
  int units, depth, unit_stride, depth_stride;
  const float* bias;
};

// Neighbouring threads take neighbouring rows, so a warp reads one run of the tile, and one weight.
template <int M, class Finish>
SALTUS_FORMULA void multiply_blocks(const Matrix matrix, const Tile in, int quads, Finish finish) {
  const int blocks = (matrix.units + M - 1) / M;
  for (Index task = thread_index(); task < Index(blocks) * quads; task += block_threads) {
    const int row = int(unsigned(task) % quads) * 4, first = int(unsigned(task) / quads) * M;
    Rows4 sums[M];
    int offsets[M];
    for (int m = 0; m < M; ++m) {
      // Past the last unit, a thread repeats it and drops the result.
      const int unit = at_most(first + m, matrix.units - 1);
      const float start = matrix.bias ? matrix.bias[unit] : 0.0f;
      offsets[m] = unit * matrix.unit_stride;
      for (float& sum : sums[m].value) sum = start;
    }
    const Rows4* column = in.at(0, row);
    const float* weights = matrix.values;
    for (int k = 0; k < matrix.depth; ++k) {
      const Rows4 x = *column;
      for (int m = 0; m < M; ++m) {
        const float weight = weights[offsets[m]];
        for (int r = 0; r < 4; ++r) sums[m].value[r] += weight * x.value[r];
      }
      column += in.column_stride / 4;
      weights += matrix.depth_stride;
    }
    for (int m = 0; m < M; ++m) {
      if (first + m < matrix.units) finish(first + m, row, sums[m]);
    }
  }
}

// Multiplies the first `4 * quads` rows of a tile by a matrix. Each result goes to finish(unit,
// row, four values). Taller blocks load less, but only pay once they leave no thread idle.
template <class Finish>
SALTUS_FORMULA void multiply(const Matrix& matrix, const Tile& in, int quads, Finish finish) {
  const Index results = Index(matrix.units) * quads;
  if (results >= 8 * block_threads) return multiply_blocks<8>(matrix, in, quads, finish);
  if (results >= 3 * block_threads) return multiply_blocks<4>(matrix, in, quads, finish);
  multiply_blocks<1>(matrix, in, quads, finish);
}

// gradient[i][o] += in[i] . deltas[o]. Each weight has one owner, so no atomics are needed. Where a
// layer has too few weights to go round, several lanes split the rows and then add up.
SALTUS_FORMULA void add_gradient(const Tile in, const Tile deltas, int quads, float* gradient) {
  constexpr int side = 4;
  const int input_blocks = (in.columns + side - 1) / side;
  const int output_blocks = (deltas.columns + side - 1) / side;
  const Index blocks = Index(input_blocks) * output_blocks;
  int sharers = 1;
  while (sharers < warp_size && 2 * sharers * blocks <= block_threads) sharers *= 2;

  // All threads make the same number of rounds, because they exchange values.
  for (Index first = 0; first < blocks; first += block_threads / sharers) {
    const Index task = first + thread_index() / sharers;
    const int share = thread_index() % sharers;
    // A block's outputs lie `output_blocks` apart, so neighbouring threads take neighbouring ones.
    const int input = int(unsigned(task) / output_blocks) * side;
    const int output = int(unsigned(task) % output_blocks);
    float sums[side][side] = {};
    for (int quad = share; task < blocks && quad < quads; quad += sharers) {
      Rows4 left[side];
      for (int m = 0; m < side; ++m) left[m] = *in.at(at_most(input + m, in.columns - 1), 4 * quad);
      for (int n = 0; n < side; ++n) {
        const int column = at_most(output + n * output_blocks, deltas.columns - 1);
        const Rows4 right = *deltas.at(column, 4 * quad);
        for (int m = 0; m < side; ++m) {
          for (int r = 0; r < 4; ++r) sums[m][n] += left[m].value[r] * right.value[r];
        }
      }
    }
    for (int m = 0; m < side; ++m) {
      for (int n = 0; n < side; ++n) {
        const float total = sum_over_lanes(sums[m][n], sharers);
        const int column = output + n * output_blocks;
        if (share == 0 && input + m < in.columns && column < deltas.columns) {
          gradient[Index(input + m) * deltas.columns + column] += total;
        }
      }
    }
  }
}

}  // namespace saltus::cuda
