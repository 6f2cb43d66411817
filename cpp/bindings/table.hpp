// Reads a lowered model (saltus.model.table.Table), and checks every index that kernels will trust.
#pragma once

#include <vector>

#include "bindings/arrays.hpp"
#include "core/records.hpp"

namespace saltus::bindings {

// Keeps every product of two sizes inside 64 bits, and an element's random counter inside 31.
inline constexpr Index max_size = (Index{1} << 31) - 1;

template <class Enum>
Enum checked_code(Index code, const char* message) {
  require(code >= 0 && code < Index(Enum::count), message);
  return Enum(code);
}

// Owns a copy, so Python cannot change it after the checks.
class Table {
 public:
  explicit Table(py::handle table) {
    HostArrays arrays;
    read_hyperpriors(arrays, table);
    read_network(arrays, table);
    read_groups(arrays, table);
    read_likelihood(arrays, table);
  }
  Table(const Table&) = delete;

  Model model{};
  std::vector<Layer> layers;
  std::vector<Group> groups;
  std::vector<Hyperprior> hyperpriors;
  std::vector<double> floors, shifts;

 private:
  py::object callback_;

  bool holds_scales(Index first, Index count) const {
    return first >= 0 && first <= model.scale_count - count;
  }

  void read_hyperpriors(HostArrays& arrays, py::handle table) {
    const auto* laws = field<const Index>(arrays, table, "scale_laws", {&model.scale_count});
    const auto* values =
        field<const double>(arrays, table, "scale_parameters", {model.scale_count, 2});
    for (Index s = 0; s < model.scale_count; ++s) {
      const auto law = checked_code<ScaleLaw>(laws[s], "unknown hyperprior");
      require(values[2 * s] > 0 && values[2 * s + 1] >= 0, "a hyperprior must be positive");
      hyperpriors.push_back({law, values[2 * s], values[2 * s + 1]});
    }
    model.hyperpriors = hyperpriors.data();
  }

  void read_network(HostArrays& arrays, py::handle table) {
    Index count, size = 0, hidden_units = 0;
    const auto* widths = field<const Index>(arrays, table, "widths", {&count});
    require(count >= 2, "a network needs inputs and outputs");
    for (Index l = 0; l < count; ++l) {
      require(widths[l] >= 1 && widths[l] <= max_size, "a layer's width is out of range");
    }
    const bool bias = scalar_field<bool>(table, "bias");
    for (Index l = 0; l + 1 < count; ++l) {
      layers.push_back({widths[l], widths[l + 1], size});
      if (l > 0) hidden_units += widths[l];
      size += (widths[l] + bias) * widths[l + 1];
      require(size <= max_size, "the network has too many weights");
    }
    const auto activation =
        checked_code<Activation>(scalar_field<Index>(table, "activation"), "unknown activation");
    model.network = {layers.data(), count - 1, size, hidden_units, activation, bias};
  }

  void read_groups(HostArrays& arrays, py::handle table) {
    const auto* rows = field<const Index>(arrays, table, "groups", {&model.group_count, 7});
    const auto* dfs = field<const double>(arrays, table, "group_df", {model.group_count});
    require(model.group_count == model.network.depth * (1 + model.network.bias),
            "each layer needs one group of weights, and one of any biases");
    Index end = 0;
    for (Index g = 0; g < model.group_count; ++g) {
      const Index* row = rows + 7 * g;
      const auto family = checked_code<Family>(row[3], "unknown prior");
      const Group group{row[0], row[1], row[2], family, dfs[g], row[4], row[5], row[6]};
      require(group.start == end && group.inputs >= 1 && group.inputs <= max_size &&
                  group.outputs >= 1 && group.outputs <= max_size,
              "groups must follow one another");
      const Index count = group.inputs * group.outputs;
      end += count;
      require(end <= model.network.size, "a group runs past the weights");
      require(group.df > 0, "a prior's df must be positive");
      require(
          holds_scales(group.scale, 1) &&
              (group.input_scales == absent || holds_scales(group.input_scales, group.inputs)) &&
              (group.weight_scales == absent || holds_scales(group.weight_scales, count)),
          "a group's scales are out of range");
      groups.push_back(group);
    }
    require(end == model.network.size, "groups must cover the weights");
    model.groups = groups.data();
  }

  void read_likelihood(HostArrays& arrays, py::handle table) {
    Index targets;
    const auto* floor = field<const double>(arrays, table, "floors", {&targets});
    const auto* shift = field<const double>(arrays, table, "shifts", {targets});
    floors.assign(floor, floor + targets);
    shifts.assign(shift, shift + targets);
    const auto observation =
        checked_code<Observation>(scalar_field<Index>(table, "likelihood"), "unknown likelihood");
    const Index outputs = layers.back().outputs, scales = scalar_field<Index>(table, "noise");
    const bool has_log_sds = observation == Observation::heteroscedastic ||
                             observation == Observation::heavy_heteroscedastic;
    require(observation == Observation::categorical || observation == Observation::custom
                ? targets == 1
                : outputs == targets * (has_log_sds ? 2 : 1),
            "the outputs do not match the targets");
    require(scales == absent || holds_scales(scales, targets), "the noise scales are out of range");
    const double df = scalar_field<double>(table, "likelihood_df");
    require(df > 0, "the likelihood's df must be positive");
    callback_ = table.attr("custom");
    const auto custom = read_callback<CustomLikelihood>(arrays, callback_);
    require((observation == Observation::custom) == bool(custom.function),
            "a custom likelihood, and no other, needs a function");
    model.likelihood = {observation, targets,       outputs,       df,
                        scales,      floors.data(), shifts.data(), custom};
  }
};

}  // namespace saltus::bindings
