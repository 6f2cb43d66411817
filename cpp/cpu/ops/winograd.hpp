// A convolution over an image with three taps along x, in half the multiplications.
//
// Winograd's F(4, 3) (Lavin and Gray 2016) turns six neighbouring inputs into six components. Each
// of those is convolved along y alone, and the six results mix into four neighbouring outputs. The
// way back is the transpose of each step. Taking y the same way would save more products, but would
// lose more digits and leave the cache.
#pragma once

#include "cpu/ops/operation.hpp"
#include "cpu/windows.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

// Constant matrices, as functions of a row and a column.
namespace winograd {

inline constexpr int components = 6, outputs = 4, taps = 3;
// Every output holds this component once, so it carries the bias.
inline constexpr int biased = 1;

constexpr float of_inputs(int k, int x) {
  constexpr float matrix[components][components]{{4, 0, -5, 0, 1, 0},  {0, -4, -4, 1, 1, 0},
                                                 {0, 4, -4, -1, 1, 0}, {0, -2, -1, 2, 1, 0},
                                                 {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1}};
  return matrix[k][x];
}

constexpr float of_taps(int k, int tap) {
  constexpr float matrix[components][taps]{{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4},
                                           {1, 2, 4}, {1, -2, 4},   {0, 0, 24}};
  return matrix[k][tap] / 24;
}

constexpr float to_outputs(int x, int k) {
  constexpr float matrix[outputs][components]{
      {1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}};
  return matrix[x][k];
}

constexpr float of_deltas(int k, int x) { return to_outputs(x, k); }

// Two more terms are the gradient that the last column left in the inputs which the two share.
constexpr float to_inputs(int x, int k) {
  return k < components ? of_inputs(k, x) : float(k - components == x);
}

// Over so many columns of a panel: to(i) = the sum over j of matrix(i, j) from(j).
template <auto matrix, int Rows, int Columns, class From, class To>
[[gnu::noinline]] void mix(Index columns, Index vectors, From from, To to) {
  const float* in[Columns];
  float* out[Rows];
  for (int j = 0; j < Columns; ++j) in[j] = from(j);
  for (int i = 0; i < Rows; ++i) out[i] = to(i);
  each_vector(columns, vectors, [&](Index at) SALTUS_UNROLLED {
    Vec terms[Columns];
    unrolled<Columns>([&](auto j) SALTUS_UNROLLED { terms[j] = load(in[j] + at); });
    unrolled<Rows>([&](auto i) SALTUS_UNROLLED {
      Vec sum = -Vec{};  // Unlike zero, a compiler may leave this out.
      unrolled<Columns>([&](auto j) SALTUS_UNROLLED {
        constexpr float factor = matrix(decltype(i)::value, decltype(j)::value);
        if constexpr (factor != 0) sum += factor * terms[j];
      });
      store(out[i] + at, sum);
    });
  });
}

}  // namespace winograd

class WinogradConvolution : public Wired {
  static constexpr int components = winograd::components, outputs = winograd::outputs;

 public:
  // Whether the products that it saves outweigh the mixing, and the sums across lanes.
  static bool suits(const Operation& op) {
    return op.x.window == winograd::taps && op.x.stride == 1 && op.x.outputs() >= 7 &&
           op.y.outputs() >= 7 &&
           op.y.window * op.channels * op.units >= 24 * (op.channels + op.units);
  }

  WinogradConvolution(const Wiring& wiring, HeapArena& arena)
      : Wired(wiring),
        count_(op_.channels * op_.y.window * op_.units),
        in_place_(op_.channels * panel_rows),
        out_place_(op_.units * panel_rows),
        // One more column keeps the components from falling into the same sets of the cache.
        in_stride_(op_.y.size * in_place_ + panel_rows),
        out_stride_(op_.y.outputs() * out_place_ + panel_rows),
        goes_back_(input_ && wiring.use != Use::forward),
        inputs_(arena.take<float>(components * in_stride_)),
        sums_(arena.take<float>(components * out_stride_)),
        zeros_(arena.take<float>(at_least(in_place_, out_place_))),
        line_(arena.take<float>(at_least(components * in_place_, out_place_))),
        shared_(arena.take<float>(goes_back_ ? 2 * op_.y.size * in_place_ : 0)),
        by_weights_(arena.take<float>(components * (count_ + op_.units))) {
    for (int k = 0; k < components; ++k) {
      forward_[k] = {arena.take<float>(count_), op_.units, op_.channels, 1, op_.y.window, 1, 1};
      backward_[k] = {arena.take<float>(goes_back_ ? count_ : 0),
                      op_.channels,
                      op_.units,
                      1,
                      op_.y.window,
                      1,
                      op_.y.stride};
    }
  }

  void load_weights(const float* all_weights, Index) {
    const float* weights = all_weights + op_.start;
    const Index units = op_.units, height = op_.y.window;
    for (int k = 0; k < components; ++k) {
      float* mixed = by_weights_;
      std::fill_n(mixed, count_, 0.0f);
      each_tap(k, [=](Index own, Index original, float factor) {
        for (Index u = 0; u < units; ++u) mixed[own + u] += factor * weights[original + u];
      });
      const auto weight = [=](Index unit, Index y, Index channel) {
        return mixed[(channel * height + y) * units + unit];
      };
      forward_[k].pack(weight);
      if (!goes_back_) continue;
      backward_[k].pack([=](Index channel, Index y, Index unit) {
        return weight(unit, height - 1 - y, channel);
      });
    }
    forward_[winograd::biased].bias = weights + winograd::taps * count_;
  }

  void forward(Index panel, Index slot) const {
    const Index length = op_.x.outputs();
    for (Index first = 0; first < length; first += outputs) {
      mix_inputs(in(panel, slot), first, vectors(panel));
      const auto span = [&](Index y) { return span_forward(op_.y, y); };
      convolve(forward_, inputs_, in_stride_, op_.y.outputs(), span, vectors(panel), sums_,
               out_stride_, [&](Index y, auto component) {
                 const Index unit = (y * length + first) * op_.units;
                 winograd::mix<winograd::to_outputs, outputs, components>(
                     op_.units, vectors(panel), component, [&](int x) {
                       return first + x < length
                                  ? output_.panel(slot) + unit * panel_rows + x * out_place_
                                  : line_;
                     });
                 if (output_.drops) return;
                 output_.activate_some(panel, slot, unit,
                                       at_most(length - first, Index{outputs}) * op_.units);
               });
    }
    if (output_.drops) output_.activate(panel, slot);
  }

  void backward(float* gradient) const {
    const Index length = op_.x.outputs(), height = op_.y.outputs(), stride = count_ + op_.units;
    std::fill_n(by_weights_, components * stride, 0.0f);
    for (Index first = 0; first < length; first += outputs) {
      for (Index y = 0; y < height; ++y) {
        const float* deltas = output_.panel(0) + (y * length + first) * out_place_;
        winograd::mix<winograd::of_deltas, components, outputs>(
            op_.units, vectors(),
            [&](int x) { return first + x < length ? deltas + x * out_place_ : zeros_; },
            [&](int k) { return sums_ + k * out_stride_ + y * out_place_; });
      }
      if (gradient) mix_inputs(in(0, 0), first, vectors());
      for (int k = 0; gradient && k < components; ++k) {
        add_gradient({inputs_ + k * in_stride_,
                      sums_ + k * out_stride_,
                      op_.channels,
                      op_.units,
                      k == winograd::biased,
                      {1, 1, 1, 0, 0},
                      op_.y,
                      op_.y.size,
                      0,
                      1,
                      0,
                      height,
                      0,
                      out_place_,
                      vectors() * lanes},
                     by_weights_ + k * stride);
      }
      if (input_) hand_back(first);
    }
    if (gradient) add_weights_gradient(gradient + op_.start);
  }

 private:
  // Calls visit(a row of component k's weights, a row of the layer's, the share of that in it).
  template <class Visitor>
  SALTUS_FORMULA void each_tap(int k, Visitor visit) const {
    for (int tap = 0; tap < winograd::taps; ++tap) {
      const float factor = winograd::of_taps(k, tap);
      for (Index own = 0; factor != 0 && own < count_; own += op_.units) {
        visit(own, winograd::taps * own + tap * op_.units, factor);
      }
    }
  }

  // For the column of outputs from `first` on.
  void mix_inputs(const float* in, Index first, Index vectors) const {
    for (Index y = 0; y < op_.y.size; ++y) {
      winograd::mix<winograd::of_inputs, components, components>(
          op_.channels, vectors,
          [&](int tap) {
            const Index x = first + tap - op_.x.before;
            return x >= 0 && x < op_.x.size ? in + (y * op_.x.size + x) * in_place_ : zeros_;
          },
          [&](int k) { return inputs_ + k * in_stride_ + y * in_place_; });
    }
  }

  // Takes each component along y, a few places at a time so that their results stay in cache.
  // Calls finish(y, where each component's results for it are).
  template <class Spans, class Finish>
  static void convolve(const Filter* filters, const float* in, Index in_stride, Index height,
                       Spans span, Index vectors, float* out, Index out_stride, Finish finish) {
    constexpr Index cached_columns = 1024;
    const Index units = filters->units;
    const Index most = at_most(ceil_div(cached_columns, components * units), Line::most);
    Line line{nullptr, 0, {0, 0, 1}, {}, 0, nullptr, Line::no_floor};
    for (Index first = 0; first < height; first += most) {
      line.count = at_most(most, height - first);
      for (Index at = 0; at < line.count; ++at) line.x[at] = span(first + at);
      for (int k = 0; k < components; ++k) {
        line.in = in + k * in_stride, line.out = out + k * out_stride;
        slide(filters[k], line, vectors);
      }
      for (Index at = 0; at < line.count; ++at) {
        finish(first + at, [=](int k) { return out + k * out_stride + at * units * panel_rows; });
      }
    }
  }

  // The input's deltas, but for the two places that the next column also reads.
  void hand_back(Index first) const {
    const bool last = first + outputs >= op_.x.outputs();
    const Index origin = first - op_.x.before, from = at_least(origin, Index{0});
    const Index end = at_most(origin + (last ? components : outputs), op_.x.size);
    const auto span = [&](Index y) { return span_backward(op_.y, y); };
    convolve(backward_, sums_, out_stride_, op_.y.size, span, vectors(), inputs_, in_stride_,
             [&](Index y, auto component) {
               float* shared = shared_ + 2 * y * in_place_;
               winograd::mix<winograd::to_inputs, components, components + 2>(
                   op_.channels, vectors(),
                   [&](int k) {
                     return k < components ? component(k)
                            : first        ? shared + (k - components) * in_place_
                                           : zeros_;
                   },
                   [&](int x) {
                     return x < outputs || last ? line_ + x * in_place_
                                                : shared + (x - outputs) * in_place_;
                   });
               if (from >= end) return;
               input_->take_gradient(0, (y * op_.x.size + from) * op_.channels,
                                     (end - from) * op_.channels,
                                     line_ + (from - origin) * in_place_);
             });
  }

  void add_weights_gradient(float* gradient) const {
    const Index units = op_.units;
    const auto add = [=](const float* from, float* to, float factor) {
      for (Index u = 0; u < units; ++u) to[u] += factor * from[u];
    };
    for (int k = 0; k < components; ++k) {
      const float* mixed = by_weights_ + k * (count_ + units);
      each_tap(k, [=](Index own, Index original, float factor) {
        add(mixed + own, gradient + original, factor);
      });
      if (k == winograd::biased) add(mixed + count_, gradient + winograd::taps * count_, 1);
    }
  }

  Index count_;  // of one component's weights
  Index in_place_, out_place_, in_stride_, out_stride_;
  bool goes_back_;
  // The first two are [component][y][channel][panel_rows], for one column.
  float *inputs_, *sums_, *zeros_, *line_, *shared_, *by_weights_;
  Filter forward_[components], backward_[components];
};

}  // namespace SALTUS_ISA
}  // namespace saltus
