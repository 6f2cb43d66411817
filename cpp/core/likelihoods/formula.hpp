// What a likelihood's formula offers: what one row's outputs say about its targets.
//
// A log likelihood is `fit + normaliser`. The fit depends on the weights, and is computed in
// float32 for every row at every step. The normaliser depends on the noise scale alone, or for a
// discrete target on its value too, and is computed in float64 when the scale changes. Keeping them
// apart keeps a sum over a million rows accurate.
//
// `score` reads a row's outputs for target k and overwrites them with the row's weight times the
// gradient of the fit. `predict` reports a mean and an aleatoric uncertainty for each column of a
// prediction: the variance of a number or, for classes, terms that add up to the entropy.
#pragma once

#include "core/records.hpp"
#include "core/special.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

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
  Index targets, outputs;
  const CustomLikelihood* custom;

  SALTUS_FUNCTION static Noise of(const Likelihood& likelihood, Index target, double scale) {
    return {float(scale * scale), float(1 / (scale * scale)),
            float(likelihood.df), float(likelihood.shifts[target]),
            likelihood.targets,   likelihood.outputs,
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

// A formula derives from this, adds `score` and `predict`, and replaces whatever else differs.
struct Formula {
  // Whether the fit is at unit noise, to be multiplied by the precision. A new noise scale then
  // needs no new pass over the rows.
  static constexpr bool precision_factors_out = false;

  // Whether these are the outputs that it reads, and the columns that it reports.
  static bool fits(const Likelihood& likelihood) {
    return likelihood.outputs == likelihood.targets && likelihood.columns == likelihood.targets;
  }
  // Arguments: the target's value, the noise scale and the degrees of freedom.
  static SALTUS_FUNCTION Normaliser normaliser(double, double, double) { return {0, 0}; }
};

}  // namespace SALTUS_ISA
}  // namespace saltus
