// The likelihoods: what one row's outputs say about its targets.
//
// A log likelihood is `gain * fit + normaliser`. The fit depends on the weights, and is computed in
// float32 for every row at every step. The gain and the normaliser depend on the noise scale alone,
// and are computed in float64 when it changes. Keeping them apart keeps a sum over a million rows
// accurate.
//
// `score` reads a row's outputs for target k and overwrites them with the row's weight times the
// gradient of the fit. `predict` reports a mean and a spread for each column of a prediction: the
// variance of a number or, for classes, terms that add up to the entropy.
#pragma once

#include <cmath>

#include "core/math.hpp"
#include "core/records.hpp"

namespace saltus {
inline namespace SALTUS_TARGET {

// The network's outputs at one row, or at one vector of rows.
template <class T>
struct Columns {
  T* first;
  Index stride;

  SALTUS_FORMULA T& operator[](Index column) const { return first[column * stride]; }
};

// What the formulas need to know about one target, at the present noise scale.
struct Noise {
  float variance, precision, df, shift;
  Index stride;  // between a target's outputs or, if one target has them all, their number
  const CustomLikelihood* custom;

  SALTUS_FUNCTION static Noise of(const Likelihood& likelihood, Index target, double scale) {
    const bool classes = likelihood.observation == Observation::categorical ||
                         likelihood.observation == Observation::custom;
    return {float(scale * scale),
            float(1 / (scale * scale)),
            float(likelihood.df),
            float(likelihood.shifts[target]),
            classes ? likelihood.outputs : likelihood.targets,
            &likelihood.custom};
  }
};

// One target of a row. `known` is the variance of its measurement error.
template <class T>
struct Observed {
  T y, weight, known;
};

// A row's fit, and its derivative in the log of the noise scale.
template <class T>
struct Score {
  T fit, scale_slope;
};

// The normaliser, and its derivative in the log of the noise scale.
struct Normaliser {
  double value, scale_slope;
};

// For positive x, by Stirling's series. The C library's lgamma writes to a global variable.
SALTUS_OUT_OF_LINE double log_gamma(double x) {
  double product = 1;
  for (; x > 0 && x < 10; x += 1) product *= x;
  const double inverse_square = 1 / (x * x);
  const double series =
      1.0 / 12 -
      inverse_square * (1.0 / 360 - inverse_square * (1.0 / 1260 - inverse_square / 1680));
  return (x - 0.5) * std::log(x) - x + log_sqrt_two_pi + series / x - std::log(product);
}

SALTUS_OUT_OF_LINE double digamma(double x) {
  double total = 0;
  for (; x > 0 && x < 10; x += 1) total -= 1 / x;
  const double inverse_square = 1 / (x * x);
  return total + std::log(x) - 0.5 / x -
         inverse_square * (1.0 / 12 - inverse_square * (1.0 / 120 - inverse_square / 252));
}

// Of the standard Student-t density.
SALTUS_OUT_OF_LINE double student_t_normaliser(double df) {
  return log_gamma((df + 1) / 2) - log_gamma(df / 2) - std::log(df * pi) / 2;
}

SALTUS_FORMULA float variance_inflation(float df) { return df > 2 ? df / (df - 2) : HUGE_VALF; }

// Its fit is at unit noise and its gain is the precision, so a new noise scale needs no new fit.
struct Gaussian {
  template <class T>
  static SALTUS_FORMULA Score<T> score(Columns<T> outputs, Index k, Observed<T> row, Noise) {
    const T residual = row.y - outputs[k];
    outputs[k] = row.weight * residual;
    return {-0.5f * residual * residual, T{}};
  }
  static SALTUS_FUNCTION Normaliser normaliser(double, double scale, double) {
    return {-std::log(scale) - log_sqrt_two_pi, -1};
  }
  template <class T, class Report>
  static SALTUS_FORMULA void predict(Columns<T> outputs, Index k, Noise noise, Report report) {
    report(k, outputs[k], splat<T>(noise.variance));
  }
};

// A Gaussian whose rows have measurement errors of their own, so that no gain factors out.
struct Measured : Gaussian {
  template <class T>
  static SALTUS_FORMULA Score<T> score(Columns<T> outputs, Index k, Observed<T> row, Noise noise) {
    const T residual = row.y - outputs[k];
    const T variance = noise.variance + row.known;
    const T precision = 1.0f / variance;
    const T square = residual * residual * precision;
    outputs[k] = row.weight * residual * precision;
    return {-0.5f * (square + logarithm(variance)), (square - 1.0f) * (noise.variance * precision)};
  }
  static SALTUS_FUNCTION Normaliser normaliser(double, double, double) {
    return {-log_sqrt_two_pi, 0};
  }
};

// The means come first, then the log of each sd. The noise scale is only the floor.
struct Heteroscedastic {
  template <class T>
  static SALTUS_FORMULA Score<T> score(Columns<T> outputs, Index k, Observed<T> row, Noise noise) {
    const T residual = row.y - outputs[k];
    const T learned = exponential(2.0f * outputs[k + noise.stride]);
    const T variance = learned + noise.variance + row.known;
    const T precision = 1.0f / variance;
    const T square = residual * residual * precision;
    outputs[k] = row.weight * residual * precision;
    outputs[k + noise.stride] = row.weight * (square - 1.0f) * (learned * precision);
    return {-0.5f * (square + logarithm(variance)), T{}};
  }
  static SALTUS_FUNCTION Normaliser normaliser(double, double, double) {
    return {-log_sqrt_two_pi, 0};
  }
  template <class T, class Report>
  static SALTUS_FORMULA void predict(Columns<T> outputs, Index k, Noise noise, Report report) {
    report(k, outputs[k], exponential(2.0f * outputs[k + noise.stride]) + noise.variance);
  }
};

// A measurement error adds to the scale in quadrature.
struct StudentT {
  template <class T>
  static SALTUS_FORMULA Score<T> score(Columns<T> outputs, Index k, Observed<T> row, Noise noise) {
    const T residual = row.y - outputs[k];
    const T widening = 1.0f + row.known * noise.precision;
    const T scaled = residual * (noise.precision / noise.df) / widening;
    const T pull = (noise.df + 1.0f) * scaled / (1.0f + residual * scaled);
    outputs[k] = row.weight * pull;
    const T tail = (noise.df + 1.0f) * logarithm_of_one_plus(residual * scaled);
    return {-0.5f * (tail + logarithm(widening)), (pull * residual + (widening - 1.0f)) / widening};
  }
  static SALTUS_FUNCTION Normaliser normaliser(double, double scale, double df) {
    return {student_t_normaliser(df) - std::log(scale), -1};
  }
  template <class T, class Report>
  static SALTUS_FORMULA void predict(Columns<T> outputs, Index k, Noise noise, Report report) {
    report(k, outputs[k], splat<T>(noise.variance * variance_inflation(noise.df)));
  }
};

// `Heteroscedastic` with the tails of `StudentT`.
struct HeavyHeteroscedastic {
  template <class T>
  static SALTUS_FORMULA Score<T> score(Columns<T> outputs, Index k, Observed<T> row, Noise noise) {
    const T residual = row.y - outputs[k];
    const T learned = exponential(2.0f * outputs[k + noise.stride]);
    const T variance = learned + noise.variance + row.known;
    const T precision = 1.0f / variance, scaled = residual * precision * (1.0f / noise.df);
    const T widening = 1.0f + residual * scaled, pull = (noise.df + 1.0f) * scaled / widening;
    outputs[k] = row.weight * pull;
    outputs[k + noise.stride] = row.weight * (pull * residual - 1.0f) * (learned * precision);
    const T tail = (noise.df + 1.0f) * logarithm_of_one_plus(residual * scaled);
    return {-0.5f * (tail + logarithm(variance)), T{}};
  }
  static SALTUS_FUNCTION Normaliser normaliser(double, double, double df) {
    return {student_t_normaliser(df), 0};
  }
  template <class T, class Report>
  static SALTUS_FORMULA void predict(Columns<T> outputs, Index k, Noise noise, Report report) {
    Heteroscedastic::predict(outputs, k, noise, [&](Index column, T mean, T variance) {
      report(column, mean, variance * variance_inflation(noise.df));
    });
  }
};

struct Bernoulli {
  template <class T>
  static SALTUS_FORMULA Score<T> score(Columns<T> outputs, Index k, Observed<T> row, Noise) {
    const T sign = 2.0f * row.y - 1.0f;
    const T margin = sign * outputs[k];
    const T odds = exponential(-magnitude(margin));
    outputs[k] = row.weight * sign * (margin < 0.0f ? splat<T>(1) : odds) / (1.0f + odds);
    return {at_most(margin, T{}) - logarithm_of_one_plus(odds), T{}};
  }
  static SALTUS_FUNCTION Normaliser normaliser(double, double, double) { return {0, 0}; }
  template <class T, class Report>
  static SALTUS_FORMULA void predict(Columns<T> outputs, Index k, Noise, Report report) {
    for (int label = 0; label < 2; ++label) {
      const T probability = logistic(label ? outputs[k] : -outputs[k]);
      report(2 * k + label, probability, -probability * logarithm(probability));
    }
  }
};

// One target, whose value is the index of the class.
struct Categorical {
  template <class T>
  static SALTUS_FORMULA T largest(Columns<T> logits, Index classes) {
    T top = logits[0];
    for (Index c = 1; c < classes; ++c) top = at_least(top, logits[c]);
    return top;
  }
  template <class T>
  static SALTUS_FORMULA Score<T> score(Columns<T> outputs, Index, Observed<T> row, Noise noise) {
    const T top = largest(outputs, noise.stride);
    T total{}, chosen{};
    for (Index c = 0; c < noise.stride; ++c) {
      const T logit = outputs[c] - top;
      chosen = row.y == float(c) ? logit : chosen;
      outputs[c] = exponential(logit);
      total += outputs[c];
    }
    const T share = row.weight / total;
    for (Index c = 0; c < noise.stride; ++c) {
      outputs[c] = (row.y == float(c) ? row.weight : T{}) - share * outputs[c];
    }
    return {chosen - logarithm(total), T{}};
  }
  static SALTUS_FUNCTION Normaliser normaliser(double, double, double) { return {0, 0}; }
  template <class T, class Report>
  static SALTUS_FORMULA void predict(Columns<T> outputs, Index, Noise noise, Report report) {
    const T top = largest(outputs, noise.stride);
    T total{}, weighted{};
    for (Index c = 0; c < noise.stride; ++c) {
      const T logit = at_least(outputs[c] - top, splat<T>(lowest_exponent));
      outputs[c] = exponential(logit);
      total += outputs[c];
      weighted += outputs[c] * logit;
    }
    const T inverse = 1.0f / total;
    const T share = (logarithm(total) - weighted * inverse) / float(noise.stride);
    for (Index c = 0; c < noise.stride; ++c) report(c, outputs[c] * inverse, share);
  }
};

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

struct Poisson {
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
struct NegativeBinomial {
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

#ifndef __CUDACC__
// One target. Python makes the predictions, from the outputs.
struct Custom {
  template <class T>
  static SALTUS_FORMULA Score<T> score(Columns<T> outputs, Index, Observed<T> row, Noise noise) {
    constexpr Index rows = sizeof(T) / sizeof(float);
    float y[rows], fits[rows];
    memcpy(y, &row.y, sizeof y);
    noise.custom->function(noise.custom->context, y, reinterpret_cast<float*>(outputs.first),
                           outputs.stride * rows, fits, rows);
    for (Index c = 0; c < noise.stride; ++c) outputs[c] *= row.weight;
    Score<T> result{};
    memcpy(&result.fit, fits, sizeof fits);
    return result;
  }
  static SALTUS_FUNCTION Normaliser normaliser(double, double, double) { return {0, 0}; }
  template <class T, class Report>
  static SALTUS_FORMULA void predict(Columns<T> outputs, Index k, Noise, Report report) {
    report(k, outputs[k], T{});
  }
};
#endif

template <class Visitor>
SALTUS_FORMULA auto with_likelihood(Observation observation, Visitor visit) {
  switch (observation) {
    case Observation::heteroscedastic: return visit(Heteroscedastic{});
    case Observation::student_t: return visit(StudentT{});
    case Observation::bernoulli: return visit(Bernoulli{});
    case Observation::categorical: return visit(Categorical{});
    case Observation::poisson: return visit(Poisson{});
    case Observation::negative_binomial: return visit(NegativeBinomial{});
    case Observation::measured: return visit(Measured{});
    case Observation::heavy_heteroscedastic: return visit(HeavyHeteroscedastic{});
#ifndef __CUDACC__
    case Observation::custom: return visit(Custom{});
#endif
    default: return visit(Gaussian{});
  }
}

// Only a count's normaliser depends on the target's value.
SALTUS_FUNCTION bool is_count(const Likelihood& likelihood) {
  return likelihood.observation == Observation::poisson ||
         likelihood.observation == Observation::negative_binomial;
}

SALTUS_FUNCTION double gain(const Likelihood& likelihood, double scale) {
  return likelihood.observation == Observation::gaussian ? 1 / (scale * scale) : 1;
}

SALTUS_FUNCTION Normaliser normaliser(const Likelihood& likelihood, double y, double scale) {
  return with_likelihood(likelihood.observation,
                         [&](auto formula) { return formula.normaliser(y, scale, likelihood.df); });
}

}  // namespace SALTUS_TARGET
}  // namespace saltus
