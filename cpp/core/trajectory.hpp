// Transitions of a set length: HMC (Duane, Kennedy, Pendleton and Roweth 1987), its isokinetic
// form MAMS (Robnik, Cohn-Gordon and Seljak 2025), and the unadjusted MCLMC.
//
// Each leaves its result in the integrator's point. `spare` is a point to work in, and
// `after_step` is called after each step.
#pragma once

#include "core/integrator.hpp"

namespace saltus {
inline namespace SALTUS_TARGET {

// A trajectory from a fresh velocity, then a Metropolis test of its end.
template <class I, class AfterStep>
SALTUS_FUNCTION Outcome adjusted_trajectory(I& integrator, typename I::Point& spare, Stream& stream,
                                            double step_size, Index steps, AfterStep after_step) {
  integrator.density.assign(spare, integrator.point);
  integrator.refresh(stream.next());
  Outcome outcome;
  outcome.kinetic_energy = integrator.kinetic_energy();

  double error = 0;
  while (outcome.steps < steps && !outcome.diverging && !integrator.team.cancelled()) {
    error += integrator.step(step_size);
    ++outcome.steps;
    outcome.diverging = is_divergent(error);
    if (!outcome.diverging) after_step();
  }

  const bool complete = outcome.steps == steps && !outcome.diverging;
  outcome.acceptance = complete ? std::exp(at_most(-error, 0.0)) : 0;
  outcome.energy_error = error;
  if (stream.next().generator().uniform() < outcome.acceptance) {
    outcome.kinetic_energy = integrator.kinetic_energy();
  } else {
    integrator.density.assign(integrator.point, spare);
  }
  return outcome;
}

// Steps with friction and no Metropolis test. The velocity carries over from the last transition.
// Reports the root mean square of the steps' energy errors. A divergent run of steps is undone.
template <class I, class AfterStep>
SALTUS_FUNCTION Outcome unadjusted_trajectory(I& integrator, typename I::Point& spare,
                                              Stream& stream, double step_size, Index steps,
                                              double coherence, AfterStep after_step) {
  integrator.density.assign(spare, integrator.point);
  const double persistence = std::exp(-step_size / coherence);
  // Errors that are harmless here grow with the dimension, unlike those that a test would accept.
  const double threshold = divergence_threshold * std::sqrt(double(integrator.size));
  Outcome outcome;
  double squares = 0;
  while (outcome.steps < steps && !outcome.diverging && !integrator.team.cancelled()) {
    integrator.refresh(stream.next(), persistence);
    const double error = integrator.step(step_size);
    squares += error * error;
    ++outcome.steps;
    outcome.diverging = is_divergent(error, threshold);
    if (!outcome.diverging) after_step();
  }

  if (outcome.diverging) {
    integrator.density.assign(integrator.point, spare);
    integrator.refresh(stream.next());
  }
  outcome.acceptance = outcome.diverging ? 0 : 1;
  outcome.kinetic_energy = integrator.kinetic_energy();
  outcome.energy_error = std::sqrt(squares / double(at_least(outcome.steps, Index{1})));
  return outcome;
}

}  // namespace SALTUS_TARGET
}  // namespace saltus
