// Takes one tile of rows through all operations and back while it is in cache.
#pragma once

#include <variant>
#include <vector>

#include "cpu/ops/add.hpp"
#include "cpu/ops/conv.hpp"
#include "cpu/ops/dense.hpp"
#include "cpu/ops/embed.hpp"
#include "cpu/ops/norm.hpp"
#include "cpu/ops/pool.hpp"
#include "cpu/ops/recurrent.hpp"
#include "cpu/ops/winograd.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

// Panels in a tile. Longer tiles spread the cost of updating the gradient over more rows, and
// shorter ones stay in a nearer cache. From 3 to 16 the time varies by under 4% on Zen 5.
inline constexpr Index max_tile_panels = 4;

// A place in an image or a sequence does the work of a row, so one panel of those is plenty.
inline Index tile_panels(const Network& network, Index rows) {
  return at_most(network.is_flat() ? max_tile_panels : 1, ceil_div(rows, panel_rows));
}

using TileOperation = std::variant<Dense, Convolution, WinogradConvolution, Pool, Addition,
                                   LayerNorm, Embedding, Recurrent<Lstm>, Recurrent<Gru>>;

inline TileOperation make_operation(const Wiring& wiring, HeapArena& arena) {
  switch (wiring.operation.kind) {
    case OperationKind::dense: return Dense(wiring, arena);
    case OperationKind::convolution:
      if (WinogradConvolution::suits(wiring.operation)) return WinogradConvolution(wiring, arena);
      return Convolution(wiring, arena);
    case OperationKind::average_pool:
    case OperationKind::max_pool: return Pool(wiring, arena);
    case OperationKind::add: return Addition(wiring, arena);
    case OperationKind::layer_norm: return LayerNorm(wiring, arena);
    case OperationKind::embedding: return Embedding(wiring, arena);
    case OperationKind::lstm: return Recurrent<Lstm>(wiring, arena);
    case OperationKind::gru: return Recurrent<Gru>(wiring, arena);
    case OperationKind::count: break;
  }
  __builtin_unreachable();
}

class TileNetwork {
 public:
  TileNetwork(const Program& program, const Source& source, Index panels, Use use, HeapArena& arena)
      : source_(source), network_(program.network) {
    const Network& network = program.network;
    float* scratch = arena.take<float>(use == Use::forward ? 0 : panels * panel_rows * panel_rows);
    // Operations refer to the buffers, which must not move.
    buffers_.reserve(std::size_t(network.operation_count));
    for (Index o = 0; o < network.operation_count; ++o) {
      const Operation& operation = network.operations[o];
      const TileBuffer& output = buffers_.emplace_back(network.buffers[operation.output], source,
                                                       program.model.masks, panels, use, arena);
      const auto hidden = [&](Index b) { return b > 0 ? &buffers_[b - 1] : nullptr; };
      operations_.push_back(make_operation({operation, source, hidden(operation.input),
                                            hidden(operation.other), output, use, scratch},
                                           arena));
    }
  }
  TileNetwork(const TileNetwork&) = delete;

  // All but the inputs'.
  const std::vector<TileBuffer>& buffers() const { return buffers_; }

  // The weights must stay in place while `rows` pass, until the next call.
  void load_weights(const float* weights, Index rows) {
    each_operation([&](auto& operation) { operation.load_weights(weights, rows); });
  }

  // Takes one of the source's panels to place `slot` of the tile. Returns its panel of outputs.
  float* forward(Index panel, Index slot) {
    if (source_.lengths()) [[unlikely]] {
      forward_sequences(panel, slot);
    } else {
      each_operation([=](auto& operation) SALTUS_UNROLLED { operation.forward(panel, slot); });
    }
    return buffers_.back().panel(slot);
  }

  // The outputs, to first order, of `base` with this network's dense layers added to its own.
  // `base` has taken the same panel forward, to the slot of that number.
  float* forward_linearised(const TileNetwork& base, Index panel) {
    bool changed = false;
    const TileOperation* twin = base.operations_.data();
    each_operation([&]<class Kind>(Kind& operation) {
      changed |= std::is_same_v<Kind, Dense>;
      if (changed) operation.forward_tangent(std::get<Kind>(*twin), panel);
      ++twin;
    });
    float* out = buffers_.back().panel(0);
    const float* values = base.buffers_.back().panel(panel);
    each_vector(buffers_.back().width, vectors_in(source_.rows(), panel),
                [=](Index at) { Add{out}(at, load(values + at)); });
    return out;
  }

  // To be called for each panel as soon as its outputs have been overwritten with their deltas.
  // Here and in `finish_backward`, a null gradient asks for the deltas alone.
  void start_backward(Index panel, float* gradient) {
    std::get<Dense>(operations_.back()).start_backward(panel, gradient);
  }

  // Adds the rest of the tile's gradient.
  void finish_backward(float* gradient) {
    for (std::size_t o = operations_.size(); o-- > 0;) {
      buffers_[o].settle();
      with(operations_[o], [&](auto& operation) { operation.backward(gradient); });
    }
  }

  // To be called once for a whole sum of tiles' gradients.
  void finish_gradient(float* gradient) {
    each_operation([&](auto& operation) { operation.finish_gradient(gradient); });
  }

 private:
  // Of unequal length.
  [[gnu::noinline]] void forward_sequences(Index panel, Index slot) {
    for (std::size_t o = 0; o < operations_.size(); ++o) {
      const Operation& operation = network_.operations[o];
      TileBuffer& output = buffers_[o];
      if (output.step_width) {
        const Index input = operation.input;
        output.measure(input ? *buffers_[input - 1].lengths() : *source_.lengths(), operation.x);
      }
      with(operations_[o], [=](auto& each) { each.forward(panel, slot); });
      if (output.step_width) output.clear_past_ends();
    }
  }

  // A jump through a table would cost a narrow perceptron a few percent of its time.
  template <class Visitor>
  static SALTUS_FORMULA void with(TileOperation& operation, Visitor visit) {
    if (Dense* dense = std::get_if<Dense>(&operation)) [[likely]]
      return visit(*dense);
    std::visit(visit, operation);
  }

  template <class Visitor>
  SALTUS_FORMULA void each_operation(Visitor visit) {
    for (TileOperation& operation : operations_) with(operation, visit);
  }

  const Source& source_;
  const Network& network_;
  std::vector<TileBuffer> buffers_;
  std::vector<TileOperation> operations_;
};

}  // namespace SALTUS_ISA
}  // namespace saltus
