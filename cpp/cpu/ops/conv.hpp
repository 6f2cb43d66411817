// A convolution over an image or a sequence. Its weights are [channel][y tap][x tap][unit], so that
// each input channel's lie together, and the biases follow.
#pragma once

#include "cpu/ops/operation.hpp"
#include "cpu/windows.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

class Convolution : public Wired {
 public:
  Convolution(const Wiring& wiring, HeapArena& arena)
      : Wired(wiring),
        taps_(op_.y.window * op_.x.window),
        count_(op_.channels * taps_ * op_.units) {
    forward_ = {
        arena.take<float>(count_), op_.units, op_.channels, op_.y.window, op_.x.window, 1, 1};
    if (!input_ || wiring.use == Use::forward) return;
    backward_ = {arena.take<float>(count_),
                 op_.channels,
                 op_.units,
                 op_.y.window,
                 op_.x.window,
                 op_.y.stride,
                 op_.x.stride};
    line_ = arena.take<float>(at_most(Line::most, op_.x.size) * op_.channels * panel_rows);
  }

  void load_weights(const float* all_weights, Index) {
    const float* weights = all_weights + op_.start;
    const auto weight = [=, taps = taps_, units = op_.units](Index unit, Index tap, Index channel) {
      return weights[(channel * taps + tap) * units + unit];
    };
    forward_.pack(weight);
    forward_.bias = weights + count_;
    if (!line_) return;
    backward_.pack([=, last = taps_ - 1](Index channel, Index tap, Index unit) {
      return weight(unit, last - tap, channel);
    });
  }

  void forward(Index panel, Index slot) const {
    const Axis x = x_in_use();
    const bool fused = output_.activation == Activation::relu && !output_.drops;
    Line line{in(panel, slot), op_.x.size, {}, {}, 0, nullptr, fused ? 0 : Line::no_floor};
    each_line(
        line, op_.y.outputs(), x.outputs(), [&](Index y) { return span_forward(op_.y, y); },
        [&](Index at) { return span_forward(x, at); },
        [&](Index y, Index first) {
          const Index unit = (y * op_.x.outputs() + first) * op_.units;
          line.out = output_.panel(slot) + unit * panel_rows;
          slide(forward_, line, vectors(panel));
          if (fused || output_.drops) return;
          output_.activate_some(panel, slot, unit, line.count * op_.units);
        });
    if (output_.drops) output_.activate(panel, slot);
  }

  void backward(float* gradient) const {
    const Axis x = x_in_use();
    if (gradient) add_weights_gradient(x, gradient + op_.start);
    if (!input_) return;
    Line line{output_.panel(0), op_.x.outputs(), {}, {}, 0, line_, Line::no_floor};
    each_line(
        line, op_.y.size, x.size, [&](Index y) { return span_backward(op_.y, y); },
        [&](Index at) { return span_backward(x, at); },
        [&](Index y, Index first) {
          slide(backward_, line, vectors());
          input_->take_gradient(0, (y * op_.x.size + first) * op_.channels,
                                line.count * op_.channels, line_);
        });
  }

 private:
  // Sets the spans of each line of so many results in turn, and calls visit(y, its first x).
  template <class Down, class Across, class Visitor>
  static void each_line(Line& line, Index height, Index length, Down down, Across across,
                        Visitor visit) {
    for (Index first = 0; first < length; first += Line::most) {
      line.count = at_most(Line::most, length - first);
      for (Index at = 0; at < line.count; ++at) line.x[at] = across(first + at);
      for (Index y = 0; y < height; ++y) {
        line.y = down(y);
        visit(y, first);
      }
    }
  }

  // In patches that stay in cache, and are long beside the sums across lanes that end each one.
  void add_weights_gradient(const Axis& x, float* gradient) const {
    constexpr Index cached_columns = 2048, least = 16;
    const Index places = at_least(cached_columns / (op_.channels + op_.units), least);
    const Index height = op_.y.outputs(), length = x.outputs();
    if (length == 0) return;
    const Index across = ceil_div(length, ceil_div(length, places)),
                down = (places + across / 2) / across;
    const Index place = op_.units * panel_rows, line = op_.x.outputs() * place;
    for (Index y = 0; y < height; y += down) {
      for (Index first = 0; first < length; first += across) {
        add_gradient({in(0, 0), output_.panel(0) + y * line + first * place, op_.channels,
                      op_.units, true, op_.y, x, op_.x.size, y, at_most(y + down, height), first,
                      at_most(first + across, length), line, place, vectors() * lanes},
                     gradient);
      }
    }
  }

  Index taps_, count_;
  Filter forward_{}, backward_{};
  float* line_ = nullptr;
};

}  // namespace SALTUS_ISA
}  // namespace saltus
