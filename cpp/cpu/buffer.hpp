// One buffer's values for a tile, with its activation and dropout.
//
// It holds the values on the way forward. The way back overwrites them with the gradient with
// respect to the sums before the activation, their deltas.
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
  TileBuffer(const Buffer& buffer, const Source& source, Index hidden_units, Index panels, Use use,
             HeapArena& arena)
      : Buffer(buffer),
        drops(use == Use::dropout && is_hidden()),
        source_(source),
        hidden_units_(hidden_units),
        panel_stride_((width + 1) * panel_rows) {
    // The processor prefetches several panels beyond a tile's last. If another thread's tile lay
    // there, the two would take half as long again.
    const Index length = panels * panel_stride_, gap = 16 * panel_stride_;
    values_ = arena.take<float>(length, gap);
    saved_ =
        is_hidden() && saves_slopes(activation, use) ? arena.take<float>(length, gap) : values_;
    // A last column of ones makes a reader's bias gradient one more row of its weights'.
    for (Index p = 1; p <= panels; ++p) std::fill_n(panel(p) - panel_rows, panel_rows, 1.0f);
  }

  const bool drops;

  bool is_hidden() const { return first_unit != absent; }
  // [unit, panel_rows]
  float* panel(Index slot) const { return values_ + slot * panel_stride_; }
  Tile tile(Index columns) const { return {values_, columns, panel_stride_}; }

  // Turns the sums in a slot, which came from a panel of the source, into values.
  void activate(Index source_panel, Index slot) const {
    if (activation == Activation::identity && !drops) return;
    const Index vectors = vectors_in(source_.rows(), source_panel);
    const auto* uniforms =
        drops ? source_.uniforms(source_panel, hidden_units_, first_unit) : nullptr;
    with_activation(activation, [&]<class Formula>(Formula) {
      if (!uniforms) return activate_all<Formula>(panel(slot), saved(slot), width, vectors);
      activate_some<Formula>(panel(slot), saved(slot), width, vectors, uniforms, source_.batch());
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

  // Calls visit(what turns a gradient in the values into deltas, and stores them in the slot).
  template <class Visitor>
  void with_delta_store(Index slot, Visitor visit) const {
    if (drops) return visit(StoreDelta<SavesSlope>{panel(slot), saved(slot)});
    with_activation(activation, [&]<class Formula>(Formula) {
      if constexpr (std::is_same_v<Formula, Identity>) {
        visit(Store{panel(slot)});
      } else {
        using Rule = std::conditional_t<Formula::saves_value, Formula, SavesSlope>;
        visit(StoreDelta<Rule>{panel(slot), saved(slot)});
      }
    });
  }

 private:
  float* saved(Index slot) const { return saved_ + slot * panel_stride_; }

  template <class Formula>
  [[gnu::noinline]] static void activate_all(float* values, float* saved, Index units,
                                             Index vectors) {
    each_vector(units, vectors, [=](Index at) SALTUS_UNROLLED {
      const Unit<Vec> unit = Formula::apply(load(values + at));
      // Where no slopes are kept, both go to one place.
      if constexpr (!Formula::saves_value) store(saved + at, unit.saved);
      store(values + at, unit.value);
    });
  }

  template <class Formula>
  [[gnu::noinline]] static void activate_some(float* values, float* saved, Index units,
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
  Index hidden_units_, panel_stride_;
  float *values_, *saved_;
};

// What an operation on a tile is built with.
struct Wiring {
  const Operation& operation;
  const Source& source;
  const TileBuffer* input;  // null where it reads the source
  const TileBuffer& output;
  Use use;
  float* scratch;  // one tile of `panel_rows` columns, which all operations share
};

}  // namespace SALTUS_ISA
}  // namespace saltus
