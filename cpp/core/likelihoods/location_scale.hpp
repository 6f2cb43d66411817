// Normal or Student-t noise around the first output for each target.
//
// Its squared scale is the sum of the noise scale's, a row's known variance and, if the noise is
// heteroscedastic, that of a second output's exponential.
#pragma once

#include "core/likelihoods/formula.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

template <bool StudentT, bool Heteroscedastic, bool HasErrors = true>
struct LocationScale : Formula {
  static constexpr bool precision_factors_out = !StudentT && !Heteroscedastic && !HasErrors;
  // Whether the fit counts the scale in units of the noise scale, whose log the normaliser has.
  static constexpr bool relative = precision_factors_out || (StudentT && !Heteroscedastic);

  static bool fits(const Likelihood& likelihood) {
    return likelihood.outputs == (1 + Heteroscedastic) * likelihood.targets &&
           likelihood.columns == likelihood.targets;
  }

  template <class T>
  static SALTUS_FORMULA Score<T> score(Columns<T> outputs, Index k, Observed<T> row, Noise noise) {
    const T residual = row.y - outputs[k];
    if constexpr (precision_factors_out) {
      outputs[k] = row.weight * residual;
      return {-0.5f * residual * residual, T{}};
    } else {
      const T learned = learned_variance(outputs, k, noise);
      const T variance = relative          ? 1.0f + row.known * noise.precision
                         : Heteroscedastic ? learned + noise.variance + row.known
                                           : noise.variance + row.known;
      const T precision = 1.0f / variance;
      // Minus twice the log density at unit scale, and the residual times the slope in the mean.
      T deviance, stretch;
      if constexpr (StudentT) {
        const T scaled = relative ? residual * (noise.precision / noise.df) / variance
                                  : residual * precision * (1.0f / noise.df);
        const T slope = (noise.df + 1.0f) * scaled / (1.0f + residual * scaled);
        outputs[k] = row.weight * slope;
        deviance = (noise.df + 1.0f) * logarithm_of_one_plus(residual * scaled);
        stretch = slope * residual;
      } else {
        outputs[k] = row.weight * residual * precision;
        deviance = stretch = residual * residual * precision;
      }
      const T fit = -0.5f * (deviance + logarithm(variance));
      if constexpr (Heteroscedastic) {
        outputs[k + noise.targets] = row.weight * (stretch - 1.0f) * (learned * precision);
        return {fit, T{}};
      } else {
        return {fit, relative ? (stretch + (variance - 1.0f)) / variance
                              : (stretch - 1.0f) * (noise.variance * precision)};
      }
    }
  }

  static SALTUS_FUNCTION Normaliser normaliser(double, double scale, double df) {
    const double unit = StudentT ? student_t_normaliser(df) : -log_sqrt_two_pi;
    return relative ? Normaliser{unit - std::log(scale), -1} : Normaliser{unit, 0};
  }

  template <class T, class Report>
  static SALTUS_FORMULA void predict(Columns<T> outputs, Index k, Noise noise, Report report) {
    const T square = Heteroscedastic ? learned_variance(outputs, k, noise) + noise.variance
                                     : splat<T>(noise.variance);
    const float inflation = !StudentT ? 1 : noise.df > 2 ? noise.df / (noise.df - 2) : HUGE_VALF;
    report(k, outputs[k], square * inflation);
  }

 private:
  template <class T>
  static SALTUS_FORMULA T learned_variance(Columns<T> outputs, Index k, Noise noise) {
    return Heteroscedastic ? exponential(2.0f * outputs[k + noise.targets]) : T{};
  }
};

template <class Visitor>
SALTUS_FORMULA auto with_location_scale(const Likelihood& likelihood, Visitor visit) {
  const bool heteroscedastic = likelihood.outputs > likelihood.targets;
  if (likelihood.df > 0) {
    return heteroscedastic ? visit(LocationScale<true, true>{})
                           : visit(LocationScale<true, false>{});
  }
  if (heteroscedastic) return visit(LocationScale<false, true>{});
  return likelihood.has_errors ? visit(LocationScale<false, false>{})
                               : visit(LocationScale<false, false, false>{});
}

}  // namespace SALTUS_ISA
}  // namespace saltus
