// Takes one tile of rows through all layers and back while it is in cache.
#pragma once

#include <vector>

#include "core/activation.hpp"
#include "cpu/source.hpp"

namespace saltus {
inline namespace SALTUS_TARGET {

// Panels in a tile. Longer tiles spread the cost of updating the gradient over more rows, and
// shorter ones stay in a nearer cache. From 3 to 16 the time varies by under 4% on Zen 5.
inline constexpr Index max_tile_panels = 4;

// Each layer has one buffer for the tile. It holds the layer's values on the way forward, and the
// way back overwrites them with the gradient with respect to the layer's sums, its deltas.
class TileNetwork {
 public:
  TileNetwork(const Network& network, const Source& source, Index panels, Use use, HeapArena& arena)
      : network_(network),
        source_(source),
        drops_(use == Use::dropout),
        stages_(std::size_t(network.depth)),
        folded_bias_(arena.take<float>(network.layers[0].outputs)) {
    const bool own_memo = needs_own_memos(network.activation, use);
    for (Index l = 0; l < network.depth; ++l) {
      const Layer& layer = network.layers[l];
      Stage& stage = stages_[l];
      stage.panel_stride = (layer.outputs + 1) * panel_rows;
      // The processor prefetches several panels beyond a tile's last. If another thread's tile
      // lay there, the two would take half as long again.
      const Index length = panels * stage.panel_stride, gap = 16 * stage.panel_stride;
      stage.values = arena.take<float>(length, gap);
      stage.memos = own_memo ? arena.take<float>(length, gap) : stage.values;
      // A last column of ones makes the next layer's bias gradient one more row of its weights'.
      for (Index p = 1; p <= panels; ++p) {
        for (Index row = 1; row <= panel_rows; ++row)
          stage.values[p * stage.panel_stride - row] = 1;
      }
      const Index weights = layer.inputs * layer.outputs;
      if (weights < min_packed_weights || source.total_rows() < min_packed_rows) continue;
      if (l > 0 || !source.is_sparse()) stage.packed_forward = arena.take<float>(weights);
      if (l > 0 && use != Use::forward) stage.packed_backward = arena.take<float>(weights);
    }
    if (use != Use::forward) scratch_ = arena.take<float>(panels * panel_rows * panel_rows);
  }

  // The weights must stay in place while `rows` pass, until the next call.
  void load_weights(const float* weights, Index rows) {
    for (Index l = 0; l < network_.depth; ++l) {
      const auto [inputs, outputs, start] = network_.layers[l];
      Stage& stage = stages_[l];
      const float* bias = network_.bias ? weights + start + inputs * outputs : nullptr;
      if (l == 0 && source_.has_offsets()) bias = source_.fold_offsets(weights, folded_bias_);
      stage.weights = weights + start;
      stage.forward = {weights + start, outputs, inputs, 1, outputs, bias};
      stage.backward = {weights + start, inputs, outputs, outputs, 1};
      if (rows < min_packed_rows) continue;
      if (stage.packed_forward) stage.forward = pack(stage.forward, stage.packed_forward);
      if (stage.packed_backward) stage.backward = pack(stage.backward, stage.packed_backward);
    }
  }

  // A panel of one layer's buffer, [unit, panel_rows].
  float* buffer(Index layer, Index panel) const {
    return stages_[layer].values + panel * stages_[layer].panel_stride;
  }

  // Takes one of the source's panels to place `slot` of the tile. Returns its panel of outputs.
  float* forward(Index panel, Index slot) {
    const Index vectors = vectors_in(source_.rows(), panel);
    const std::uint16_t* lots = source_.lots(panel, network_.hidden_units);
    for (Index l = 0;; ++l) {
      const Stage& stage = stages_[l];
      const Index units = stage.forward.units;
      float *out = buffer(l, slot), *memos = stage.memos + slot * stage.panel_stride;
      const bool hidden = l + 1 < network_.depth;
      if (hidden && network_.activation == Activation::relu && !lots && source_.rows() > 1 &&
          (l || !source_.is_sparse())) {
        multiply(stage.forward, l ? buffer(l - 1, slot) : source_.panel(panel), vectors,
                 StoreRelu{out});
        continue;
      }
      // Inside a block, other activations would need registers that the sums hold.
      add_up(l, panel, l ? buffer(l - 1, slot) : nullptr, out);
      if (!hidden) return out;
      with_activation(network_.activation, [&]<class Formula>(Formula) {
        if (!lots) return activate<Formula>(out, memos, units, vectors);
        activate_some<Formula>(out, memos, units, vectors, lots, source_.batch());
        lots += units * panel_rows;
      });
    }
  }

  // The outputs, to first order, of `base` with this network's weights added to its own. `base`
  // has taken the same panel forward, to the slot of that number.
  float* forward_linearised(const TileNetwork& base, Index panel) {
    const Index vectors = vectors_in(source_.rows(), panel);
    for (Index l = 0;; ++l) {
      float* out = buffer(l, 0);
      add_up(l, panel, l ? base.buffer(l - 1, panel) : nullptr, out);
      const Stage& stage = base.stages_[l];
      Matrix unbiased = stage.forward;
      unbiased.bias = nullptr;
      if (l) multiply(unbiased, buffer(l - 1, 0), vectors, Add{out});
      const float* values = base.buffer(l, panel);
      if (l + 1 == network_.depth) {
        each_vector(unbiased.units, vectors, [=](Index at) { Add{out}(at, load(values + at)); });
        return out;
      }
      const float* memos = stage.memos + panel * stage.panel_stride;
      with_activation(network_.activation, [&]<class Formula>(Formula) {
        each_vector(unbiased.units, vectors, [=](Index at) {
          store(out + at, Formula::chain(load(out + at), load(memos + at)));
        });
      });
    }
  }

  // To be called for each panel as soon as its outputs have been overwritten with their deltas.
  // Here and in `finish_backward`, a null gradient asks for the deltas alone.
  void start_backward(Index panel, float* gradient) {
    if (!gradient || !has_narrow_top()) return;
    const Index top = network_.depth - 1;
    const Layer& layer = network_.layers[top];
    with_constant<2>(layer.outputs, [&](auto outputs) {
      with_delta_store(stages_[top - 1], panel, [&](auto finish) {
        back_through_narrow_layer<outputs>(
            stages_[top].weights, layer.inputs, network_.bias, finish.out, buffer(top, panel),
            vectors_in(source_.rows(), panel), gradient + layer.start, finish);
      });
    });
  }

  // Adds the rest of the tile's gradient.
  void finish_backward(float* gradient) {
    const Index rows = source_.rows();
    for (Index l = network_.depth - 1 - (gradient && has_narrow_top());; --l) {
      const Layer& layer = network_.layers[l];
      const Stage& stage = stages_[l];
      const Tile deltas{stage.values, layer.outputs, stage.panel_stride};
      if (l == 0) {
        if (gradient) source_.add_first_gradient(deltas, gradient, scratch_);
        return;
      }
      const Stage& below = stages_[l - 1];
      const Tile in{below.values, layer.inputs + network_.bias, below.panel_stride};
      if (gradient) add_gradient(in, deltas, rows, gradient + layer.start, scratch_);
      for (Index p = 0; p * panel_rows < rows; ++p) {
        with_delta_store(below, p, [&](auto finish) {
          multiply(stage.backward, buffer(l, p), vectors_in(rows, p), finish);
        });
      }
    }
  }

 private:
  // Below these, a layer is in the first-level cache anyway, or is not read often enough.
  static constexpr Index min_packed_weights = 8192, min_packed_rows = 256;

  struct Stage {
    const float* weights = nullptr;
    Matrix forward{}, backward{};
    float *values = nullptr, *memos = nullptr;
    float *packed_forward = nullptr, *packed_backward = nullptr;
    Index panel_stride = 0;
  };

  struct Store {
    float* out;
    SALTUS_FORMULA void operator()(Index at, Vec sum) const { store(out + at, sum); }
  };

  struct Add {
    float* out;
    SALTUS_FORMULA void operator()(Index at, Vec sum) const {
      store(out + at, load(out + at) + sum);
    }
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
    const float* memos;
    SALTUS_FORMULA void operator()(Index at, Vec sum) const {
      store(out + at, Rule::chain(sum, load((Rule::value_is_memo ? out : memos) + at)));
    }
  };

  // A layer's sums, from the values below it or, for the first layer, from the source's panel.
  void add_up(Index l, Index panel, const float* below, float* out) const {
    const Matrix& matrix = stages_[l].forward;
    if (l == 0 && source_.is_sparse()) return source_.multiply_sparse(matrix, panel, out);
    const float* in = l ? below : source_.panel(panel);
    if (source_.rows() == 1 && !matrix.packed) {
      if (matrix.units >= lanes) return multiply_one_row<Vec>(matrix, in, out);
      if (matrix.units >= 4) return multiply_one_row<Quad>(matrix, in, out);
    }
    multiply(matrix, in, vectors_in(source_.rows(), panel), Store{out});
  }

  bool has_narrow_top() const {
    return network_.depth > 1 && network_.layers[network_.depth - 1].outputs <= 2;
  }

  // Calls visit(what turns a gradient into deltas, and stores them in a panel of the stage).
  template <class Visitor>
  void with_delta_store(const Stage& stage, Index panel, Visitor visit) const {
    const Index offset = panel * stage.panel_stride;
    if (drops_) return visit(StoreDelta<SlopeIsMemo>{stage.values + offset, stage.memos + offset});
    with_activation(network_.activation, [&]<class Formula>(Formula) {
      using Rule = std::conditional_t<Formula::value_is_memo, Formula, SlopeIsMemo>;
      visit(StoreDelta<Rule>{stage.values + offset, stage.memos + offset});
    });
  }

  // Calls visit(offset) for the vectors of a panel that hold rows.
  template <class Visitor>
  static SALTUS_FORMULA void each_vector(Index units, Index vectors, Visitor visit) {
    const auto run = [=](Index first, Index count, Index stride) SALTUS_UNROLLED {
#pragma GCC unroll 4
      for (Index i = 0; i < count; ++i) visit(first + i * stride);
    };
    if (vectors == panel_vectors) return run(0, units * panel_vectors, lanes);
    for (Index v = 0; v < vectors; ++v) run(v * lanes, units, panel_rows);
  }

  template <class Formula>
  [[gnu::noinline]] static void activate(float* values, float* memos, Index units, Index vectors) {
    each_vector(units, vectors, [=](Index at) SALTUS_UNROLLED {
      const Unit<Vec> unit = Formula::apply(load(values + at));
      // Where no memos are kept, both go to one place.
      if constexpr (!Formula::value_is_memo) store(memos + at, unit.memo);
      store(values + at, unit.value);
    });
  }

  template <class Formula>
  [[gnu::noinline]] static void activate_some(float* values, float* memos, Index units,
                                              Index vectors, const std::uint16_t* lots,
                                              const Batch& batch) {
    using Lots = std::uint16_t __attribute__((vector_size(2 * lanes), aligned(2), may_alias));
    using Wide = std::int32_t __attribute__((vector_size(4 * lanes)));
    const std::int32_t cut = batch.cut;
    const Vec boost = splat<Vec>(batch.boost());
    each_vector(units, vectors, [=](Index at) SALTUS_UNROLLED {
      const Wide lot = __builtin_convertvector(*reinterpret_cast<const Lots*>(lots + at), Wide);
      const Vec factor = lot < cut ? Vec{} : boost;
      const Unit<Vec> unit = Formula::apply(load(values + at));
      store(values + at, factor * unit.value);
      store(memos + at, Formula::chain(factor, unit.memo));
    });
  }

  const Network& network_;
  const Source& source_;
  const bool drops_;
  std::vector<Stage> stages_;
  float *folded_bias_, *scratch_ = nullptr;
};

}  // namespace SALTUS_TARGET
}  // namespace saltus
