// One buffer's values for a tile, with its activation and dropout.
//
// It holds the values on the way forward. The way back overwrites them with the gradient with
// respect to the sums before the activation, their deltas. A buffer with several readers must keep
// its values until the last has gone back, so their shares of the gradient are gathered apart.
#pragma once

#include "cpu/source.hpp"
#include "network/program.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

// What a product does with each vector of sums.
struct Store {
  float* out;
  SALTUS_FORMULA void operator()(Index at, Vec sum) const { store(out + at, sum); }
};

struct Add {
  float* out;
  SALTUS_FORMULA void operator()(Index at, Vec sum) const { store(out + at, load(out + at) + sum); }
};

struct StoreRelu {
  float* out;
  SALTUS_FORMULA void operator()(Index at, Vec sum) const {
    store(out + at, Relu::apply(sum).value);
  }
};

template <class Rule>
struct StoreDelta {
  float* out;
  const float* saved;
  SALTUS_FORMULA void operator()(Index at, Vec sum) const {
    store(out + at, Rule::chain(sum, load((Rule::saves_value ? out : saved) + at)));
  }
};

// Calls visit(offset) for the vectors of a panel that hold rows.
template <class Visitor>
SALTUS_FORMULA void each_vector(Index units, Index vectors, Visitor visit) {
  const auto run = [=](Index first, Index count, Index stride) SALTUS_UNROLLED {
#pragma GCC unroll 4
    for (Index i = 0; i < count; ++i) visit(first + i * stride);
  };
  if (vectors == panel_vectors) return run(0, units * panel_vectors, lanes);
  for (Index v = 0; v < vectors; ++v) run(v * lanes, units, panel_rows);
}

class TileBuffer : public Buffer {
 public:
  TileBuffer(const Buffer& buffer, const Source& source, Index all_masks, Index panels, Use use,
             HeapArena& arena)
      : Buffer(buffer),
        drops(use == Use::dropout && masks),
        source_(source),
        all_masks_(all_masks),
        panel_stride_((width + 1) * panel_rows) {
    // The processor prefetches several panels beyond a tile's last. If another thread's tile lay
    // there, the two would take half as long again.
    const Index length = panels * panel_stride_, gap = at_most(16 * panel_stride_, Index{1} << 20);
    values_ = arena.take<float>(length, gap);
    const bool saves = saves_slopes(activation, drops || use != Use::dropout ? use : Use::backward);
    saved_ = saves ? arena.take<float>(length, gap) : values_;
    if (readers > 1 && use != Use::forward) gathered_ = arena.take<float>(length, gap);
    // A last column of ones makes a reader's bias gradient one more row of its weights'.
    for (Index p = 1; p <= panels; ++p) std::fill_n(panel(p) - panel_rows, panel_rows, 1.0f);
  }

  const bool drops;

  bool is_output() const { return readers == 0; }
  // [unit, panel_rows]
  float* panel(Index slot) const { return values_ + slot * panel_stride_; }
  Tile tile(Index columns) const { return {values_, columns, panel_stride_}; }

  const Lengths* lengths() const { return step_width ? &lengths_ : nullptr; }
  // Its width, or that of the tile's longest sequence.
  Index width_in_use() const { return step_width ? lengths_.longest * step_width : width; }

  // Takes note of the sequences that it is about to hold, from those along an operation's input.
  void measure(const Lengths& input, const Axis& axis) {
    const auto after = [&](Index length) {
      return at_most(axis.outputs_of(length), width / step_width);
    };
    lengths_.longest = after(input.longest);
    for (Index r = 0; r < panel_rows; ++r)
      lengths_.of_row[r] = float(after(Index(input.of_row[r])));
  }

  // Each sequence is followed by zeros, in its values and in its deltas.
  void clear_past_ends() const {
    for (Index step = 0; step < lengths_.longest; ++step) {
      float* values = values_ + step * step_width * panel_rows;
      for (Index row = 0; row < vectors_in(source_.rows(), 0) * lanes; row += lanes) {
        const auto ended = load(lengths_.of_row + row) <= float(step);
        for (Index at = row, end = any(ended) * step_width * panel_rows; at < end;
             at += panel_rows) {
          store(values + at, ended ? Vec{} : load(values + at));
        }
      }
    }
  }

  // Turns the sums in a slot, which came from a panel of the source, into values.
  void activate(Index source_panel, Index slot) const {
    const auto* uniforms = drops ? source_.uniforms(source_panel, all_masks_, first_mask) : nullptr;
    if (!uniforms) return activate_some(source_panel, slot, 0, width_in_use());
    with_activation(activation, [&]<class Formula>(Formula) {
      for (Index at = 0; at < width_in_use() * panel_rows; at += masks * panel_rows) {
        apply_and_drop<Formula>(panel(slot) + at, saved(slot) + at, masks,
                                vectors_in(source_.rows(), source_panel), uniforms,
                                source_.batch());
      }
    });
  }

  // The same for a run of units, and without dropout.
  void activate_some(Index source_panel, Index slot, Index first, Index units) const {
    if (activation == Activation::identity && !drops) return;
    with_activation(activation, [&]<class Formula>(Formula) {
      apply<Formula>(panel(slot) + first * panel_rows, saved(slot) + first * panel_rows, units,
                     vectors_in(source_.rows(), source_panel));
    });
  }

  // Multiplies a change in a slot's sums by the activation's slopes there.
  void push_forward(Index slot, float* tangent) const {
    const float* saved = this->saved(slot);
    with_activation(activation, [&]<class Formula>(Formula) {
      each_vector(width, vectors_in(source_.rows(), slot), [=](Index at) {
        store(tangent + at, Formula::chain(load(tangent + at), load(saved + at)));
      });
    });
  }

  // Calls visit(what takes one reader's gradient in the slot's values, by their offsets).
  template <class Visitor>
  SALTUS_FORMULA void with_delta_store(Index slot, Visitor visit) const {
    if (gathered_) return visit(Add{gathered_ + slot * panel_stride_});
    with_chain_rule(slot, visit);
  }

  // Takes one reader's gradient in a run of units.
  [[gnu::noinline]] void take_gradient(Index slot, Index first, Index units,
                                       const float* gradient) const {
    with_delta_store(slot, [&](auto finish) {
      each_vector(units, vectors_in(source_.rows(), slot), [=](Index at) SALTUS_UNROLLED {
        finish(first * panel_rows + at, load(gradient + at));
      });
    });
  }

  // Completes the tile's deltas, once all readers have gone back.
  void settle() const {
    for (Index slot = 0; gathered_ && slot * panel_rows < source_.rows(); ++slot) {
      float* gathered = gathered_ + slot * panel_stride_;
      with_chain_rule(slot, [&](auto finish) {
        each_vector(width_in_use(), vectors_in(source_.rows(), slot), [=](Index at) {
          finish(at, load(gathered + at));
          store(gathered + at, Vec{});
        });
      });
    }
    if (step_width) clear_past_ends();
  }

 private:
  // Calls visit(what turns a gradient in the values into deltas, and stores them in the slot).
  template <class Visitor>
  SALTUS_FORMULA void with_chain_rule(Index slot, Visitor visit) const {
    if (drops) return visit(StoreDelta<SavesSlope>{panel(slot), saved(slot)});
    with_activation(activation, [&]<class Formula>(Formula) SALTUS_UNROLLED {
      if constexpr (std::is_same_v<Formula, Identity>) {
        visit(Store{panel(slot)});
      } else {
        using Rule = std::conditional_t<Formula::saves_value, Formula, SavesSlope>;
        visit(StoreDelta<Rule>{panel(slot), saved(slot)});
      }
    });
  }

  float* saved(Index slot) const { return saved_ + slot * panel_stride_; }

  template <class Formula>
  [[gnu::noinline]] static void apply(float* values, float* saved, Index units, Index vectors) {
    each_vector(units, vectors, [=](Index at) SALTUS_UNROLLED {
      const Unit<Vec> unit = Formula::apply(load(values + at));
      // Where no slopes are kept, both go to one place.
      if constexpr (!Formula::saves_value) store(saved + at, unit.saved);
      store(values + at, unit.value);
    });
  }

  template <class Formula>
  [[gnu::noinline]] static void apply_and_drop(float* values, float* saved, Index units,
                                               Index vectors, const std::uint16_t* uniforms,
                                               const Batch& batch) {
    using Uniforms = std::uint16_t __attribute__((vector_size(2 * lanes), aligned(2), may_alias));
    using Wide = std::int32_t __attribute__((vector_size(4 * lanes)));
    const std::int32_t threshold = batch.threshold;
    const Vec keep_scale = splat<Vec>(batch.keep_scale());
    each_vector(units, vectors, [=](Index at) SALTUS_UNROLLED {
      const Wide uniform =
          __builtin_convertvector(*reinterpret_cast<const Uniforms*>(uniforms + at), Wide);
      const Vec factor = uniform < threshold ? Vec{} : keep_scale;
      const Unit<Vec> unit = Formula::apply(load(values + at));
      store(values + at, factor * unit.value);
      store(saved + at, Formula::chain(factor, unit.saved));
    });
  }

  const Source& source_;
  Index all_masks_, panel_stride_;
  float *values_, *saved_, *gathered_ = nullptr;
  Lengths lengths_{};
};

}  // namespace SALTUS_ISA
}  // namespace saltus
