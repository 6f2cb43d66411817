// A network as a list of operations over numbered buffers, beside the model that the samplers see.
// It mirrors python/saltus/lowering/program.py, and owns nothing.
#pragma once

#include <algorithm>

#include "core/activation.hpp"
#include "core/records.hpp"

namespace saltus {

enum class OperationKind {
  dense,
  convolution,
  average_pool,
  max_pool,
  add,
  layer_norm,
  embedding,
  lstm,
  gru,
  count
};

// Some values for each row, as [y][x][channel]. Buffer 0 is the inputs, and the last is the
// outputs.
struct Buffer {
  Index width;
  Activation activation;  // of what is written to it
  Index readers;
  // Where each row is a sequence of its own length, the values in one step; otherwise 0.
  Index step_width;
  // Among the hidden units, which are what dense layers read and write; or absent.
  Index first_unit;
  // Dropout's choices: one a value, one a channel, or none.
  Index first_mask, masks;
};

// How a window slides along one axis. The input is padded with zeros before and after.
struct Axis {
  Index size, window, stride, before, after;

  constexpr Index outputs_of(Index length) const {
    const Index room = length + before + after - window;
    return room < 0 ? 0 : room / stride + 1;
  }
  constexpr Index outputs() const { return outputs_of(size); }
};

// It reads `channels` values at each place of y and x, and writes `units`. A sequence lies along x.
struct Operation {
  OperationKind kind;
  Index input, output;  // buffers
  Index other;          // a buffer that a dense layer or an addition adds to its sums; or absent
  Index start;          // of its weights
  bool bias;
  Index channels, units;
  Axis y, x;

  constexpr Index places() const { return y.size * x.size; }
};

struct Network {
  const Operation* operations;
  Index operation_count;
  const Buffer* buffers;
  Index products;  // roughly, the multiply-adds that take one row forward

  Index inputs() const { return buffers[0].width; }

  template <class Predicate>
  bool has(Predicate predicate) const {
    return std::any_of(operations, operations + operation_count, predicate);
  }
  // Whether it has no images and no sequences.
  bool is_flat() const {
    return !buffers[0].step_width && !has([](const Operation& each) {
      return each.places() > 1 ||
             (each.kind != OperationKind::dense && each.kind != OperationKind::add &&
              each.kind != OperationKind::layer_norm);
    });
  }
};

// Makes a `Pass` in place of the network. Arguments: weights, scales, gradient and sums.
using ExternalGradient = Callback<const float*, const double*, float*, double*>;

struct Program {
  Model model;
  Network network;  // empty for a density that is all external
  ExternalGradient external;
};

// What a network will be asked for.
enum class Use { forward, backward, dropout };

inline namespace SALTUS_ISA {

template <class Request>
Use use_for(const Request&) {
  return Use::backward;
}
inline Use use_for(const Optimize& request) {
  return request.schedule.batching.dropout > 0 ? Use::dropout : Use::backward;
}
// A linearised network needs the slopes at its center.
inline Use use_for(const Draws& draws) { return draws.center ? Use::backward : Use::forward; }

// Whether slopes are kept beside the values. With dropout they always are.
inline bool saves_slopes(Activation activation, Use use) {
  const bool saves_value = with_activation(activation, [](auto f) { return f.saves_value; });
  return use == Use::dropout || (use == Use::backward && !saves_value);
}

}  // namespace SALTUS_ISA
}  // namespace saltus
