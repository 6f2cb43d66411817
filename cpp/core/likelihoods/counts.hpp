// Counts, whose output is the log of their mean.
#pragma once

#include "core/likelihoods/formula.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

// Both count likelihoods measure the mean against an anchor, the count itself (or 1 for a zero).
// That cancels the large terms before rounding, which would otherwise swamp counts in the
// thousands.
template <class T>
struct AnchoredMean {
  T anchor, log_ratio, excess;  // excess = mean - anchor

  SALTUS_FORMULA AnchoredMean(T output, T y, Noise noise)
      : anchor(at_least(y, splat<T>(1))),
        log_ratio(output + (noise.shift - logarithm(anchor))),
        excess(anchor * exponential_minus_one(log_ratio)) {}
};

struct Poisson : Formula {
  template <class T>
  static SALTUS_FORMULA Score<T> score(Columns<T> outputs, Index k, Observed<T> row, Noise noise) {
    const AnchoredMean<T> mean(outputs[k], row.y, noise);
    outputs[k] = row.weight * ((row.y - mean.anchor) - mean.excess);
    return {row.y * mean.log_ratio - mean.excess, T{}};
  }
  static SALTUS_FUNCTION Normaliser normaliser(double y, double, double) {
    const double anchor = at_least(y, 1.0);
    return {y * std::log(anchor) - anchor - log_gamma(y + 1), 0};
  }
  template <class T, class Report>
  static SALTUS_FORMULA void predict(Columns<T> outputs, Index k, Noise noise, Report report) {
    const T mean = exponential(outputs[k] + noise.shift);
    report(k, mean, mean);
  }
};

// The variance is mean + (scale * mean)^2, so the usual size parameter is the noise's precision.
struct NegativeBinomial : Formula {
  template <class T>
  static SALTUS_FORMULA Score<T> score(Columns<T> outputs, Index k, Observed<T> row, Noise noise) {
    const float size = noise.precision;
    const AnchoredMean<T> anchored(outputs[k], row.y, noise);
    const T mean = anchored.anchor * exponential(anchored.log_ratio);
    const T base = anchored.anchor + size;
    const T growth = anchored.excess / base;
    const T log_growth =
        growth < -0.5f ? logarithm((mean + size) / base) : logarithm_of_one_plus(growth);
    const T share = size / (mean + size);
    outputs[k] = row.weight * ((row.y - anchored.anchor) - anchored.excess) * share;
    return {row.y * anchored.log_ratio - (row.y + size) * log_growth,
            2.0f * (size * log_growth - (row.y + size) * growth * share)};
  }
  static SALTUS_FUNCTION Normaliser normaliser(double y, double scale, double) {
    const double anchor = at_least(y, 1.0), size = 1 / (scale * scale);
    const double log_share = -std::log1p(anchor / size);
    const double value = log_gamma(y + size) - log_gamma(size) - log_gamma(y + 1) +
                         size * log_share + y * std::log(anchor / (anchor + size));
    const double size_slope =
        digamma(y + size) - digamma(size) + log_share + (anchor - y) / (anchor + size);
    return {value, -2 * size * size_slope};
  }
  template <class T, class Report>
  static SALTUS_FORMULA void predict(Columns<T> outputs, Index k, Noise noise, Report report) {
    const T mean = exponential(outputs[k] + noise.shift);
    report(k, mean, mean + noise.variance * mean * mean);
  }
};

}  // namespace SALTUS_ISA
}  // namespace saltus
