// A model as the samplers see it: a vector of weights with their priors, and a likelihood.
// It mirrors python/saltus/lowering/program.py, and owns nothing.
#pragma once

#include "core/portable.hpp"

namespace saltus {

enum class PriorFamily { normal, laplace, student_t, flat, count };
enum class HyperpriorFamily { fixed, gamma_precision, half_cauchy, flat, count };
enum class LikelihoodFamily {
  location_scale,
  bernoulli,
  categorical,
  poisson,
  negative_binomial,
  log_normal,
  weibull,
  gamma,
  beta,
  binomial,
  ordinal,
  mixture,
  multivariate_gaussian,
  custom,
  count
};

// Marks an index that is not in use.
inline constexpr Index absent = -1;

// Weights that share a prior, as a matrix. The scale of one weight is the product of up to three
// entries of the scales: the group's, its input's (ARD) and its own (horseshoe). A flat prior has
// none of them.
struct Group {
  Index start, inputs, outputs;
  PriorFamily family;
  double df;
  Index scale, input_scales, weight_scales;
  Index downstream_first, downstream_count;  // its run of `Model::downstream`
};

// A learned scale that a group's effect still has to pass through, and the terms that it sums.
struct Downstream {
  Index scale, fan_in;
};

// (shape, rate) for a Gamma on the precision, (scale, unused) for a half-Cauchy.
struct Hyperprior {
  HyperpriorFamily family;
  double first, second;
};

// A function of the user's, which only the CPU can call, and the memory that it is handed.
template <class... Arguments>
struct Callback {
  void (*function)(double* context, Arguments...);
  double* context;
};

// Arguments: targets, outputs, the stride between a row's targets and between its outputs, log
// likelihoods, and the number of rows. It overwrites the outputs with the derivatives.
using CustomLikelihood = Callback<const float*, float*, Index, float*, Index>;

// A place where the map from a mixture's latent value to its target jumps or bends.
struct Knot {
  double at, left, right, left_slope, right_slope;
};

struct Likelihood {
  LikelihoodFamily family;
  Index targets, outputs;
  Index columns;               // of a prediction
  double df;                   // of Student-t noise, or 0
  bool has_errors;             // whether rows come with known variances
  bool stiffens;               // whether the noise's precision multiplies the curvature
  bool discrete;               // whether the normaliser depends on the target's value
  bool precision_factors_out;  // as the formula says
  Index scales;                // first of one noise scale a target
  const double* floors;        // [targets], added to the noise scale in quadrature
  const double* shifts;        // [targets], added to an output that is a log
  CustomLikelihood custom;
  // The rest is for core/likelihoods/general.hpp.
  bool general;      // whether rows come with `Fact`s, and take that path
  bool hurdle;       // whether each target has one more output, for the odds that it is not zero
  Index components;  // of a mixture
  Index extras;      // its own unconstrained parameters, which are the last of the weights
  Index knot_count;
  const Knot* knots;  // [targets, knot_count]
};

struct Model {
  Index size;          // of the weights
  Index hidden_units;  // in each row, that `pullback` reports
  Index masks;         // dropout's choices in each row
  Likelihood likelihood;
  const Group* groups;
  Index group_count;
  const Downstream* downstream;
  Index downstream_count;
  const Hyperprior* hyperpriors;  // one a scale
  Index scale_count;
  const float* means;  // [size], of the priors; or null for zeros
};

}  // namespace saltus
