// LSTM (Hochreiter and Schmidhuber 1997) and GRU (Cho and others 2014), with PyTorch's formulas and
// order of gates. The weights are two dense layers onto the gates: one from the input, and one from
// the last state, which has biases only in a GRU.
#pragma once

#include "cpu/ops/operation.hpp"
#include "cpu/windows.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

// One vector of one unit at one step. Gate g is at `gates + g * stride`, and so are the sums from
// the state. A cell leaves four values there for the way back, which leaves the gates' deltas.
struct CellAt {
  float *gates, *from_state;
  Index stride;

  SALTUS_FORMULA Vec operator[](int g) const { return load(gates + g * stride); }
  SALTUS_FORMULA void set(int g, Vec value) const { store(gates + g * stride, value); }
};

struct Lstm {
  static constexpr Index gates = 4;
  static constexpr bool has_memory = true;

  // Updates the memory, and returns the new state.
  static SALTUS_FORMULA Vec forward(CellAt at, Vec, Vec& memory) {
    const Vec input = Sigmoid::apply(at[0]).value, forget = Sigmoid::apply(at[1]).value;
    const Vec candidate = hyperbolic_tangent(at[2]), output = Sigmoid::apply(at[3]).value;
    at.set(0, input), at.set(1, forget), at.set(2, candidate), at.set(3, output);
    memory = forget * memory + input * candidate;
    return output * hyperbolic_tangent(memory);
  }

  // From the gradient in the state, and the memory `before` the step. Updates what is `carried`
  // back beside the gates: the gradient in the memory.
  static SALTUS_FORMULA void backward(CellAt at, Vec by_state, Vec before, Vec& carried) {
    const Vec input = at[0], forget = at[1], candidate = at[2], output = at[3];
    const Vec squashed = hyperbolic_tangent(forget * before + input * candidate);
    const Vec by_memory = carried + Tanh::chain(by_state * output, squashed);
    at.set(0, Sigmoid::chain(by_memory * candidate, input));
    at.set(1, Sigmoid::chain(by_memory * before, forget));
    at.set(2, Tanh::chain(by_memory * input, candidate));
    at.set(3, Sigmoid::chain(by_state * squashed, output));
    carried = by_memory * forget;
  }
};

struct Gru {
  static constexpr Index gates = 3;
  static constexpr bool has_memory = false;

  static SALTUS_FORMULA Vec forward(CellAt at, Vec state, Vec&) {
    const CellAt own{at.from_state, nullptr, at.stride};
    const Vec reset = Sigmoid::apply(at[0] + own[0]).value;
    const Vec update = Sigmoid::apply(at[1] + own[1]).value;
    const Vec recalled = own[2], candidate = hyperbolic_tangent(at[2] + reset * recalled);
    at.set(0, reset), at.set(1, update), at.set(2, candidate), at.set(3, recalled);
    return candidate + update * (state - candidate);
  }

  // Here `before` is the state, and so is what is carried.
  static SALTUS_FORMULA void backward(CellAt at, Vec by_state, Vec before, Vec& carried) {
    const Vec reset = at[0], update = at[1], candidate = at[2], recalled = at[3];
    by_state += carried;
    carried = by_state * update;
    const Vec by_candidate = Tanh::chain(by_state - carried, candidate);
    const Vec by_reset = Sigmoid::chain(by_candidate * recalled, reset);
    const Vec by_update = Sigmoid::chain(by_state * (before - candidate), update);
    at.set(0, by_reset), at.set(1, by_update), at.set(2, by_candidate);
    const CellAt own{at.from_state, nullptr, at.stride};
    own.set(0, by_reset), own.set(1, by_update), own.set(2, by_candidate * reset);
  }
};

template <class Cell>
class Recurrent : public Wired {
 public:
  Recurrent(const Wiring& wiring, HeapArena& arena)
      : Wired(wiring),
        units_(op_.units),
        width_(Cell::gates * units_),
        state_(units_ * panel_rows),
        keeps_steps_(wiring.use != Use::forward),
        packed_(arena.take<float>(2 * (op_.channels + units_) * width_)),
        gates_(arena.take<float>((keeps_steps_ ? op_.x.size : 1) * step_stride())),
        states_(arena.take<float>((keeps_steps_ ? op_.x.size + 1 : 2) * state_)),
        memories_(Cell::has_memory ? arena.take<float>((keeps_steps_ ? op_.x.size + 1 : 2) * state_)
                                   : states_),
        from_state_(arena.take<float>(Cell::has_memory ? 0 : run_steps * step_stride())),
        by_state_(arena.take<float>(2 * state_)),
        by_input_(arena.take<float>(op_.channels * panel_rows)) {}

  void load_weights(const float* all_weights, Index) {
    const float* weights = all_weights + op_.start;
    float* to = packed_;
    for (Map* map : {&of_input_, &of_state_}) {
      const Index depth = map == &of_input_ ? op_.channels : units_, count = depth * width_;
      const bool bias = map == &of_input_ || !Cell::has_memory;
      map->forward =
          pack({weights, width_, depth, 1, width_, bias ? weights + count : nullptr}, to);
      if (keeps_steps_) map->backward = pack({weights, depth, width_, width_, 1}, to + count);
      weights += count + width_ * bias, to += 2 * count;
    }
  }

  void forward(Index panel, Index slot) const {
    const Index steps = x_in_use().size, vectors = this->vectors(panel);
    std::fill_n(states_, state_, 0.0f);
    std::fill_n(memories_, state_, 0.0f);
    for (Index t = 0; t < steps; ++t) {
      float* gates = gates_at(t);
      const float *state = states_ + kept(t), *memory = memories_ + kept(t);
      float *next_state = states_ + kept(t + 1), *next_memory = memories_ + kept(t + 1);
      multiply(of_input_.forward, in(panel, slot) + t * op_.channels * panel_rows, vectors,
               Store{gates});
      if constexpr (Cell::has_memory) {
        if (t) multiply(of_state_.forward, state, vectors, Add{gates});
      } else {
        multiply(of_state_.forward, state, vectors, Store{from_state_});
      }
      each_vector(
          units_, vectors, [=, own = from_state_, stride = state_](Index at) SALTUS_UNROLLED {
            Vec held = load(memory + at);
            store(next_state + at, Cell::forward({gates + at, own + at, stride}, held, held));
            if constexpr (Cell::has_memory) store(next_memory + at, held);
          });
      float* out = output_.panel(slot) + (is_sequence() ? t * state_ : 0);
      each_output(t, steps, vectors, [=](Index at, auto here) {
        store(out + at, here ? load(next_state + at) : load(out + at));
      });
    }
    output_.activate(panel, slot);
  }

  // The weights' gradient follows each run of steps, while their deltas are still in cache.
  void backward(float* gradient) const {
    const Index steps = x_in_use().size;
    std::fill_n(by_state_, 2 * state_, 0.0f);
    for (Index end = steps; end > 0; end -= run_steps) {
      const Index first = at_least(end - run_steps, Index{0});
      for (Index t = end; t-- > first;) step_back(t, steps, deltas_of_state(t, first));
      if (gradient) add_weights_gradient(first, end, gradient + op_.start);
      for (Index t = first; input_ && t < end; ++t) {
        multiply(of_input_.backward, gates_at(t), vectors(), Store{by_input_});
        input_->take_gradient(0, t * op_.channels, op_.channels, by_input_);
      }
    }
  }

 private:
  static constexpr Index run_steps = 12;

  struct Map {
    Matrix forward, backward;
  };

  // One more column keeps the steps from falling into the same sets of the cache.
  Index step_stride() const { return 4 * state_ + panel_rows; }
  float* gates_at(Index t) const { return gates_ + (keeps_steps_ ? t * step_stride() : 0); }
  Index kept(Index t) const { return (keeps_steps_ ? t : t % 2) * state_; }
  bool is_sequence() const { return output_.width > units_; }
  float* deltas_of_state(Index t, Index first) const {
    return Cell::has_memory ? gates_at(t) : from_state_ + (t - first) * step_stride();
  }

  // Calls visit(offset, the rows whose state at this step is an output), where there are any.
  template <class Visitor>
  SALTUS_FORMULA void each_output(Index t, Index steps, Index vectors, Visitor visit) const {
    for (Index row = 0; row < vectors * lanes; row += lanes) {
      const Vec ends = is_sequence() ? splat<Vec>(float(t + 1))
                       : lengths()   ? load(lengths()->of_row + row)
                                     : splat<Vec>(float(steps));
      const auto here = ends == float(t + 1);
      for (Index at = row, end = any(here) * state_; at < end; at += panel_rows) visit(at, here);
    }
  }

  void step_back(Index t, Index steps, float* own) const {
    float *by_state = by_state_, *by_carried = by_state_ + state_, *gates = gates_at(t);
    const float *deltas = output_.panel(0) + (is_sequence() ? t * state_ : 0),
                *before = memories_ + kept(t);
    each_output(t, steps, vectors(), [=](Index at, auto here) {
      store(by_state + at, load(by_state + at) + (here ? load(deltas + at) : Vec{}));
    });
    // A gradient that fades into the subnormal numbers would slow some processors a hundredfold.
    const auto flushed = [](Vec x) SALTUS_UNROLLED { return magnitude(x) < 1e-25f ? Vec{} : x; };
    each_vector(units_, vectors(), [=, stride = state_](Index at) SALTUS_UNROLLED {
      Vec carried = flushed(load(by_carried + at));
      Cell::backward({gates + at, own + at, stride}, flushed(load(by_state + at)),
                     load(before + at), carried);
      store(by_carried + at, carried);
    });
    if (t) multiply(of_state_.backward, own, vectors(), Store{by_state});
  }

  void add_weights_gradient(Index first, Index end, float* gradient) const {
    const Axis one{1, 1, 1, 0, 0}, steps{end, 1, 1, 0, 0};
    const auto add = [&](const float* in, Index channels, bool bias, const float* deltas,
                         float* to) {
      add_gradient({in, deltas, channels, width_, bias, one, steps, end, 0, 1, first, end, 0,
                    step_stride(), vectors() * lanes},
                   to);
    };
    add(in(0, 0), op_.channels, true, gates_at(first), gradient);
    add(states_, units_, !Cell::has_memory, deltas_of_state(first, first),
        gradient + (op_.channels + 1) * width_);
  }

  Index units_, width_, state_;
  bool keeps_steps_;
  float *packed_, *gates_, *states_, *memories_, *from_state_, *by_state_, *by_input_;
  Map of_input_{}, of_state_{};
};

}  // namespace SALTUS_ISA
}  // namespace saltus
