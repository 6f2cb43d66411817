// The arguments of the kernel contract's operations. They mirror python/saltus/backends/contract.py
// and python/saltus/data/rows.py, and own nothing.
#pragma once

#include "core/model.hpp"

namespace saltus {

// Rows travel in panels, column by column, so that neighbouring rows fill a vector or a warp.
inline constexpr Index panel_rows = 64;

enum class Element { float32, float64, int8, uint8, int16, uint16, int32, int64, count };

// Inputs as the user stores them, perhaps in a memory map. They are standardised as they are read.
struct Strided {
  const void* values;
  Element element;
  Index row_stride, column_stride;  // in elements
  const double* center;             // [inputs]
  const double* inverse_sd;         // [inputs]
};

// Compressed rows. A standardised input is its entry, if it has one, less its column's offset.
// Sequences of unequal length come this way too, each with an entry for every value of its steps.
struct Sparse {
  const Index* starts;  // [rows + 1]
  const std::int32_t* columns;
  const float* entries;
  const float* offsets;  // [inputs], or null for zeros
};

// What is known of a target beside its value. Kernels do not read the last two.
enum class Fact {
  upper,     // above the value if that is censored, and below it at a hurdle's zero
  size,      // the exposure, or the trials
  constant,  // the part of the log likelihood that no parameter changes, such as a Jacobian
  present,   // 1, or 0 if it is missing
  given_lower,
  given_upper,
  count
};

// The inputs are in one of `features`, `strided` and `sparse`; the other two are null. The last
// panel is filled up with copies of the last row, of weight zero.
struct Data {
  const float* features;  // [panel, inputs + 1, panel_rows]; the last column is ones
  Strided strided;
  Sparse sparse;
  const float* targets;  // [panel, targets + 1, panel_rows]; the last column is the row's weight
  const float* errors;   // [panel, targets, panel_rows], known variances; or null
  const float* facts;    // [panel, Fact::count * targets, panel_rows]; or null
  Index rows;
  const double* target_counts;  // [distinct, 3]: target, value, total weight of its rows
  Index distinct_targets;
};

// How each step chooses its rows and units. core/minibatch.hpp describes the shuffle.
struct Batching {
  Index rows;  // 0 for all of them
  Index block_rows, window_rows;
  double dropout;
};

inline constexpr std::int32_t dropout_range = 1 << 16;

// What one pass reads.
struct Batch {
  Index rows;
  const Index* picks = nullptr;  // [rows]; null for all rows in order
  float row_weight = 1;          // a factor on each row's own
  // [panel, mask, panel_rows], for dropout, which drops those below the threshold.
  const std::uint16_t* uniforms = nullptr;
  std::int32_t threshold = 0;

  constexpr Index row(Index place) const { return picks ? picks[place] : place; }
  // What the units that stay are multiplied by, so that the next layer's sums keep their mean.
  constexpr float keep_scale() const {
    return float(dropout_range) / float(dropout_range - threshold);
  }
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
  const double* step_limit;          // which step size control may not pass
  const double* steps;               // mean integrator steps in a transition
  const double* decoherence_length;  // time in which the velocity is forgotten; 0 keeps none
  const float* curvature;   // [size], of the data term at unit noise; null for the unit metric
  const float* directions;  // [rank, size], orthonormal
  const float* stretch;     // [rank], the metric's factor along each direction
  Index rank;
};

enum class Move { metropolis, unadjusted, nuts, langevin, count };

// Which sampler `advance` runs.
struct Dynamics {
  Move move;
  bool isokinetic;
  Index max_tree_depth;
  double step_jitter, length_jitter;
  double rescale_rate;  // joint moves of a scale and its weights, for each of a chain's `steps`
  // What step size control aims for under each kind of move. The last two are for each weight.
  double target_accept, energy_variance, excess_temperature;
  Batching batching;  // of Langevin moves
  double momentum;    // the share of the velocity that a Langevin step keeps
  double peak;        // the multiple of the step size that a Langevin transition starts at
};

// By ArviZ's names.
enum class Statistic {
  lp,
  acceptance_rate,
  step_size,
  n_steps,
  diverging,
  energy,
  energy_error,
  tree_depth,
  reached_max_treedepth,
  count
};

// One call's share of a run: `count` draws, `thin` transitions apart, kept from slot `first` on.
struct Trace {
  Index capacity, first, count, thin;
  float* weights;            // [chain, capacity, size]
  double* scales;            // [chain, capacity, scale_count]
  double* statistics;        // [chain, capacity, Statistic::count]
  float* gradients;          // [chain, capacity, size], or null
  float* squared_gradients;  // [chain, size], gains each step's squared data gradient; or null
  const double* gains;       // [count * thin], of step size control; or null
};

// The arguments and results of `value_and_grad`, each with one row a point.
struct Evaluation {
  Index count;
  const float* weights;
  const double* scales;
  double* log_density;
  float* weight_gradient;
  double* scale_gradient;
  // Null, or the data's share alone, as a `Pass` gives it.
  float* data_gradient;
  double* data_sums;
};

// A schedule for `optimize`, and the state that it carries from call to call.
struct AdamSchedule {
  const float* typical_sizes;  // [size], in which the rates are measured
  const double* rates;         // [chain, steps]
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
  AdamSchedule schedule;
};

// Kept draws, as prediction reads them.
struct Draws {
  Index count;
  const float* weights;  // [count, size]
  const double* noise;   // [count, targets], floors included
  const float* center;   // [size], about which the network is linearised; or null
};

// What `forward` writes for each draw and row. The slopes are the log likelihood's, in the outputs
// and then in the extras. Only a general likelihood has them.
enum class Readout { outputs, mean, aleatoric, log_likelihood, slopes, count };

constexpr bool reads_targets(Readout readout) {
  return readout == Readout::log_likelihood || readout == Readout::slopes;
}

struct Forward {
  Draws draws;
  Readout readout;
  float* values;  // [draw, row, readout_columns]
};

constexpr Index readout_columns(const Likelihood& likelihood, Readout readout) {
  if (readout == Readout::log_likelihood) return 1;
  if (readout == Readout::slopes) return likelihood.outputs + likelihood.extras;
  return readout == Readout::outputs ? likelihood.outputs : likelihood.columns;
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

// Student's t at unit variance, as the contract's Python side describes it.
struct StudentTCdf {
  float df;  // above 2, or 0 for the normal
  float peak, fit[8];
};

// What `summarize` reduces the draws to. A null array is not computed.
struct Summary {
  double* moments;       // [3, rows, columns]: mean, variance of the draws' means, mean aleatoric
  double* log_prob;      // [rows]
  double* quantiles;     // [level_count, rows, targets]
  const double* levels;  // [level_count, 2]: a probability, and its quantile at unit variance
  Index level_count;
  StudentTCdf cdf_fit;  // of the components, for quantiles
};

}  // namespace saltus
