// The plain records that pass between Python and the kernels. They own nothing.
// python/saltus/model/table.py and python/saltus/backends/contract.py describe their Python side.
#pragma once

#include "core/portable.hpp"

namespace saltus {

enum class Activation { tanh, relu, silu, gelu, sigmoid, count };
enum class Family { normal, laplace, student_t, count };
enum class ScaleLaw { fixed, gamma_precision, half_cauchy, count };
enum class Observation {
  gaussian,
  heteroscedastic,
  student_t,
  bernoulli,
  categorical,
  poisson,
  negative_binomial,
  count
};

// Marks an index into the scales that a model does not use.
inline constexpr Index absent = -1;

// A dense layer. Its weights, inputs by outputs, begin at `start`; any biases follow as a last row.
struct Layer {
  Index inputs, outputs, start;
};

struct Network {
  const Layer* layers;
  Index depth;
  Index size;
  Activation activation;
  bool bias;
};

// Weights that share a prior. The scale of one weight is the product of up to three entries of
// the scales: the group's, its input's (ARD) and its own (horseshoe).
struct Group {
  Index start, inputs, outputs;
  Family family;
  double df;
  Index scale, input_scales, weight_scales;
};

// (shape, rate) for a Gamma on the precision, (scale, unused) for a half-Cauchy.
struct Hyperprior {
  ScaleLaw law;
  double first, second;
};

struct Likelihood {
  Observation observation;
  Index targets, outputs;
  double df;
  Index scales;          // first of one noise scale a target
  const double* floors;  // [targets], added to the noise scale in quadrature
  const double* shifts;  // [targets], added to the log of a count's mean
};

struct Model {
  Network network;
  Likelihood likelihood;
  const Group* groups;
  Index group_count;
  const Hyperprior* hyperpriors;  // one a scale
  Index scale_count;
};

// Rows travel in panels, column by column, so that neighbouring rows fill a vector or a warp.
inline constexpr Index panel_rows = 64;

// The last panel is filled up with copies of the last row, of weight zero.
struct Data {
  const float* features;  // [panel, inputs + 1, panel_rows]; the last column is ones
  const float* targets;   // [panel, targets + 1, panel_rows]; the last column is the row's weight
  Index rows;
  const double* tallies;  // [tally, 3]: target, value, total weight of the rows that have it
  Index tally_count;
};

// All that a chain is. Every array has one row a chain.
struct Chains {
  Index count;
  std::uint64_t seed;
  const std::uint32_t* identity;  // the chain's number in the whole run
  std::uint64_t* events;          // random events consumed so far
  float* weights;
  float* velocity;
  double* scales;
  double* step_size;
  const double* step_limit;  // which step size control may not pass
  const double* steps;       // mean integrator steps in a transition
  const double* coherence;   // time in which the velocity is forgotten; 0 keeps none
  const float* curvature;    // [size], of the data term at unit noise; null for the unit metric
  const float* directions;   // [rank, size], orthonormal
  const float* stretch;      // [rank], the metric's factor along each direction
  Index rank;
};

// Which sampler `advance` runs.
struct Dynamics {
  bool isokinetic;
  bool adjusted;
  Index max_tree_depth;  // NUTS if positive
  double step_jitter, length_jitter;
  double rescale_rate;  // joint moves of a scale and its weights, for each of a chain's `steps`
  double target;  // of step size control: acceptance, or energy variance per weight if unadjusted
};

enum class Statistic {
  log_density,
  acceptance_rate,
  step_size,
  steps,
  diverging,
  energy,
  energy_error,
  tree_depth,
  reached_max_tree_depth,
  count
};

// One call's share of a run: `count` draws, `thin` transitions apart, kept from slot `first` on.
struct Trace {
  Index capacity, first, count, thin;
  float* weights;       // [chain, capacity, size]
  double* scales;       // [chain, capacity, scale_count]
  double* statistics;   // [chain, capacity, Statistic::count]
  float* gradients;     // [chain, capacity, size], or null
  float* power;         // [chain, size], gains each step's squared data gradient; or null
  const double* gains;  // [count * thin], of step size control; or null
};

// The arguments and results of `value_and_grad`, each with one row a point.
struct Evaluation {
  Index count;
  const float* weights;
  const double* scales;
  double* log_density;
  float* weight_gradient;
  double* scale_gradient;
};

// A schedule for `optimize`.
struct Ascent {
  const float* units;  // [size]
  const double* rates;
  Index steps;
  double* log_density;  // [chain], where it ends
};

// What the operations on chains are asked, each as one record. `count` is the number of chains.
struct Sweep {
  Index count;
  Chains chains;
};

struct Advance : Sweep {
  Dynamics dynamics;
  Trace trace;
};

struct Optimize : Sweep {
  Ascent ascent;
};

// Kept draws, as prediction reads them.
struct Draws {
  Index count;
  const float* weights;  // [count, size]
  const double* noise;   // [count, targets], floors included
};

// What `forward` writes for each draw and row.
enum class Readout { outputs, mean, spread, log_likelihood, count };

struct Forward {
  Draws draws;
  Readout readout;
  float* values;  // [draw, row, readout_columns]
};

constexpr Index readout_columns(const Likelihood& likelihood, Readout readout) {
  if (readout == Readout::log_likelihood) return 1;
  if (readout == Readout::outputs || likelihood.observation == Observation::categorical) {
    return likelihood.outputs;
  }
  return likelihood.targets * (likelihood.observation == Observation::bernoulli ? 2 : 1);
}

// What `summarize` reduces the draws to. A null array is not computed.
struct Summary {
  double* moments;       // [3, rows, columns]: mean, variance of the draws' means, mean spread
  double* log_prob;      // [rows]
  double* quantiles;     // [level_count, rows, targets], of a mixture of normals
  const double* levels;  // [level_count, 2]: a probability and its standard normal quantile
  Index level_count;
};

}  // namespace saltus
