// Langevin dynamics on minibatch gradients: SGHMC (Chen, Fox and Guestrin 2014) and, with no
// momentum, SGLD (Welling and Teh 2011).
//
// The gradients' noise heats the chain. A transition ends with a pass over all rows, so it knows
// how much: the kicks' work, less what the potential paid for (Garriga-Alonso and Fortuin 2021).
// Step size control holds that heat to a budget.
#pragma once

#include "core/integrator.hpp"
#include "core/minibatch.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

// The step size's multiple, a share `progress` through a transition. A cosine falls from the peak
// to 1 (Zhang, Li, Zhang, Chen and Wilson 2020), and leaves time to cool before the draw.
SALTUS_FUNCTION double cycle(double peak, double progress) {
  constexpr double falling = 0.7;
  if (peak == 1 || progress >= falling) return 1;
  return 1 + (peak - 1) * (1 + std::cos(pi * progress / falling)) / 2;
}

// Leaves its draw in the integrator's point. `start` is a point to work in. A transition whose heat
// is far beyond its budget is undone.
template <class I, class T, class AfterStep>
SALTUS_FUNCTION Outcome langevin(I& integrator, Minibatches<T>& minibatches,
                                 typename I::Point& start, Stream& stream, const Dynamics& dynamics,
                                 double step_size, Index steps, AfterStep after_step) {
  auto& density = integrator.density;
  auto& point = integrator.point;
  density.assign(start, point);
  // What friction takes out in one step, where every weight is too hot by the target.
  const double cooling = 2 * (1 - dynamics.momentum) / (1 + dynamics.momentum);
  const double allowance = dynamics.excess_temperature * double(integrator.size) * cooling;

  Outcome outcome;
  double work = 0;
  while (outcome.steps < steps && std::isfinite(work) && !integrator.team.cancelled()) {
    const double multiple = cycle(dynamics.peak, double(outcome.steps++) / double(steps));
    density.estimate(point, minibatches.next(stream));
    after_step();
    work += integrator.langevin_step(stream.next(), float(step_size * multiple),
                                     float(dynamics.momentum));
    outcome.heat_budget += allowance * multiple * multiple;
  }

  density.evaluate(point);
  outcome.energy_error = work + start.log_density - point.log_density;
  const double threshold = 50 + 10 * outcome.heat_budget + double(integrator.size) / 2;
  outcome.diverging = is_divergent(outcome.energy_error, threshold);
  if (outcome.diverging) {
    density.assign(point, start);
    integrator.refresh(stream.next());
  }
  outcome.acceptance = outcome.diverging ? 0 : 1;
  outcome.kinetic_energy = integrator.kinetic_energy();
  return outcome;
}

}  // namespace SALTUS_ISA
}  // namespace saltus
