// The mean or the maximum of each channel, over windows that do not overlap. What is left over at
// an edge is dropped. The mean of a whole sequence is over its own steps.
#pragma once

#include "cpu/ops/operation.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

class Pool : public Wired {
 public:
  Pool(const Wiring& wiring, HeapArena&)
      : Wired(wiring), place_(op_.channels * panel_rows), line_(op_.x.size * place_) {}

  void forward(Index panel, Index slot) const {
    const float* in = this->in(panel, slot);
    float* out = output_.panel(slot);
    with_window([&](auto window) {
      if (is_max()) {
        return each_output(window, vectors(panel),
                           [=](Index corner, Index at, Vec)
                               SALTUS_UNROLLED { store(out + at, maximum(window, in + corner)); });
      }
      each_output(window, vectors(panel), [=](Index corner, Index at, Vec share) SALTUS_UNROLLED {
        store(out + at, share * total(window, in + corner));
      });
    });
    output_.activate(panel, slot);
  }

  void backward(float*) const {
    if (!input_) return;
    const float *in = input_->panel(0), *deltas = output_.panel(0);
    input_->with_delta_store(0, [&](auto finish) {
      with_window([&](auto window) {
        if (!is_max() && output_.width == op_.channels) {
          // One window covers everything, so its places are taken in the order that they lie in.
          return window.each([&](Index tap) {
            each_output(window, vectors(), [=](Index corner, Index at, Vec share) SALTUS_UNROLLED {
              finish(corner + tap, share * load(deltas + at));
            });
          });
        }
        if (!is_max()) {
          return each_output(
              window, vectors(), [=](Index corner, Index at, Vec share) SALTUS_UNROLLED {
                const Vec delta = share * load(deltas + at);
                window.each([&](Index tap) SALTUS_UNROLLED { finish(corner + tap, delta); });
              });
        }
        each_output(window, vectors(), [=](Index corner, Index at, Vec) SALTUS_UNROLLED {
          Vec delta = load(deltas + at);
          // The first of equal maxima takes it all.
          const Vec top = maximum(window, in + corner);
          window.each([&](Index tap) SALTUS_UNROLLED {
            const Vec own = load(in + corner + tap) == top ? delta : Vec{};
            delta -= own;
            finish(corner + tap, own);
          });
        });
      });
      clear_left_over(finish);
    });
  }

 private:
  // The commonest size is a constant.
  template <class Size>
  struct Window {
    Size height, length;
    Index line, place;

    template <class Visitor>
    SALTUS_FORMULA void each(Visitor visit) const {
      for (Index y = 0; y < height; ++y) {
        for (Index x = 0; x < length; ++x) visit(y * line + x * place);
      }
    }
  };

  bool is_max() const { return op_.kind == OperationKind::max_pool; }
  bool ends_sequences() const { return lengths() && !output_.step_width; }

  Axis x_axis() const {
    Axis x = x_in_use();
    if (ends_sequences()) x.window = x.stride = at_least(x.size, Index{1});
    return x;
  }

  template <class Visitor>
  SALTUS_FORMULA void with_window(Visitor visit) const {
    using Two = std::integral_constant<Index, 2>;
    const Index height = op_.y.window, length = x_axis().window;
    if (height == 2 && length == 2) return visit(Window<Two>{{}, {}, line_, place_});
    visit(Window<Index>{height, length, line_, place_});
  }

  // Calls visit(offset of the window's corner, offset of the output, each term's share of a mean).
  template <class Size, class Visitor>
  [[gnu::noinline]] void each_output(Window<Size> window, Index vectors, Visitor visit) const {
    Vec shares[panel_vectors];
    for (Index v = 0; v < panel_vectors; ++v) {
      shares[v] = 1.0f / (ends_sequences() ? load(lengths()->of_row + v * lanes)
                                           : splat<Vec>(float(window.height * window.length)));
    }
    const Index height = op_.y.outputs(), length = x_axis().outputs(), place = place_;
    for (Index y = 0; y < height; ++y) {
      for (Index x = 0; x < length; ++x) {
        const Index corner = y * window.height * line_ + x * window.length * place;
        const Index output = (y * op_.x.outputs() + x) * place;
        for (Index column = 0; column < place; column += panel_rows) {
          for (Index v = 0; v < vectors; ++v) {
            visit(corner + column + v * lanes, output + column + v * lanes, shares[v]);
          }
        }
      }
    }
  }

  template <class Size>
  static SALTUS_FORMULA Vec total(Window<Size> window, const float* in) {
    Vec sum{};
    window.each([&](Index tap) SALTUS_UNROLLED { sum += load(in + tap); });
    return sum;
  }

  template <class Size>
  static SALTUS_FORMULA Vec maximum(Window<Size> window, const float* in) {
    Vec top = load(in);
    window.each([&](Index tap) SALTUS_UNROLLED { top = at_least(top, load(in + tap)); });
    return top;
  }

  template <class Finish>
  void clear_left_over(Finish finish) const {
    const Axis x = x_axis();
    for (Index y = 0; y < op_.y.size; ++y) {
      const Index first = y < op_.y.outputs() * op_.y.window ? x.outputs() * x.window : 0;
      each_vector((x.size - first) * op_.channels, vectors(),
                  [=, start = y * line_ + first * place_](Index at) { finish(start + at, Vec{}); });
    }
  }

  Index place_, line_;
};

}  // namespace SALTUS_ISA
}  // namespace saltus
