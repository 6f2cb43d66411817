// Chooses a likelihood's formula. core/likelihoods/formula.hpp says what each one offers.
#pragma once

#include "core/likelihoods/counts.hpp"
#include "core/likelihoods/custom.hpp"
#include "core/likelihoods/general.hpp"
#include "core/likelihoods/labels.hpp"
#include "core/likelihoods/location_scale.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

// For a likelihood that is not `general`, as the last families always are.
// No switch on a kind has a default, so a missing case does not compile.
template <class Visitor>
SALTUS_FORMULA auto with_likelihood(const Likelihood& likelihood, Visitor visit) {
  switch (likelihood.family) {
    case LikelihoodFamily::location_scale: return with_location_scale(likelihood, visit);
    case LikelihoodFamily::bernoulli: return visit(Bernoulli{});
    case LikelihoodFamily::categorical: return visit(Categorical{});
    case LikelihoodFamily::poisson: return visit(Poisson{});
    case LikelihoodFamily::negative_binomial: return visit(NegativeBinomial{});
    case LikelihoodFamily::custom:
#ifndef __CUDACC__
      return visit(Custom{});
#endif
    case LikelihoodFamily::log_normal:
    case LikelihoodFamily::weibull:
    case LikelihoodFamily::gamma:
    case LikelihoodFamily::beta:
    case LikelihoodFamily::binomial:
    case LikelihoodFamily::ordinal:
    case LikelihoodFamily::mixture:
    case LikelihoodFamily::multivariate_gaussian:
    case LikelihoodFamily::count: break;
  }
  __builtin_unreachable();
}

// What a target's fit is multiplied by.
SALTUS_FUNCTION double fit_precision(const Likelihood& likelihood, double scale) {
  return likelihood.precision_factors_out ? 1 / (scale * scale) : 1;
}

SALTUS_FUNCTION Normaliser normaliser(const Likelihood& likelihood, double y, double scale) {
  if (likelihood.general) return {0, 0};
  return with_likelihood(likelihood,
                         [&](auto formula) { return formula.normaliser(y, scale, likelihood.df); });
}

}  // namespace SALTUS_ISA
}  // namespace saltus
