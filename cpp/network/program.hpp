// A network as a list of operations over numbered buffers, beside the model that the samplers see.
// It mirrors python/saltus/lowering/program.py, and owns nothing.
#pragma once

#include "core/activation.hpp"
#include "core/records.hpp"

namespace saltus {

enum class OperationKind { dense, count };

// Some values for each row. Buffer 0 is the inputs, and the last is the outputs. Each of the others
// has one reader, so on the way back its deltas can overwrite its values.
struct Buffer {
  Index width;
  Activation activation;  // of what is written to it
  Index first_unit;       // among all hidden units; absent for the inputs and the outputs
};

struct Operation {
  OperationKind kind;
  Index input, output;  // buffers
  Index start;          // of its weights
  bool bias;
};

struct Network {
  const Operation* operations;
  Index operation_count;
  const Buffer* buffers;

  Index inputs() const { return buffers[0].width; }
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
