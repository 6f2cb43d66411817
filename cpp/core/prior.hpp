// The priors on weights, at unit scale, and the hyperpriors on scales.
//
// Laplace and Student-t weights are scale mixtures of normals. Their local scales are integrated
// out: a small local scale would make its weight stiff, and the marginal density has no such
// funnel.
#pragma once

#include <cmath>

#include "core/likelihood.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

// Minus the log density, less its constant, and the derivative of that.
struct Penalty {
  float value, slope;
};

struct NormalPrior {
  SALTUS_FORMULA Penalty operator()(float z) const { return {0.5f * z * z, z}; }
  SALTUS_FUNCTION double normaliser() const { return -log_sqrt_two_pi; }
};

struct LaplacePrior {
  SALTUS_FORMULA Penalty operator()(float z) const {
    return {magnitude(z), z > 0 ? 1.0f : (z < 0 ? -1.0f : 0.0f)};
  }
  SALTUS_FUNCTION double normaliser() const { return -std::log(2.0); }
};

struct StudentTPrior {
  float df;

  SALTUS_FORMULA Penalty operator()(float z) const {
    return {0.5f * (df + 1) * logarithm_of_one_plus(z * z / df), (df + 1) * z / (df + z * z)};
  }
  SALTUS_FUNCTION double normaliser() const { return student_t_normaliser(df); }
};

struct FlatPrior {
  SALTUS_FORMULA Penalty operator()(float) const { return {0, 0}; }
  SALTUS_FUNCTION double normaliser() const { return 0; }
};

template <class Visitor>
SALTUS_FORMULA auto with_prior(const Group& group, Visitor visit) {
  switch (group.family) {
    case PriorFamily::normal: return visit(NormalPrior{});
    case PriorFamily::laplace: return visit(LaplacePrior{});
    case PriorFamily::student_t: return visit(StudentTPrior{float(group.df)});
    case PriorFamily::flat: return visit(FlatPrior{});
    case PriorFamily::count: break;
  }
  __builtin_unreachable();
}

// The density of the log of a scale, so with the Jacobian, and its derivative.
SALTUS_OUT_OF_LINE Normaliser log_hyperprior(const Hyperprior& hyperprior, double scale) {
  switch (hyperprior.family) {
    case HyperpriorFamily::gamma_precision: {
      const double shape = hyperprior.first, scaled = hyperprior.second / (scale * scale);
      return {std::log(2.0) + shape * std::log(scaled) - scaled - log_gamma(shape),
              2 * (scaled - shape)};
    }
    case HyperpriorFamily::half_cauchy: {
      const double ratio = scale / hyperprior.first, square = ratio * ratio;
      return {std::log(2 / pi * ratio / (1 + square)), (1 - square) / (1 + square)};
    }
    case HyperpriorFamily::fixed:
    case HyperpriorFamily::flat:
    case HyperpriorFamily::count: break;
  }
  return {0, 0};
}

}  // namespace SALTUS_ISA
}  // namespace saltus
