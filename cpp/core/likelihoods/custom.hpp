// A user's likelihood, on the CPU. Python makes its predictions, from the outputs.
#pragma once

#include "core/likelihoods/formula.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

struct Custom : Formula {
  static bool fits(const Likelihood& likelihood) {
    return likelihood.targets == 1 && likelihood.columns == 1;
  }
  template <class T>
  static SALTUS_FORMULA Score<T> score(Columns<T> outputs, Index, Observed<T> row, Noise noise) {
    return {score_columns(outputs, &row.y, row.weight, noise), T{}};
  }
  // Several targets lie as far apart as the outputs do.
  template <class T>
  static SALTUS_FORMULA T score_columns(Columns<T> outputs, const T* y, T weight, Noise noise) {
    constexpr Index rows = sizeof(T) / sizeof(float);
    T fits;
    noise.custom->function(noise.custom->context, reinterpret_cast<const float*>(y),
                           reinterpret_cast<float*>(outputs.first), outputs.stride * rows,
                           reinterpret_cast<float*>(&fits), rows);
    for (Index c = 0; c < noise.outputs; ++c) outputs[c] *= weight;
    return fits;
  }
  template <class T, class Report>
  static SALTUS_FORMULA void predict(Columns<T> outputs, Index k, Noise, Report report) {
    report(k, outputs[k], T{});
  }
};

}  // namespace SALTUS_ISA
}  // namespace saltus
