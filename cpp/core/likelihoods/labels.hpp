// Labels, whose outputs are logits.
#pragma once

#include "core/likelihoods/formula.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

struct Bernoulli : Formula {
  static bool fits(const Likelihood& likelihood) {
    return likelihood.outputs == likelihood.targets && likelihood.columns == 2 * likelihood.targets;
  }
  template <class T>
  static SALTUS_FORMULA Score<T> score(Columns<T> outputs, Index k, Observed<T> row, Noise) {
    const T sign = 2.0f * row.y - 1.0f;
    const T margin = sign * outputs[k];
    const T odds = exponential(-magnitude(margin));
    outputs[k] = row.weight * sign * (margin < 0.0f ? splat<T>(1) : odds) / (1.0f + odds);
    return {at_most(margin, T{}) - logarithm_of_one_plus(odds), T{}};
  }
  template <class T, class Report>
  static SALTUS_FORMULA void predict(Columns<T> outputs, Index k, Noise, Report report) {
    for (int label = 0; label < 2; ++label) {
      const T probability = logistic(label ? outputs[k] : -outputs[k]);
      report(2 * k + label, probability, -probability * logarithm(probability));
    }
  }
};

// One target, whose value is the index of the class.
struct Categorical : Formula {
  static bool fits(const Likelihood& likelihood) {
    return likelihood.targets == 1 && likelihood.columns == likelihood.outputs;
  }
  template <class T>
  static SALTUS_FORMULA T largest(Columns<T> logits, Index classes) {
    T top = logits[0];
    for (Index c = 1; c < classes; ++c) top = at_least(top, logits[c]);
    return top;
  }
  template <class T>
  static SALTUS_FORMULA Score<T> score(Columns<T> outputs, Index, Observed<T> row, Noise noise) {
    const T top = largest(outputs, noise.outputs);
    T total{}, chosen{};
    for (Index c = 0; c < noise.outputs; ++c) {
      const T logit = outputs[c] - top;
      chosen = row.y == float(c) ? logit : chosen;
      outputs[c] = exponential(logit);
      total += outputs[c];
    }
    const T share = row.weight / total;
    for (Index c = 0; c < noise.outputs; ++c) {
      outputs[c] = (row.y == float(c) ? row.weight : T{}) - share * outputs[c];
    }
    return {chosen - logarithm(total), T{}};
  }
  template <class T, class Report>
  static SALTUS_FORMULA void predict(Columns<T> outputs, Index, Noise noise, Report report) {
    const T top = largest(outputs, noise.outputs);
    T total{}, weighted{};
    for (Index c = 0; c < noise.outputs; ++c) {
      const T logit = at_least(outputs[c] - top, splat<T>(lowest_exponent));
      outputs[c] = exponential(logit);
      total += outputs[c];
      weighted += outputs[c] * logit;
    }
    const T inverse = 1.0f / total;
    const T share = (logarithm(total) - weighted * inverse) / float(noise.outputs);
    for (Index c = 0; c < noise.outputs; ++c) report(c, outputs[c] * inverse, share);
  }
};

}  // namespace SALTUS_ISA
}  // namespace saltus
