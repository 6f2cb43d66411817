// What every operation on a tile starts from.
//
// An operation has `forward(panel, slot)`, which takes one of the source's panels to a slot of its
// output, and `backward(gradient)`, for the whole tile. A null gradient asks for the deltas alone.
// A tile of images or sequences has one panel.
#pragma once

#include "cpu/buffer.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

struct Wiring {
  const Operation& operation;
  const Source& source;
  const TileBuffer *input, *other;  // null for the source, or for none
  const TileBuffer& output;
  Use use;
  float* scratch;  // one tile of `panel_rows` columns, which all operations share
};

class Wired {
 public:
  explicit Wired(const Wiring& wiring)
      : op_(wiring.operation),
        source_(wiring.source),
        input_(wiring.input),
        other_(wiring.other),
        output_(wiring.output) {}

  void load_weights(const float* all_weights, Index) { weights_ = all_weights + op_.start; }
  // Only dense layers are linearised, so an operation that cannot follow one has no tangent.
  void forward_tangent(const Wired&, Index) const {}
  void finish_gradient(float*) const {}

 protected:
  const float* in(Index panel, Index slot) const {
    return input_ ? input_->panel(slot) : source_.panel(panel);
  }
  Index vectors(Index panel = 0) const { return vectors_in(source_.rows(), panel); }
  Index panels() const { return ceil_div(source_.rows(), panel_rows); }

  const Lengths* lengths() const { return input_ ? input_->lengths() : source_.lengths(); }
  // The axis x, as far as the tile's longest sequence reaches.
  Axis x_in_use() const {
    Axis x = op_.x;
    if (const Lengths* own = lengths()) x.size = own->longest;
    return x;
  }

  const Operation& op_;
  const Source& source_;
  const TileBuffer *input_, *other_;
  const TileBuffer& output_;
  const float* weights_ = nullptr;
};

}  // namespace SALTUS_ISA
}  // namespace saltus
