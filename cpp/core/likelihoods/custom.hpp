// A user's likelihood for one target, on the CPU. Python makes its predictions, from the outputs.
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
    constexpr Index rows = sizeof(T) / sizeof(float);
    float y[rows], fits[rows];
    memcpy(y, &row.y, sizeof y);
    noise.custom->function(noise.custom->context, y, reinterpret_cast<float*>(outputs.first),
                           outputs.stride * rows, fits, rows);
    for (Index c = 0; c < noise.outputs; ++c) outputs[c] *= row.weight;
    Score<T> result{};
    memcpy(&result.fit, fits, sizeof fits);
    return result;
  }
  template <class T, class Report>
  static SALTUS_FORMULA void predict(Columns<T> outputs, Index k, Noise, Report report) {
    report(k, outputs[k], T{});
  }
};

}  // namespace SALTUS_ISA
}  // namespace saltus
