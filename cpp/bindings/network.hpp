// Reads a program's operations and buffers, and checks every size that kernels will trust.
#pragma once

#include "bindings/fields.hpp"
#include "network/program.hpp"

namespace saltus::bindings {

class OwnedNetwork {
 public:
  // It also counts the model's hidden units and masks.
  Network read(py::handle record, Model& model) {
    Fields steps(record, "operations"), places(record, "buffers");
    require(steps.count >= 1 && places.count == steps.count + 1,
            "a network needs a buffer for its inputs, and one for each operation");
    read_buffers(places, model);
    read_operations(steps);

    for (const Operation& operation : operations_) {
      check_shapes(operation);
      const double weights = weights_of(operation);
      require(operation.start >= 0 &&
                  double(operation.start) + weights <= double(model.size - model.likelihood.extras),
              "an operation runs past the weights");
    }
    for (std::size_t b = 1; b < buffers_.size(); ++b) {
      require((buffers_[b].readers == 0) == (b + 1 == buffers_.size()) &&
                  (buffers_[b].readers == 1 || buffers_[b].masks == 0),
              "each hidden buffer needs a reader, and just one for dropout");
    }
    const auto products = scalar_field<Index>(record, "products");
    require(products >= 1, "products must be positive");
    return {operations_.data(), steps.count, buffers_.data(), std::min(products, Index{1} << 48)};
  }

 private:
  static bool in_range(Index size, Index least = 1) { return size >= least && size <= max_size; }

  void read_buffers(const Fields& places, Model& model) {
    const auto widths = places.get("width"), activations = places.get("activation"),
               step_widths = places.get("step_width"), first_units = places.get("first_unit"),
               first_masks = places.get("first_mask"), masks = places.get("masks");
    for (Index b = 0; b < places.count; ++b) {
      const auto activation = checked_code<Activation>(activations[b], "unknown activation");
      require(in_range(widths[b]) && in_range(step_widths[b], 0) && in_range(masks[b], 0),
              "a buffer's width is out of range");
      require((b > 0 && b + 1 < places.count) ||
                  (first_units[b] == absent && !masks[b] && activation == Activation::identity),
              "only a hidden buffer has units, masks or an activation");
      require((first_units[b] == absent || first_units[b] == model.hidden_units) &&
                  (!masks[b] || (first_masks[b] == model.masks && widths[b] % masks[b] == 0)),
              "hidden units, and masks, must follow one another");
      require(!step_widths[b] || !masks[b] || masks[b] == step_widths[b],
              "a sequence's masks must be by channel");
      buffers_.push_back(
          {widths[b], activation, 0, step_widths[b], first_units[b], first_masks[b], masks[b]});
      if (first_units[b] != absent) model.hidden_units += widths[b];
      model.masks += masks[b];
    }
    require(buffers_.back().width == model.likelihood.outputs && !buffers_.back().step_width,
            "the last buffer must hold the likelihood's outputs");
  }

  static std::vector<Axis> read_axes(const Fields& steps, const std::string& name) {
    const auto get = [&](const char* part) { return steps.get((name + "_" + part).c_str()); };
    const auto sizes = get("size"), windows = get("window"), strides = get("stride"),
               befores = get("before"), afters = get("after");
    std::vector<Axis> axes;
    for (Index o = 0; o < steps.count; ++o) {
      require(in_range(sizes[o]) && in_range(windows[o]) && in_range(strides[o]) &&
                  in_range(befores[o], 0) && in_range(afters[o], 0),
              "an axis is out of range");
      axes.push_back({sizes[o], windows[o], strides[o], befores[o], afters[o]});
    }
    return axes;
  }

  void read_operations(const Fields& steps) {
    const auto kinds = steps.get("kind"), inputs = steps.get("input"),
               outputs = steps.get("output"), others = steps.get("other"),
               starts = steps.get("start"), biases = steps.get("bias"),
               channels = steps.get("channels"), units = steps.get("units");
    const auto y = read_axes(steps, "y"), x = read_axes(steps, "x");
    for (Index o = 0; o < steps.count; ++o) {
      const auto kind = checked_code<OperationKind>(kinds[o], "unknown operation");
      require(outputs[o] == o + 1 && inputs[o] >= 0 && inputs[o] <= o && others[o] >= absent &&
                  others[o] <= o,
              "each operation must write the next buffer, from earlier ones");
      require(in_range(channels[o]) && in_range(units[o]), "the channels are out of range");
      operations_.push_back({kind, inputs[o], outputs[o], others[o], starts[o], biases[o] != 0,
                             channels[o], units[o], y[o], x[o]});
      ++buffers_[inputs[o]].readers;
      if (others[o] != absent) ++buffers_[others[o]].readers;
    }
    require(operations_.back().kind == OperationKind::dense, "the last operation must be dense");
  }

  void check_shapes(const Operation& op) const {
    const Buffer &input = buffers_[op.input], &output = buffers_[op.output];
    const auto holds = [](const Buffer& buffer, Index height, Index length, Index channels) {
      return double(height) * double(length) * double(channels) == double(buffer.width);
    };
    const auto both = [&](auto test) { return test(op.y) && test(op.x); };
    const bool unpadded = both([](const Axis& a) { return !a.before && !a.after; });
    const bool pointwise =
        unpadded && both([](const Axis& a) { return a.window == 1 && a.stride == 1; });
    const bool tiles = unpadded && both([](const Axis& a) { return a.window == a.stride; });
    const bool same_channels = op.channels == op.units;
    bool fits = false, may_end_sequence = false, may_add = false;
    Index length = op.x.outputs();
    switch (op.kind) {
      case OperationKind::dense:
        fits = pointwise && op.places() == 1 && !input.step_width, may_add = true;
        break;
      case OperationKind::convolution: fits = op.bias; break;
      case OperationKind::average_pool: may_end_sequence = length == 1; [[fallthrough]];
      case OperationKind::max_pool: fits = tiles && same_channels; break;
      case OperationKind::add: may_add = true; [[fallthrough]];
      case OperationKind::layer_norm: fits = pointwise && same_channels; break;
      case OperationKind::embedding:
        // Its channels are the levels that the one code at each place chooses among.
        fits = pointwise && op.input == 0;
        break;
      case OperationKind::lstm:
      case OperationKind::gru:
        fits = pointwise && op.y.size == 1;
        if ((may_end_sequence = output.width == op.units)) length = 1;
        break;
      case OperationKind::count: break;
    }
    const Index channels = op.kind == OperationKind::embedding ? 1 : op.channels;
    require(fits && holds(input, op.y.size, op.x.size, channels) &&
                holds(output, op.y.outputs(), length, op.units),
            "an operation does not fit its buffers");
    require(input.step_width
                ? input.step_width == channels && op.y.size == 1 && op.y.outputs() == 1 &&
                      (output.step_width ? output.step_width == op.units : may_end_sequence)
                : !output.step_width,
            "an operation does not fit its sequences");
    require(op.other == absent || (may_add && buffers_[op.other].width == output.width &&
                                   buffers_[op.other].step_width == output.step_width &&
                                   (op.other > 0 || op.kind == OperationKind::add)),
            "an operation cannot add that buffer");
  }

  // In float64, which no damaged size can overflow.
  static double weights_of(const Operation& op) {
    const auto channels = double(op.channels), units = double(op.units);
    switch (op.kind) {
      case OperationKind::dense:
      case OperationKind::convolution:
        return (channels * double(op.y.window * op.x.window) + op.bias) * units;
      case OperationKind::average_pool:
      case OperationKind::max_pool:
      case OperationKind::add: return 0;
      case OperationKind::layer_norm: return 2 * units;
      case OperationKind::embedding: return channels * units;
      case OperationKind::lstm: return (channels + 1 + units) * 4 * units;
      case OperationKind::gru: return (channels + 2 + units) * 3 * units;
      case OperationKind::count: break;
    }
    __builtin_unreachable();
  }

  std::vector<Operation> operations_;
  std::vector<Buffer> buffers_;
};

}  // namespace saltus::bindings
