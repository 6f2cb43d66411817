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
  measured,
  heavy_heteroscedastic,
  custom,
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
  Index size, hidden_units;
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

// A function of the user's, which only the CPU can call, and the memory that it is handed.
template <class... Arguments>
struct Callback {
  void (*function)(double* context, Arguments...);
  double* context;
};

// Arguments: targets, outputs, the stride between a row's outputs, log likelihoods, and the number
// of rows. It overwrites the outputs with the derivatives.
using CustomLikelihood = Callback<const float*, float*, Index, float*, Index>;
// Makes a `Pass` elsewhere. Arguments: weights, scales, gradient and sums.
using Relay = Callback<const float*, const double*, float*, double*>;

struct Likelihood {
  Observation observation;
  Index targets, outputs;
  double df;
  Index scales;          // first of one noise scale a target
  const double* floors;  // [targets], added to the noise scale in quadrature
  const double* shifts;  // [targets], added to the log of a count's mean
  CustomLikelihood custom;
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

enum class Element { float32, float64, int8, uint8, int16, uint16, int32, int64, count };

// Inputs as the user stores them, perhaps in a memory map. They are standardised as they are read.
struct Strided {
  const void* values;
  Element element;
  Index row_stride, column_stride;  // in elements
  const double* center;             // [inputs]
  const double* inverse_spread;     // [inputs]
};

// Compressed rows. A standardised input is its entry, if it has one, less its column's offset.
struct Sparse {
  const Index* starts;  // [rows + 1]
  const std::int32_t* columns;
  const float* entries;
  const float* offsets;  // [inputs], or null for zeros
};

// The inputs are in one of `features`, `strided` and `sparse`; the other two are null. The last
// panel is filled up with copies of the last row, of weight zero.
struct Data {
  const float* features;  // [panel, inputs + 1, panel_rows]; the last column is ones
  Strided strided;
  Sparse sparse;
  const float* targets;  // [panel, targets + 1, panel_rows]; the last column is the row's weight
  const float* errors;   // [panel, targets, panel_rows], known variances; or null
  Index rows;
  const double* tallies;  // [tally, 3]: target, value, total weight of the rows that have it
  Index tally_count;
  Relay relay;  // if it has a function, that stands in for these rows
};

// How each step chooses its rows and units. core/minibatch.hpp describes the shuffle.
struct Batching {
  Index rows;  // 0 for all of them
  Index block_rows, window_rows;
  double dropout;
};

inline constexpr std::int32_t lot_range = 1 << 16;

// What one pass reads.
struct Batch {
  Index rows;
  const Index* picks = nullptr;  // [rows]; null for all rows in order
  float gain = 1;                // on each row's weight
  // [panel, hidden unit, panel_rows], uniform. A unit is dropped where its lot is below the cut.
  const std::uint16_t* lots = nullptr;
  std::int32_t cut = 0;

  constexpr Index row(Index place) const { return picks ? picks[place] : place; }
  // What the units that stay are multiplied by, so that the next layer's sums keep their mean.
  constexpr float boost() const { return float(lot_range) / float(lot_range - cut); }
};

// All that a chain is. Every array has one row a chain.
struct Chains {
  Index count;
  std::uint64_t seed;
  const std::uint32_t* identity;  // the chain's number in the whole run
  std::uint64_t* events;          // random events consumed so far
  std::uint64_t* rows_read;       // by minibatches so far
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
  // Of step size control: the acceptance rate; or, for each weight, the variance of a step's energy
  // error if unadjusted, and the excess temperature with minibatches.
  double target;
  Batching batching;  // Langevin dynamics if it has rows
  double momentum;    // the share of the velocity that a Langevin step keeps
  double peak;        // the multiple of the step size that a Langevin transition starts at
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
  // Null, or those of a `Pass`. The weights' gradient is then also the pass's own.
  double* sums;
};

// A schedule for `optimize`, and the state that it carries from call to call.
struct Ascent {
  const float* units;   // [size], in which the rates are measured
  const double* rates;  // [chain, steps]
  Index steps;
  Batching batching;
  float* log_sds;     // [chain, size], of a Gaussian around the weights; or null
  float* moments;     // [chain, 2, size], or [chain, 4, size] with `log_sds`
  double* objective;  // [chain, steps], before each step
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
  const float* center;   // [size], about which the network is linearised; or null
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

// A backward pass from a given gradient in the outputs. A null result is not computed.
struct Pullback {
  Index count;
  const float* weights;     // [count, size]
  const float* cotangents;  // [count, row, output]
  float* gradient;          // [count, size], summed over the rows
  float* values;            // [count, row, hidden unit]
  float* deltas;            // [count, row, hidden unit], the gradient in each unit's sum
};

// Student's t at unit variance, as saltus.backends.quantiles.Tails describes it.
struct Tails {
  float df;  // above 2, or 0 for the normal
  float peak, fit[8];
};

// What `summarize` reduces the draws to. A null array is not computed.
struct Summary {
  double* moments;       // [3, rows, columns]: mean, variance of the draws' means, mean spread
  double* log_prob;      // [rows]
  double* quantiles;     // [level_count, rows, targets]
  const double* levels;  // [level_count, 2]: a probability, and its quantile at unit variance
  Index level_count;
  Tails tails;  // of the components, for quantiles
};

}  // namespace saltus
