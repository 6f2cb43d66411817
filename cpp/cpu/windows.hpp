// The products of a sliding window, in register blocks.
//
// A panel is [y][x][channel][panel_rows], so each line of a window is one contiguous run, and
// nothing is copied. Padding is never stored: a window is cut off at the edge.
#pragma once

#include <limits>

#include "cpu/products.hpp"
#include "network/program.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

// The terms of one sum along one axis: neighbouring places, and the window's taps that meet them.
struct Span {
  Index first_tap, first_place, count;
};

// The inputs of an output.
inline Span span_forward(const Axis& axis, Index output) {
  const Index origin = output * axis.stride - axis.before, first = at_least(origin, Index{0});
  return {first - origin, first, at_most(origin + axis.window, axis.size) - first};
}

// The outputs of an input. Their taps are a stride apart, and count from the window's end.
inline Span span_backward(const Axis& axis, Index input) {
  const Index last = input + axis.before, origin = last - axis.window + 1;
  const Index first = ceil_div(at_least(origin, Index{0}), axis.stride);
  return {first * axis.stride - origin, first,
          at_most(last / axis.stride + 1, axis.outputs()) - first};
}

// A window's weights as [block][y tap][x tap][depth][unit in block].
struct Filter {
  float* values;
  Index units, depth, y_taps, x_taps;
  Index y_step, x_step;  // between the taps of neighbouring places
  const float* bias = nullptr;

  // From weight(unit, tap, place in the depth).
  template <class Weight>
  void pack(Weight weight) const {
    float* to = values;
    in_blocks<block_units>(units, [&](auto size, Index first, Index end) {
      for (Index unit = first; unit < end; unit += size) {
        for (Index tap = 0; tap < y_taps * x_taps; ++tap) {
          for (Index k = 0; k < depth; ++k, to += size) {
            unrolled<size>([&](auto m) SALTUS_UNROLLED { to[m] = weight(unit + m, tap, k); });
          }
        }
      }
    });
  }
};

// Neighbouring results along x, and what they are sums of.
struct Line {
  static constexpr Index most = 32;
  static constexpr float no_floor = -std::numeric_limits<float>::infinity();

  const float* in;
  Index length;  // of the input along x
  Span y, x[most];
  Index count;
  float* out;
  float floor;  // of the results: 0 makes a ReLU
};

template <int M, int V>
[[gnu::noinline]] void slide_blocks(const Filter& weights, Index first, Index end, const Line& line,
                                    Index row) {
  const Filter filter = weights;
  const Index depth = filter.depth, place = depth * panel_rows;
  const Index down_in = line.length * place,
              down_weights = filter.y_step * filter.x_taps * depth * M;
  const Span y = line.y;
  for (Index unit = first; unit < end; unit += M) {
    const float* block =
        filter.values + (unit * filter.y_taps + y.first_tap * M) * filter.x_taps * depth;
    for (Index at = 0; at < line.count; ++at) {
      const Span x = line.x[at];
      Vec sums[M][V];
      unrolled<M>([&](auto m) SALTUS_UNROLLED {
        const Vec start = filter.bias ? splat<Vec>(filter.bias[unit + m]) : Vec{};
        unrolled<V>([&](auto v) SALTUS_UNROLLED { sums[m][v] = start; });
      });
      // Taps that are neighbours make one run.
      const Index runs = filter.x_step == 1 ? at_most(x.count, Index{1}) : x.count;
      const Index run = filter.x_step == 1 ? x.count * depth : depth;
      const float* scalars = block + x.first_tap * depth * M;
      const float* vectors = line.in + y.first_place * down_in + x.first_place * place + row;
      for (Index r = 0; r < runs; ++r) {
        for (Index i = 0; i < y.count; ++i) {
          accumulate(sums, scalars + i * down_weights + r * filter.x_step * depth * M, 1, M,
                     vectors + i * down_in + r * place, run);
        }
      }
      float* out = line.out + (at * filter.units + unit) * panel_rows + row;
      const Vec floor = splat<Vec>(line.floor);
      unrolled<M>([&](auto m) SALTUS_UNROLLED {
        unrolled<V>([&](auto v) SALTUS_UNROLLED {
          store(out + m * panel_rows + v * lanes, at_least(sums[m][v], floor));
        });
      });
    }
  }
}

inline void slide(const Filter& filter, const Line& line, Index vectors) {
  in_blocks<block_units>(filter.units, [&](auto units, Index first, Index end) {
    Index v = 0;
    for (; v + block_vectors <= vectors; v += block_vectors) {
      slide_blocks<units, block_vectors>(filter, first, end, line, v * lanes);
    }
    with_constant<block_vectors - 1>(vectors - v, [&](auto rest) {
      slide_blocks<units, rest>(filter, first, end, line, v * lanes);
    });
  });
}

// Some outputs of a window, whose gradient in its weights is wanted. Those are
// [channel][y tap][x tap][unit], and any biases follow as a last row.
struct Patch {
  const float *in, *deltas;  // the latter at the patch's first place
  Index channels, units;
  bool bias;
  Axis y, x;
  Index length;                          // of the input along x, as it is stored
  Index first_y, end_y, first_x, end_x;  // of the outputs
  Index deltas_down, deltas_across;      // from one place to the next
  Index rows;
};

// One row of the weights, and where its inputs lie for the outputs at the origin.
struct Tap {
  Index y, x, offset;
  std::uint64_t height;  // of the input; 0 for the bias, which is always outside it
  const float* outside;
};

template <int M, int N>
[[gnu::noinline]] void patch_blocks(const Patch& patch, const Tap* taps, Index first, Index end,
                                    float* gradient) {
  const Index rows = patch.rows, stride = patch.x.stride, place = patch.channels * panel_rows;
  for (Index unit = first; unit < end; unit += N) {
    Vec sums[ceil_div(M * N, 4) * 4] = {};
    for (Index y = patch.first_y; y < patch.end_y; ++y) {
      const Index down = y * patch.y.stride;
      std::uint64_t lengths[M];
      unrolled<M>([&](auto m) SALTUS_UNROLLED {
        lengths[m] = std::uint64_t(down + taps[m].y) < taps[m].height ? patch.x.size : 0;
      });
      const float* deltas =
          patch.deltas + (y - patch.first_y) * patch.deltas_down + unit * panel_rows;
      for (Index x = patch.first_x * stride; x < patch.end_x * stride; x += stride) {
        const float *corner = patch.in + (down * patch.length + x) * place, *in[M];
        unrolled<M>([&](auto m) SALTUS_UNROLLED {
          in[m] =
              std::uint64_t(x + taps[m].x) < lengths[m] ? corner + taps[m].offset : taps[m].outside;
        });
#pragma GCC unroll 1
        for (Index row = 0; row < rows; row += lanes) {
          Vec operand[M];
          unrolled<M>([&](auto m) SALTUS_UNROLLED { operand[m] = load(in[m] + row); });
          unrolled<N>([&](auto n) SALTUS_UNROLLED {
            const Vec delta = load(deltas + n * panel_rows + row);
            unrolled<M>([&](auto m) SALTUS_UNROLLED { sums[m * N + n] += operand[m] * delta; });
          });
        }
        deltas += patch.deltas_across;
      }
    }
    add_lane_sums<M, N>(sums, gradient + unit, patch.units);
  }
}

// As dot products along the lanes, which run on over all the patch's places.
inline void add_gradient(const Patch& patch, float* gradient) {
  struct alignas(64) Column {
    float values[panel_rows];
  };
  static constexpr Column zeros{}, ones = [] {
    Column column{};
    for (float& value : column.values) value = 1;
    return column;
  }();
  Index channel = 0, y = 0, x = 0;
  const auto next_tap = [&]() -> Tap {
    if (channel == patch.channels) return {0, 0, 0, 0, ones.values};
    const Index down = y - patch.y.before, across = x - patch.x.before;
    const Index offset = ((down * patch.length + across) * patch.channels + channel) * panel_rows;
    if (++x == patch.x.window) x = 0, ++y;
    if (y == patch.y.window) y = 0, ++channel;
    return {down, across, offset, std::uint64_t(patch.y.size), zeros.values};
  };
  const Index count = patch.channels * patch.y.window * patch.x.window + patch.bias;
  in_blocks<dot_inputs>(count, [&](auto size, Index first, Index end) {
    for (Index row = first; row < end; row += size) {
      Tap taps[size];
      for (Tap& tap : taps) tap = next_tap();
      in_blocks<dot_outputs>(patch.units, [&](auto units, Index first_unit, Index end_unit) {
        patch_blocks<size, units>(patch, taps, first_unit, end_unit, gradient + row * patch.units);
      });
    }
  });
}

}  // namespace SALTUS_ISA
}  // namespace saltus
