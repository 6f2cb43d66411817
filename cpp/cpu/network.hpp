// Takes one tile of rows through all operations and back while it is in cache.
#pragma once

#include <variant>
#include <vector>

#include "cpu/ops/dense.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

// Panels in a tile. Longer tiles spread the cost of updating the gradient over more rows, and
// shorter ones stay in a nearer cache. From 3 to 16 the time varies by under 4% on Zen 5.
inline constexpr Index max_tile_panels = 4;

using TileOperation = std::variant<Dense>;

inline TileOperation make_operation(const Wiring& wiring, HeapArena& arena) {
  switch (wiring.operation.kind) {
    case OperationKind::dense: return Dense(wiring, arena);
    case OperationKind::count: break;
  }
  __builtin_unreachable();
}

class TileNetwork {
 public:
  TileNetwork(const Program& program, const Source& source, Index panels, Use use, HeapArena& arena)
      : source_(source) {
    const Network& network = program.network;
    float* scratch = arena.take<float>(use == Use::forward ? 0 : panels * panel_rows * panel_rows);
    // Operations refer to the buffers, which must not move.
    buffers_.reserve(std::size_t(network.operation_count));
    for (Index o = 0; o < network.operation_count; ++o) {
      const Operation& operation = network.operations[o];
      const TileBuffer& output =
          buffers_.emplace_back(network.buffers[operation.output], source,
                                program.model.hidden_units, panels, use, arena);
      const TileBuffer* input = operation.input ? &buffers_[operation.input - 1] : nullptr;
      operations_.push_back(
          make_operation({operation, source, input, output, use, scratch}, arena));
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
    each_operation([&](auto& operation) { operation.forward(panel, slot); });
    return buffers_.back().panel(slot);
  }

  // The outputs, to first order, of `base` with this network's weights added to its own. `base`
  // has taken the same panel forward, to the slot of that number.
  float* forward_linearised(const TileNetwork& base, Index panel) {
    const TileOperation* twin = base.operations_.data();
    each_operation([&]<class Kind>(Kind& operation) {
      operation.forward_tangent(std::get<Kind>(*twin++), panel);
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
    std::visit([&](auto& last) { last.start_backward(panel, gradient); }, operations_.back());
  }

  // Adds the rest of the tile's gradient.
  void finish_backward(float* gradient) {
    for (std::size_t o = operations_.size(); o-- > 0;) {
      std::visit([&](auto& operation) { operation.backward(gradient); }, operations_[o]);
    }
  }

  // To be called once for a whole sum of tiles' gradients.
  void finish_gradient(float* gradient) {
    each_operation([&](auto& operation) { operation.finish_gradient(gradient); });
  }

 private:
  template <class Visitor>
  SALTUS_FORMULA void each_operation(Visitor visit) {
    for (TileOperation& operation : operations_) std::visit(visit, operation);
  }

  const Source& source_;
  std::vector<TileBuffer> buffers_;
  std::vector<TileOperation> operations_;
};

}  // namespace SALTUS_ISA
}  // namespace saltus
