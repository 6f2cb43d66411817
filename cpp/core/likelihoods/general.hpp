// The path for every likelihood whose rows come with `Fact`s: a target may be missing or censored,
// or have an exposure. It also serves the families that have no plain formula.
//
// Its fit is the whole log likelihood, so it has no normaliser. It chooses the family at run time,
// in one function that every kernel calls.
#pragma once

#include "core/likelihoods/custom.hpp"
#include "core/likelihoods/labels.hpp"
#include "core/likelihoods/laws.hpp"
#include "core/likelihoods/mixture.hpp"
#include "core/likelihoods/multivariate.hpp"
#include "core/likelihoods/ordinal.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

// The width of `Site::spare`.
constexpr Index spare_columns(const Likelihood& likelihood) {
  const Index targets = likelihood.targets;
  const bool joint = likelihood.family == LikelihoodFamily::multivariate_gaussian;
  const Index scratch = (joint ? targets + 2 : 1) * targets +
                        LogisticMixture<float>::scratch_per_component * likelihood.components;
  return likelihood.general ? likelihood.extras + scratch + 2 * likelihood.columns : 0;
}

// Whether these are the outputs and extras that it reads, and the columns that it reports.
inline bool fits_general(const Likelihood& likelihood) {
  const Index targets = likelihood.targets, count = likelihood.components;
  const auto has = [&](Index outputs, Index extras) {
    return likelihood.outputs == (outputs + likelihood.hurdle) * targets &&
           likelihood.extras == extras && likelihood.columns == targets;
  };
  const bool bare = !likelihood.hurdle && likelihood.extras == 0;
  switch (likelihood.family) {
    case LikelihoodFamily::location_scale: return has(1, 0) || has(2, 0);
    case LikelihoodFamily::poisson:
    case LikelihoodFamily::negative_binomial:
    case LikelihoodFamily::log_normal:
    case LikelihoodFamily::weibull:
    case LikelihoodFamily::gamma:
    case LikelihoodFamily::beta:
    case LikelihoodFamily::binomial: return has(1, 0);
    case LikelihoodFamily::mixture:
      return count >= 1 && has(3 * count - 1, 2 * (3 * count - 2) * targets);
    case LikelihoodFamily::multivariate_gaussian:
      return !likelihood.hurdle && has(1, targets * (targets + 1) / 2);
    case LikelihoodFamily::ordinal:
      return !likelihood.hurdle && targets == 1 && likelihood.outputs == 1 &&
             likelihood.extras >= 1 && likelihood.columns == likelihood.extras + 1;
    case LikelihoodFamily::bernoulli: return bare && Bernoulli::fits(likelihood);
    case LikelihoodFamily::categorical: return bare && Categorical::fits(likelihood);
    case LikelihoodFamily::custom: return bare && likelihood.columns == 1;
    case LikelihoodFamily::count: break;
  }
  return false;
}

// Calls `of_law(law)` for a family of laws.hpp, and `other()` for the rest.
template <class OfLaw, class Other>
SALTUS_FORMULA auto with_law(const Likelihood& likelihood, OfLaw of_law, Other other) {
  const bool varies = likelihood.outputs > (1 + likelihood.hurdle) * likelihood.targets;
  switch (likelihood.family) {
    case LikelihoodFamily::location_scale:
      if (likelihood.df > 0) {
        return varies ? of_law(LocationScaleLaw<true, true>{})
                      : of_law(LocationScaleLaw<true, false>{});
      }
      return varies ? of_law(LocationScaleLaw<false, true>{})
                    : of_law(LocationScaleLaw<false, false>{});
    case LikelihoodFamily::poisson: return of_law(CountLaw<false>{});
    case LikelihoodFamily::negative_binomial: return of_law(CountLaw<true>{});
    case LikelihoodFamily::log_normal: return of_law(LogNormalLaw{});
    case LikelihoodFamily::weibull: return of_law(WeibullLaw{});
    case LikelihoodFamily::gamma: return of_law(GammaLaw{});
    case LikelihoodFamily::beta: return of_law(BetaLaw{});
    case LikelihoodFamily::binomial: return of_law(BinomialLaw{});
    case LikelihoodFamily::bernoulli:
    case LikelihoodFamily::categorical:
    case LikelihoodFamily::ordinal:
    case LikelihoodFamily::mixture:
    case LikelihoodFamily::multivariate_gaussian:
    case LikelihoodFamily::custom:
    case LikelihoodFamily::count: break;
  }
  return other();
}

// What a row's exposure, and a hurdle, make of a target. The hurdle's output is the log odds of
// passing it in one unit of exposure, and the base's mean makes up the rest of the proportion.
template <class T>
struct Exposure {
  T offset, offset_slope{};  // on a log link, and its slope in the hurdle's output
  T chance = splat<T>(1), log_zero{}, zero_slope{};

  SALTUS_FORMULA Exposure(const Site<T>& site, T size) {
    if (site.likelihood.hurdle) {
      const T odds = clamp(hurdle_output(site), -50, 1e9f), unit = logistic(odds);
      log_zero = -size * softplus(odds), zero_slope = -size * unit;
      chance = -exponential_minus_one(log_zero);
      offset_slope = logistic(-odds) + zero_slope * exponential(log_zero) / chance;
      size *= unit / chance;
    }
    offset = logarithm(size);
  }

  static SALTUS_FORMULA T& hurdle_output(const Site<T>& site) {
    return site.output(site.likelihood.outputs / site.likelihood.targets - 1);
  }
};

// Out of line, each law has the registers to itself.
template <class Law, class T>
SALTUS_ONCE Term<T> term_of(const Site<T>& site, T f, const Row<T>& row) {
  Term<T> term = Law::exact(site, f, row);
  if (any_censored(row)) term = either(row.upper > row.y, Law::censored(site, f, row), term);
  if constexpr (Law::counts) {
    if (!site.likelihood.hurdle) return term;
    const Term<T> zero = Law::zero(site, f);
    const T rest = -exponential_minus_one(zero.value), odds = exponential(zero.value) / rest;
    return {term.value - logarithm(rest), term.by_output + odds * zero.by_output,
            term.by_scale + odds * zero.by_scale};
  }
  return term;
}

// Those whose outputs are not a law's.
template <class T>
SALTUS_ONCE T score_other(const Site<T>& site, const Row<T>& row) {
  const LikelihoodFamily family = site.likelihood.family;
  if (family == LikelihoodFamily::mixture) return LogisticMixture<T>(site).score(row);
  if (family == LikelihoodFamily::ordinal) return score_ordinal(site, row);
  if (family == LikelihoodFamily::bernoulli) {
    return Bernoulli::score<T>(site.outputs, site.k, row, site.noise).fit;
  }
  if (family == LikelihoodFamily::categorical) {
    return Categorical::score<T>(site.outputs, site.k, row, site.noise).fit;
  }
#ifndef __CUDACC__
  if (family == LikelihoodFamily::custom) {
    site.scratch(site.k) = row.y;
    if (site.k + 1 < site.likelihood.targets) return T{};
    return Custom::score_columns(site.outputs, &site.scratch(0), row.weight, site.noise);
  }
#endif
  __builtin_unreachable();
}

// As a formula's `score`. The outputs and the spare columns must have one stride.
template <class T>
SALTUS_ONCE Score<T> score_general(const Site<T>& site, Row<T> row) {
  const Likelihood& likelihood = site.likelihood;
  if (likelihood.family == LikelihoodFamily::multivariate_gaussian) {
    return {score_multivariate(site, row) + row.constant, T{}};
  }
  const Exposure<T> exposure(site, row.size);
  const T weight = row.weight * row.present;
  const T passes = row.upper < row.y ? T{} : row.present;
  row.weight *= passes;
  T through_offset{};
  const auto of_law = [&]<class Law>(Law) {
    const T f = Law::log_link ? site.output(0) + exposure.offset : site.output(0);
    const Term<T> term = either(passes > 0.0f, term_of<Law>(site, f, row), Term<T>{});
    site.output(0) = row.weight * term.by_output;
    if (Law::log_link) through_offset = term.by_output * exposure.offset_slope;
    if (likelihood.outputs == (1 + likelihood.hurdle) * likelihood.targets) {
      return Score<T>{term.value, term.by_scale};
    }
    site.output(1) = row.weight * term.by_scale;
    return Score<T>{term.value, T{}};
  };
  Score<T> score =
      with_law(likelihood, of_law, [&] { return Score<T>{passes * score_other(site, row), T{}}; });
  if (likelihood.hurdle) {
    const T pass_slope = -exposure.zero_slope * exponential(exposure.log_zero) / exposure.chance;
    Exposure<T>::hurdle_output(site) =
        weight * (passes > 0.0f ? pass_slope + through_offset : exposure.zero_slope);
    score.fit += passes > 0.0f ? logarithm(exposure.chance) : row.present * exposure.log_zero;
  }
  return {score.fit + row.constant, score.scale_slope};
}

// Puts the mean of each of the target's columns c in `spare[c]`, and its aleatoric uncertainty in
// `spare[columns + c]`.
template <class T>
SALTUS_ONCE void predict_general(const Site<T>& site, T size) {
  const Likelihood& likelihood = site.likelihood;
  const LikelihoodFamily family = likelihood.family;
  const auto report = [&](Index column, T mean, T aleatoric) {
    site.spare[column] = mean, site.spare[likelihood.columns + column] = aleatoric;
  };
  if (family == LikelihoodFamily::ordinal) return predict_ordinal(site, report);
  if (family == LikelihoodFamily::custom) return report(0, site.outputs[0], T{});
  if (family == LikelihoodFamily::bernoulli) {
    return Bernoulli::predict(site.outputs, site.k, site.noise, report);
  }
  if (family == LikelihoodFamily::categorical) {
    return Categorical::predict(site.outputs, site.k, site.noise, report);
  }
  const Exposure<T> exposure(site, size);
  T share = exposure.chance;
  const auto of_law = [&]<class Law>(Law) {
    const T f = Law::log_link ? site.output(0) + exposure.offset : site.output(0);
    if constexpr (Law::counts) {
      if (likelihood.hurdle) share /= -exponential_minus_one(Law::zero(site, f).value);
    }
    return Law::moments(site, f, size);
  };
  const auto [mean, variance] = with_law(likelihood, of_law, [&] {
    if (family == LikelihoodFamily::mixture) return LogisticMixture<T>(site).moments();
    return MeanAndVariance<T>{site.output(0), splat<T>(covariance(site, site.k, site.k))};
  });
  if (!likelihood.hurdle) return report(site.k, mean, variance);
  report(site.k, share * mean,
         at_least(share * variance + share * mean * (mean - share * mean), T{}));
}

}  // namespace SALTUS_ISA
}  // namespace saltus
