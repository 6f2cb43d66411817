// Reads the records of saltus.backends.contract. `Arrays` decides where their memory lives.
#pragma once

#include <pybind11/stl.h>

#include "bindings/data.hpp"

namespace saltus::bindings {

template <class Arrays>
Chains read_chains(Arrays& arrays, py::handle record, const Model& model) {
  Chains chains{};
  const Index size = model.size;
  chains.weights = field<float>(arrays, record, "weights", {&chains.count, size});
  const Index count = chains.count;
  chains.seed = scalar_field<std::uint64_t>(record, "seed");
  chains.identity = field<const std::uint32_t>(arrays, record, "identity", {count});
  chains.events = field<std::uint64_t>(arrays, record, "events", {count});
  chains.rows_read = field<std::uint64_t>(arrays, record, "rows_read", {count});
  chains.velocity = field<float>(arrays, record, "velocity", {count, size});
  chains.scales = field<double>(arrays, record, "scales", {count, model.scale_count});
  chains.step_size = field<double>(arrays, record, "step_size", {count});
  chains.step_limit = field<const double>(arrays, record, "step_limit", {count});
  chains.steps = field<const double>(arrays, record, "steps", {count});
  chains.decoherence_length = field<const double>(arrays, record, "decoherence_length", {count});
  chains.curvature = optional_field<const float>(arrays, record, "curvature", {count, size});
  chains.stretch = field<const float>(arrays, record, "stretch", {count, &chains.rank});
  chains.directions = field<const float>(arrays, record, "directions", {count, chains.rank, size});
  return chains;
}

inline Batching read_batching(py::handle record, const Model& model, const Data& data) {
  const Batching batching{
      scalar_field<Index>(record, "rows"), scalar_field<Index>(record, "block_rows"),
      scalar_field<Index>(record, "window_rows"), scalar_field<double>(record, "dropout")};
  require(batching.rows >= 0 && batching.block_rows >= 1 && batching.window_rows >= 1,
          "the batching is out of range");
  require(batching.dropout >= 0 && batching.dropout <= 0.999, "dropout must be from 0 to 0.999");
  const bool picks = batching.rows > 0 && batching.rows < data.rows;
  require(!picks || data.strided.values || data.sparse.starts, "minibatches need rows, not panels");
  require(
      batching.dropout == 0 || (picks ? batching.rows : data.rows) <= max_size / (model.masks + 1),
      "the batch is too large for dropout");
  return batching;
}

inline Dynamics read_dynamics(py::handle record, const Model& model, const Data& data, Index rank) {
  const Dynamics dynamics{checked_code<Move>(scalar_field<Index>(record, "move"), "unknown move"),
                          scalar_field<bool>(record, "isokinetic"),
                          scalar_field<Index>(record, "max_tree_depth"),
                          scalar_field<double>(record, "step_jitter"),
                          scalar_field<double>(record, "length_jitter"),
                          scalar_field<double>(record, "rescale_rate"),
                          scalar_field<double>(record, "target_accept"),
                          scalar_field<double>(record, "energy_variance"),
                          scalar_field<double>(record, "excess_temperature"),
                          read_batching(record.attr("batching"), model, data),
                          scalar_field<double>(record, "momentum"),
                          scalar_field<double>(record, "peak")};
  for (const double jitter : {dynamics.step_jitter, dynamics.length_jitter}) {
    require(jitter >= 0 && jitter <= 1, "a jitter must be from 0 to 1");
  }
  require(dynamics.batching.dropout == 0, "samplers take no dropout");
  const bool langevin = dynamics.move == Move::langevin, nuts = dynamics.move == Move::nuts;
  require(langevin ? !dynamics.isokinetic && rank == 0 : dynamics.batching.rows == 0,
          "only Langevin moves take minibatches, and they are Euclidean under a diagonal metric");
  require(
      nuts ? !dynamics.isokinetic && dynamics.max_tree_depth >= 1 && dynamics.max_tree_depth <= 30
           : dynamics.max_tree_depth == 0,
      "only NUTS has a max_tree_depth, from 1 to 30, and it is Euclidean");
  return dynamics;
}

template <class Arrays>
Trace read_trace(Arrays& arrays, py::handle record, const Model& model, Index chains,
                 py::handle slots) {
  const Index first = scalar_field<Index>(slots, "start"), end = scalar_field<Index>(slots, "stop");
  const Index thin = scalar_field<Index>(record, "thin");
  Trace trace{};
  const Index size = model.size;
  trace.weights = field<float>(arrays, record, "weights", {chains, &trace.capacity, size});
  const Index capacity = trace.capacity;
  require(first >= 0 && first <= end && end <= capacity && end - first <= max_size,
          "the draws do not fit the trace");
  require(thin >= 1 && thin <= max_size, "thin is out of range");
  trace.first = first;
  trace.count = end - first;
  trace.thin = thin;
  trace.scales = field<double>(arrays, record, "scales", {chains, capacity, model.scale_count});
  trace.statistics =
      field<double>(arrays, record, "statistics", {chains, capacity, Index(Statistic::count)});
  trace.gradients = optional_field<float>(arrays, record, "gradients", {chains, capacity, size});
  trace.squared_gradients =
      optional_field<float>(arrays, record, "squared_gradients", {chains, size});
  const auto* gains = optional_field<const double>(arrays, record, "gains", {capacity, thin});
  trace.gains = gains ? gains + first * thin : nullptr;
  return trace;
}

template <class Arrays>
Draws read_draws(Arrays& arrays, py::handle record, const Model& model) {
  Draws draws{};
  draws.weights = field<const float>(arrays, record, "weights", {&draws.count, model.size});
  require(draws.count >= 1, "there are no draws");
  draws.noise =
      field<const double>(arrays, record, "noise", {draws.count, model.likelihood.targets});
  draws.center = optional_field<const float>(arrays, record, "center", {model.size});
  return draws;
}

template <class Arrays>
Pullback read_pullback(Arrays& arrays, py::handle record, const Model& model, Index rows) {
  Pullback pullback{};
  const Index size = model.size, hidden = model.hidden_units;
  pullback.weights = field<const float>(arrays, record, "weights", {&pullback.count, size});
  const Index count = pullback.count;
  pullback.cotangents =
      field<const float>(arrays, record, "cotangents", {count, rows, model.likelihood.outputs});
  pullback.gradient = optional_field<float>(arrays, record, "gradient", {count, size});
  pullback.values = optional_field<float>(arrays, record, "values", {count, rows, hidden});
  pullback.deltas = optional_field<float>(arrays, record, "deltas", {count, rows, hidden});
  return pullback;
}

template <class Arrays>
Summary read_summary(Arrays& arrays, py::handle record, const Model& model, Index rows) {
  Summary summary{};
  const Likelihood& likelihood = model.likelihood;
  const Index columns = readout_columns(likelihood, Readout::mean);
  summary.moments = optional_field<double>(arrays, record, "moments", {3, rows, columns});
  summary.log_prob = optional_field<double>(arrays, record, "log_prob", {rows});
  summary.quantiles = optional_field<double>(arrays, record, "quantiles",
                                             {&summary.level_count, rows, likelihood.targets});
  if (!summary.quantiles) return summary;
  require(columns == likelihood.targets, "quantiles need a likelihood for numbers");
  if (const py::object cdf_fit = record.attr("cdf_fit"); !cdf_fit.is_none()) {
    summary.cdf_fit = {
        scalar_field<float>(cdf_fit, "df"), scalar_field<float>(cdf_fit, "peak"), {}};
    const auto fit = scalar_field<std::array<float, 8>>(cdf_fit, "fit");
    std::copy(fit.begin(), fit.end(), summary.cdf_fit.fit);
  }
  summary.levels = field<const double>(arrays, record, "levels", {summary.level_count, 2});
  return summary;
}

template <class Arrays>
Evaluation read_evaluation(Arrays& arrays, py::handle record, const Model& model) {
  Evaluation evaluation{};
  const Index size = model.size, scales = model.scale_count;
  evaluation.weights = field<const float>(arrays, record, "weights", {&evaluation.count, size});
  const Index count = evaluation.count;
  evaluation.scales = field<const double>(arrays, record, "scales", {count, scales});
  evaluation.log_density = field<double>(arrays, record, "log_density", {count});
  evaluation.weight_gradient = field<float>(arrays, record, "weight_gradient", {count, size});
  evaluation.scale_gradient = field<double>(arrays, record, "scale_gradient", {count, scales});
  evaluation.data_sums =
      optional_field<double>(arrays, record, "data_sums", {count, 2 * model.likelihood.targets});
  if (evaluation.data_sums) {
    evaluation.data_gradient = field<float>(arrays, record, "data_gradient", {count, size});
  }
  return evaluation;
}

template <class Arrays>
AdamSchedule read_schedule(Arrays& arrays, py::handle record, const Model& model, const Data& data,
                           Index chains) {
  AdamSchedule schedule{};
  const Index size = model.size;
  schedule.typical_sizes = field<const float>(arrays, record, "typical_sizes", {size});
  schedule.rates = field<const double>(arrays, record, "rates", {chains, &schedule.steps});
  require(schedule.steps >= 1, "there are no steps");
  schedule.batching = read_batching(record.attr("batching"), model, data);
  schedule.log_sds = optional_field<float>(arrays, record, "log_sds", {chains, size});
  schedule.moments =
      field<float>(arrays, record, "moments", {chains, schedule.log_sds ? 4 : 2, size});
  schedule.objective = field<double>(arrays, record, "objective", {chains, schedule.steps});
  return schedule;
}

}  // namespace saltus::bindings
