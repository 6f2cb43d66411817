// Takes one tile of rows through all layers and back while it is in cache.
#pragma once

#include <vector>

#include "core/activation.hpp"
#include "cpu/products.hpp"
#include "cpu/team.hpp"

namespace saltus {
inline namespace SALTUS_TARGET {

// Panels in a tile. Longer tiles spread the cost of updating the gradient over more rows, and
// shorter ones stay in a nearer cache. From 3 to 16 the time varies by under 4% on Zen 5.
inline constexpr Index max_tile_panels = 4;

// Each layer has one buffer for the tile. It holds the layer's values on the way forward, and the
// way back overwrites them with the gradient with respect to the layer's sums, its deltas.
class TileNetwork {
 public:
  // `rows` is how many will pass between one `load` and the next.
  TileNetwork(const Network& network, Index panels, Index rows, bool differentiates,
              HeapArena& arena)
      : network_(network), stages_(std::size_t(network.depth)) {
    const bool own_memo =
        with_activation(network.activation, [](auto formula) { return !formula.value_is_memo; });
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
      if (weights < min_packed_weights || rows < min_packed_rows) continue;
      stage.packed_forward = arena.take<float>(weights);
      if (differentiates && l > 0) stage.packed_backward = arena.take<float>(weights);
    }
    if (differentiates) scratch_ = arena.take<float>(panels * panel_rows * panel_rows);
  }

  // The weights must stay in place until the next `load`.
  void load_weights(const float* weights) {
    for (Index l = 0; l < network_.depth; ++l) {
      const auto [inputs, outputs, start] = network_.layers[l];
      Stage& stage = stages_[l];
      const float* bias = network_.bias ? weights + start + inputs * outputs : nullptr;
      stage.weights = weights + start;
      stage.forward = {weights + start, outputs, inputs, 1, outputs, bias};
      stage.backward = {weights + start, inputs, outputs, outputs, 1};
      if (stage.packed_forward) stage.forward = pack(stage.forward, stage.packed_forward);
      if (stage.packed_backward) stage.backward = pack(stage.backward, stage.packed_backward);
    }
  }

  Index feature_stride() const { return (network_.layers[0].inputs + 1) * panel_rows; }

  // Takes one panel of features to place `panel` of the tile. Returns its panel of outputs.
  float* forward(const float* features, Index panel, Index vectors) {
    const float* in = features;
    for (Index l = 0;; ++l) {
      const Stage& stage = stages_[l];
      float* out = stage.values + panel * stage.panel_stride;
      if (l + 1 == network_.depth) {
        multiply(stage.forward, in, vectors, Store{out});
        return out;
      }
      if (network_.activation == Activation::relu) {
        multiply(stage.forward, in, vectors, StoreRelu{out});
      } else {
        // Inside a block these would need registers that the sums hold.
        multiply(stage.forward, in, vectors, Store{out});
        with_activation(network_.activation, [&](auto formula) {
          activate<decltype(formula)>(out, stage.memos + panel * stage.panel_stride,
                                      stage.forward.units, vectors);
        });
      }
      in = out;
    }
  }

  // To be called for each panel as soon as its outputs have been overwritten with their deltas.
  void start_backward(Index panel, Index vectors, float* gradient) {
    if (!has_narrow_top()) return;
    const Index top = network_.depth - 1;
    const Layer& layer = network_.layers[top];
    const Stage &stage = stages_[top], &below = stages_[top - 1];
    with_constant<2>(layer.outputs, [&](auto outputs) {
      with_delta_store(below, panel, [&](auto finish) {
        back_through_narrow_layer<outputs>(stage.weights, layer.inputs, network_.bias, finish.out,
                                           stage.values + panel * stage.panel_stride, vectors,
                                           gradient + layer.start, finish);
      });
    });
  }

  // Adds the rest of the tile's gradient.
  void finish_backward(const float* features, Index rows, float* gradient) {
    for (Index l = network_.depth - 1 - has_narrow_top();; --l) {
      const Layer& layer = network_.layers[l];
      const Stage& stage = stages_[l];
      const Tile in{l ? stages_[l - 1].values : features, layer.inputs + network_.bias,
                    (layer.inputs + 1) * panel_rows};
      add_gradient(in, {stage.values, layer.outputs, stage.panel_stride}, rows,
                   gradient + layer.start, scratch_);
      if (l == 0) return;
      for (Index p = 0; p * panel_rows < rows; ++p) {
        with_delta_store(stages_[l - 1], p, [&](auto finish) {
          multiply(stage.backward, stage.values + p * stage.panel_stride, vectors_in(rows, p),
                   finish);
        });
      }
    }
  }

  // The vectors that hold rows in one panel of a run of `rows`.
  static Index vectors_in(Index rows, Index panel) {
    return ceil_div(at_most(rows - panel * panel_rows, panel_rows), lanes);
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

  bool has_narrow_top() const {
    return network_.depth > 1 && network_.layers[network_.depth - 1].outputs <= 2;
  }

  // Calls visit(what turns a gradient into deltas, and stores them in a panel of the stage).
  template <class Visitor>
  void with_delta_store(const Stage& stage, Index panel, Visitor visit) const {
    const Index offset = panel * stage.panel_stride;
    with_activation(network_.activation, [&]<class Formula>(Formula) {
      using Rule = std::conditional_t<Formula::value_is_memo, Formula, SlopeIsMemo>;
      visit(StoreDelta<Rule>{stage.values + offset, stage.memos + offset});
    });
  }

  template <class Formula>
  [[gnu::noinline]] static void activate(float* values, float* memos, Index units, Index vectors) {
    const auto run = [=](Index first, Index count, Index stride) SALTUS_UNROLLED {
#pragma GCC unroll 4
      for (Index i = 0; i < count; ++i) {
        const Index at = first + i * stride;
        const Unit<Vec> unit = Formula::apply(load(values + at));
        store(values + at, unit.value);
        if constexpr (!Formula::value_is_memo) store(memos + at, unit.memo);
      }
    };
    if (vectors == panel_vectors) return run(0, units * panel_vectors, lanes);
    for (Index v = 0; v < vectors; ++v) run(v * lanes, units, panel_rows);
  }

  const Network& network_;
  std::vector<Stage> stages_;
  float* scratch_ = nullptr;
};

}  // namespace SALTUS_TARGET
}  // namespace saltus
