// The one shape of network that the fused kernel runs: dense layers in a row, with one activation.
#pragma once

#include <stdexcept>
#include <vector>

#include "network/program.hpp"

namespace saltus::cuda {

// Its weights, inputs by outputs, begin at `start`; any biases follow as a last row.
struct Layer {
  Index inputs, outputs, start;
};

struct Perceptron {
  const Layer* layers;
  Index depth, hidden_units;
  Activation activation;
  bool bias;
};

// On the host. The result refers to `layers`.
inline Perceptron as_perceptron(const Program& program, std::vector<Layer>& layers) {
  const auto [operations, depth, buffers, products] = program.network;
  const Activation activation = buffers[1].activation;
  for (Index l = 0; l < depth; ++l) {
    const Operation& operation = operations[l];
    if (operation.kind != OperationKind::dense || operation.input != l ||
        operation.other != absent || operation.bias != operations[0].bias ||
        (l + 1 < depth && buffers[operation.output].activation != activation)) {
      throw std::invalid_argument("the cuda backend takes only multilayer perceptrons");
    }
    layers.push_back(
        {buffers[operation.input].width, buffers[operation.output].width, operation.start});
  }
  return {layers.data(), depth, program.model.hidden_units, activation, operations[0].bias};
}

// What a kernel is launched with.
struct DeviceModel : Model {
  Perceptron network;
};

}  // namespace saltus::cuda
