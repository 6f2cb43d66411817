// The matrix products of a dense layer, in register blocks.
//
// Rows lie along the lanes, so no layer width is ever padded. A panel is [column][panel_rows], and
// a tile is a run of panels.
#pragma once

#include "cpu/simd.hpp"

#define SALTUS_UNROLLED __attribute__((always_inline))

namespace saltus {
inline namespace SALTUS_ISA {

// A block's sums, its vectors of one operand and a scalar of the other must all fit in registers.
inline constexpr int block_units = 6;
inline constexpr int block_vectors = vector_registers == 32 ? 4 : 2;
inline constexpr int dot_inputs = vector_registers == 32 ? 6 : 3, dot_outputs = 4;

// Splits `count` units into the fewest blocks of at most Max, as evenly as possible, since a last
// block of one or two would wait on latency. Calls visit(size, first unit, end unit) for the two
// runs of equal blocks.
template <int Max, class Visitor>
SALTUS_FORMULA void in_blocks(Index count, Visitor visit) {
  const Index blocks = ceil_div(count, Max);
  Index size = Max;
  while ((size - 1) * blocks >= count) --size;  // A division would cost as much as a small block.
  const Index boundary = (count - (size - 1) * blocks) * size;
  for (int run = 0; run < 2; ++run) {
    const Index first = run ? boundary : 0, end = run ? count : boundary;
    if (first < end) with_constant<Max>(size - run, [&](auto units) { visit(units, first, end); });
  }
}

// sums[m][v] += scalars[m, k] * vectors[k, v], over k.
template <int M, int V>
SALTUS_FORMULA void accumulate(Vec (&sums)[M][V], const float* scalars, Index unit_stride,
                               Index depth_stride, const float* vectors, Index depth) {
  const auto add = [&](Vec(&to)[M][V]) SALTUS_UNROLLED {
    Vec operand[V];
    unrolled<V>([&](auto v) SALTUS_UNROLLED { operand[v] = load(vectors + v * lanes); });
    unrolled<M>([&](auto m) SALTUS_UNROLLED {
      const Vec scalar = splat<Vec>(scalars[m * unit_stride]);
      unrolled<V>([&](auto v) SALTUS_UNROLLED { to[m][v] += scalar * operand[v]; });
    });
    scalars += depth_stride;
    vectors += panel_rows;
  };
  if constexpr (M == 1) {
    // One unit has too few sums to hide the latency, so odd terms get sums of their own.
    Vec odd[M][V] = {};
    for (; depth > 1; depth -= 2) add(sums), add(odd);
    if (depth) add(sums);
    unrolled<V>([&](auto v) SALTUS_UNROLLED { sums[0][v] += odd[0][v]; });
  } else {
    do add(sums);
    while (--depth);
  }
}

// Weights as a product reads them: `units` results, each a sum of `depth` terms.
struct Matrix {
  const float* values;
  Index units, depth, unit_stride, depth_stride;
  const float* bias = nullptr;
  bool packed = false;  // then `values` is [block][depth][unit in block], and strides are unused
};

// Copies a matrix so that each block reads one contiguous run. Strided reads of a wide layer fall
// into few cache sets and use a fraction of each line.
inline Matrix pack(Matrix matrix, float* packed) {
  in_blocks<block_units>(matrix.units, [&](auto units, Index first, Index end) {
    for (Index unit = first; unit < end; unit += units) {
      for (Index k = 0; k < matrix.depth; ++k) {
        const float* from = matrix.values + unit * matrix.unit_stride + k * matrix.depth_stride;
        float* to = packed + unit * matrix.depth + k * units;
        unrolled<units>([&](auto m) SALTUS_UNROLLED { to[m] = from[m * matrix.unit_stride]; });
      }
    }
  });
  matrix.values = packed;
  matrix.packed = true;
  return matrix;
}

template <int M, int V, class Finish>
[[gnu::noinline]] void multiply_blocks(const Matrix& weights, Index first, Index end,
                                       const float* in, Index row, Finish finish) {
  const Matrix matrix = weights;
  const Index unit_stride = matrix.packed ? 1 : matrix.unit_stride;
  const Index depth_stride = matrix.packed ? M : matrix.depth_stride;
  const Index block_stride = matrix.packed ? matrix.depth : unit_stride;
  for (Index unit = first; unit < end; unit += M) {
    Vec sums[M][V];
    unrolled<M>([&](auto m) SALTUS_UNROLLED {
      const Vec start = matrix.bias ? splat<Vec>(matrix.bias[unit + m]) : Vec{};
      unrolled<V>([&](auto v) SALTUS_UNROLLED { sums[m][v] = start; });
    });
    accumulate(sums, matrix.values + unit * block_stride, unit_stride, depth_stride, in + row,
               matrix.depth);
    unrolled<M>([&](auto m) SALTUS_UNROLLED {
      unrolled<V>([&](auto v) SALTUS_UNROLLED {
        finish((unit + m) * panel_rows + row + v * lanes, sums[m][v]);
      });
    });
  }
}

// Multiplies the first `vectors` of a panel by a matrix. Each result goes, still in its register,
// to finish(its offset in the output panel, value).
template <class Finish>
void multiply(const Matrix& matrix, const float* in, Index vectors, Finish finish) {
  in_blocks<block_units>(matrix.units, [&](auto units, Index first, Index end) {
    Index v = 0;
    for (; v + block_vectors <= vectors; v += block_vectors) {
      multiply_blocks<units, block_vectors>(matrix, first, end, in, v * lanes, finish);
    }
    with_constant<block_vectors - 1>(vectors - v, [&](auto rest) {
      multiply_blocks<units, rest>(matrix, first, end, in, v * lanes, finish);
    });
  });
}

// The same sums, to the bit, for a panel's first row alone, with the units along the lanes of `V`.
// The matrix must be unpacked, with a `unit_stride` of 1. Each sum fills a vector of `out`.
template <class V>
[[gnu::noinline]] void multiply_one_row(const Matrix& matrix, const float* in, float* out) {
  constexpr Index width = sizeof(V) / sizeof(float), most = 6;
  for (Index unit = 0; unit < matrix.units; unit += most * width) {
    with_constant<most>(at_most(ceil_div(matrix.units - unit, width), most), [&](auto count) {
      V sums[count];
      // The last vector overlaps the one before, so that nothing is read past a row's end.
      const auto first = [&](Index v) SALTUS_UNROLLED {
        return at_most(unit + v * width, matrix.units - width);
      };
      unrolled<count>([&](auto v) SALTUS_UNROLLED {
        sums[v] = matrix.bias ? load<V>(matrix.bias + first(v)) : V{};
      });
      for (Index k = 0; k < matrix.depth; ++k) {
        const float* row = matrix.values + k * matrix.depth_stride;
        const V scalar = splat<V>(in[k * panel_rows]);
        unrolled<count>([&](auto v)
                            SALTUS_UNROLLED { sums[v] += scalar * load<V>(row + first(v)); });
      }
      unrolled<count>([&](auto v) SALTUS_UNROLLED {
        float values[width];
        store(values, sums[v]);
        float* to = out + first(v) * panel_rows;
        for (Index u = 0; u < width; ++u) store(to + u * panel_rows, splat<Vec>(values[u]));
      });
    });
  }
}

// The leading columns of a tile.
struct Tile {
  const float* values;
  Index columns, panel_stride;
};

// Adds the sums over the lanes of an M by N block to a matrix whose rows are `stride` apart.
template <int M, int N>
SALTUS_FORMULA void add_lane_sums(const Vec (&sums)[ceil_div(M * N, 4) * 4], float* corner,
                                  Index stride) {
  unrolled<ceil_div(M * N, 4)>([&](auto q) SALTUS_UNROLLED {
    const Quad four = lane_sums(sums[4 * q], sums[4 * q + 1], sums[4 * q + 2], sums[4 * q + 3]);
    if constexpr (N == 4) {
      store(corner + q * stride, load<Quad>(corner + q * stride) + four);
    } else {
      unrolled<4>([&](auto lane) SALTUS_UNROLLED {
        constexpr int flat = 4 * decltype(q)::value + lane;
        if constexpr (flat < M * N) corner[flat / N * stride + flat % N] += four[+lane];
      });
    }
  });
}

template <int M, int N>
[[gnu::noinline]] void dot_blocks(Tile in, Index first, Index end, Tile deltas, Index first_output,
                                  Index end_output, Index vectors, float* gradient) {
  for (Index input = first; input < end; input += M) {
    for (Index output = first_output; output < end_output; output += N) {
      Vec sums[ceil_div(M * N, 4) * 4] = {};
      const float* left = in.values + input * panel_rows;
      const float* right = deltas.values + output * panel_rows;
      for (Index remaining = vectors; remaining > 0; remaining -= panel_vectors) {
        const Index rows = at_most(remaining * lanes, panel_rows);
#pragma GCC unroll 1
        for (Index row = 0; row < rows; row += lanes) {
          Vec operand[M];
          unrolled<M>([&](auto m)
                          SALTUS_UNROLLED { operand[m] = load(left + m * panel_rows + row); });
          unrolled<N>([&](auto n) SALTUS_UNROLLED {
            const Vec delta = load(right + n * panel_rows + row);
            unrolled<M>([&](auto m) SALTUS_UNROLLED { sums[m * N + n] += operand[m] * delta; });
          });
        }
        left += in.panel_stride;
        right += deltas.panel_stride;
      }

      add_lane_sums<M, N>(sums, gradient + input * deltas.columns + output, deltas.columns);
    }
  }
}

// gradient[i][o] += in[i] . deltas[o], as dot products along the lanes. It pads nothing, but each
// weight pays for one sum across lanes, so it suits narrow layers and long tiles.
inline void add_gradient_by_dots(Tile in, Tile deltas, Index vectors, float* gradient) {
  const Index whole = deltas.columns / dot_outputs * dot_outputs;
  in_blocks<dot_inputs>(in.columns, [&](auto inputs, Index first, Index end) {
    if (whole) dot_blocks<inputs, dot_outputs>(in, first, end, deltas, 0, whole, vectors, gradient);
    with_constant<dot_outputs - 1>(deltas.columns - whole, [&](auto rest) {
      dot_blocks<inputs, rest>(in, first, end, deltas, whole, deltas.columns, vectors, gradient);
    });
  });
}

// Turns up to `panel_rows` columns of a tile, from `first` on, into [row][panel_rows], padded with
// zeros to a whole vector.
inline void transpose_columns(Tile tile, Index first, Index vectors, float* transposed) {
  const Index columns = at_most(tile.columns - first, panel_rows);
  for (Index v = 0; v < vectors; ++v) {
    const float* from = tile.values + v / panel_vectors * tile.panel_stride + first * panel_rows +
                        v % panel_vectors * lanes;
    for (Index column = 0; column < columns; column += lanes) {
      Vec square[lanes];
      unrolled<lanes>([&](auto c) SALTUS_UNROLLED {
        square[c] = column + c < columns ? load(from + (column + c) * panel_rows) : Vec{};
      });
      transpose(square);
      unrolled<lanes>([&](auto row) SALTUS_UNROLLED {
        store(transposed + (v * lanes + row) * panel_rows + column, square[row]);
      });
    }
  }
}

template <int M, int V>
[[gnu::noinline]] void outer_blocks(Tile in, Index first, Index end, const float* transposed,
                                    Index rows, float* gradient, Index outputs) {
  for (Index input = first; input < end; input += M) {
    Vec sums[M][V] = {};
    float* corner = gradient + input * outputs;
    const float* scalars = in.values + input * panel_rows;
    for (Index row = 0; row < rows; row += panel_rows, scalars += in.panel_stride) {
      accumulate(sums, scalars, panel_rows, 1, transposed + row * panel_rows,
                 at_most(rows - row, panel_rows));
    }
    unrolled<M>([&](auto m) SALTUS_UNROLLED {
      unrolled<V>([&](auto v) SALTUS_UNROLLED {
        float* to = corner + m * outputs + v * lanes;
        store(to, load(to) + sums[m][v]);
      });
    });
  }
}

// The same gradient as a sum of outer products, with the outputs along the lanes. It pads the
// outputs but sums nothing across lanes, so it suits wide layers and short tiles. The padding adds
// zeros to what follows each row, so `gradient` needs a vector of slack. `scratch` holds one tile
// of `panel_rows` columns.
inline void add_gradient_by_outer_products(Tile in, Tile deltas, Index rows, float* gradient,
                                           float* scratch) {
  for (Index output = 0; output < deltas.columns; output += panel_rows) {
    transpose_columns(deltas, output, ceil_div(rows, lanes), scratch);
    const Index width = ceil_div(at_most(deltas.columns - output, panel_rows), lanes);
    for (Index v = 0; v < width; v += block_vectors) {
      with_constant<block_vectors>(at_most(width - v, Index{block_vectors}), [&](auto vectors) {
        in_blocks<block_units>(in.columns, [&](auto inputs, Index first, Index end) {
          outer_blocks<inputs, vectors>(in, first, end, scratch + v * lanes, rows,
                                        gradient + output + v * lanes, deltas.columns);
        });
      });
    }
  }
}

// The whole way back through a layer of N outputs, one or two, for one panel. Such a layer has too
// few products to hide its loads, so this reads each input once, while it is still in the nearest
// cache: it adds to the gradient, and hands the input's delta to finish(offset, value).
template <int N, class Finish>
[[gnu::noinline]] void back_through_narrow_layer(const float* weights, Index inputs, bool bias,
                                                 const float* in, const float* deltas,
                                                 Index vectors, float* gradient, Finish finish) {
  const auto block = [&](auto units, Index first, bool has_delta) SALTUS_UNROLLED {
    Vec sums[4] = {}, weight[units * N];
    unrolled<units * N>([&](auto w)
                            SALTUS_UNROLLED { weight[w] = splat<Vec>(weights[first * N + w]); });
    for (Index row = 0; row < vectors * lanes; row += lanes) {
      Vec delta[N];
      unrolled<N>([&](auto n) SALTUS_UNROLLED { delta[n] = load(deltas + n * panel_rows + row); });
      unrolled<units>([&](auto m) SALTUS_UNROLLED {
        const Index at = (first + m) * panel_rows + row;
        const Vec value = load(in + at);
        unrolled<N>([&](auto n) SALTUS_UNROLLED { sums[m * N + n] += value * delta[n]; });
        Vec back = weight[m * N] * delta[0];
        if constexpr (N == 2) back += weight[m * N + 1] * delta[1];
        if (has_delta) finish(at, back);
      });
    }
    // Sums beyond the block's own are zero, and `gradient` has slack for them.
    float* to = gradient + first * N;
    store(to, load<Quad>(to) + lane_sums(sums[0], sums[1], sums[2], sums[3]));
  };
  constexpr std::integral_constant<int, 4 / N> most;
  constexpr std::integral_constant<int, 1> one;
  Index unit = 0;
  for (; unit + most <= inputs; unit += most) block(most, unit, true);
  for (; unit < inputs + bias; ++unit) block(one, unit, unit < inputs);
}

// Takes whichever form is cheaper. Costs are in multiply-adds, as measured on Zen 5.
inline void add_gradient(Tile in, Tile deltas, Index rows, float* gradient, float* scratch) {
  constexpr Index lane_sum_cost = lanes == 16 ? 3 : 2, transpose_cost = 6, update_cost = 3;
  const Index vectors = ceil_div(rows, lanes), width = ceil_div(deltas.columns, lanes);
  const Index dots = in.columns * deltas.columns * (vectors + lane_sum_cost);
  Index outer = width * (in.columns * (rows + update_cost) + vectors * lanes * transpose_cost);
  if (width == 1) outer += outer / 3;  // Six sums do not hide the latency.
  if (dots <= outer) return add_gradient_by_dots(in, deltas, vectors, gradient);
  add_gradient_by_outer_products(in, deltas, rows, gradient, scratch);
}

}  // namespace SALTUS_ISA
}  // namespace saltus
