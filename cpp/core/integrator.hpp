// The splitting integrator behind every sampler: half a kick, a drift, half a kick.
//
// Euclidean dynamics are Hamilton's. Isokinetic dynamics hold the speed fixed and only turn the
// velocity (Robnik, De Luca, Silverstein and Seljak 2023). That speed is sqrt(size), the typical
// Euclidean one, so a step size means the same under both.
#pragma once

#include "core/metric.hpp"
#include "core/random.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

// What the samplers ask of a density. `gradient` is that of the point last evaluated.
template <class D>
concept Density = requires(D density, typename D::Point point) {
  { density.size() } -> std::same_as<Index>;
  { density.gradient() } -> std::same_as<const float*>;
  { point.position } -> std::convertible_to<float*>;
  { point.log_density } -> std::convertible_to<double>;
  density.evaluate(point);
  density.assign(point, point);
};

// An energy error beyond this ends a trajectory as divergent.
inline constexpr double divergence_threshold = 1000;

// True of NaN as well.
SALTUS_FUNCTION bool is_divergent(double error, double threshold = divergence_threshold) {
  return !(error < threshold && error > -HUGE_VAL);
}

// What a transition reports.
struct Outcome {
  double acceptance = 0, kinetic_energy = 0, energy_error = 0;
  double heat_budget = 0;  // the energy error that Langevin dynamics aim for
  Index steps = 0, tree_depth = 0;
  bool diverging = false, reached_max_tree_depth = false;
};

template <Team T, Density D>
class Integrator {
 public:
  using Point = typename D::Point;

  template <Arena A>
  SALTUS_FUNCTION Integrator(T& team, D& density, bool isokinetic, Index rank, A& arena)
      : team(team),
        density(density),
        size(density.size()),
        metric(team, size, rank, arena),
        point(density.make_point(arena)),
        velocity(arena.template take<float>(size)),
        force(arena.template take<float>(size)),
        normals_(arena.template take<float>(normals_capacity(size))),
        // With one weight there is no direction to turn to.
        isokinetic_(isokinetic && size > 1) {}

  T& team;
  D& density;
  const Index size;
  Metric<T> metric;
  Point point;
  float* velocity;
  float* force;

  // To be called when the point, the density or the metric was changed from outside.
  SALTUS_FUNCTION void update_force() { metric.pull(density.gradient(), force); }

  // Keeps the share `persistence` of the velocity and draws the rest anew.
  SALTUS_OUT_OF_LINE void refresh(Event event, double persistence = 0) {
    draw_normals(team, event, size, normals_);
    float* v = velocity;
    const float* normals = normals_;
    const float keep = float(persistence), fresh = float(std::sqrt(1 - persistence * persistence));
    // A velocity that is not kept may be NaN, and zero times NaN is not zero.
    const double squares = sum(team, size, [=](Index j) {
      v[j] = (keep > 0 ? keep * v[j] : 0.0f) + fresh * normals[j];
      return v[j] * v[j];
    });
    if (!isokinetic_) return;
    const float correction = float(std::sqrt(double(size) / squares));
    team.each(size, [=](Index j) { v[j] *= correction; });
  }

  SALTUS_OUT_OF_LINE double kinetic_energy() {
    if (isokinetic_) return 0;
    const float* v = velocity;
    return sum(team, size, [=](Index j) { return v[j] * v[j]; }) / 2;
  }

  // Returns the change in energy. A negative time runs the same path backwards.
  SALTUS_OUT_OF_LINE double step(double time) {
    double change = point.log_density + kick(time / 2);
    metric.push(velocity, float(time), point.position);
    density.evaluate(point);
    update_force();
    return change + kick(time / 2) - point.log_density;
  }

  // A Langevin step under the density's last gradient and a diagonal metric, in one pass: the two
  // half kicks together, half a drift, friction, and half a drift. This order samples a Gaussian
  // exactly at any stable step size (Leimkuhler and Matthews 2013). Returns the kick's work.
  SALTUS_OUT_OF_LINE double langevin_step(Event event, float time, float momentum) {
    draw_normals(team, event, size, normals_);
    float *v = velocity, *position = point.position;
    const float *normals = normals_, *widths = metric.widths(), *gradient = density.gradient();
    const float fresh = sqrtf(1 - momentum * momentum);
    return sum(team, size, [=](Index j) {
      const float reach = time * widths[j], impulse = reach * gradient[j];
      const float kicked = v[j] + impulse;
      v[j] = momentum * kicked + fresh * normals[j];
      position[j] += 0.5f * reach * (kicked + v[j]);
      return impulse * (kicked - 0.5f * impulse);
    });
  }

 private:
  // Returns the change in kinetic energy.
  SALTUS_OUT_OF_LINE double kick(double time) {
    return isokinetic_ ? isokinetic_kick(time) : euclidean_kick(float(time));
  }

  SALTUS_FUNCTION double euclidean_kick(float time) {
    float* v = velocity;
    const float* f = force;
    return sum(team, size, [=](Index j) {
      const float impulse = time * f[j], before = v[j];
      v[j] = before + impulse;
      return impulse * (before + 0.5f * impulse);
    });
  }

  // The exact flow under a constant force. The kinetic change is minus the log of its Jacobian on
  // the sphere: (size - 1) log(cosh turn + cosine sinh turn).
  SALTUS_FUNCTION double isokinetic_kick(double time) {
    float* v = velocity;
    const float* f = force;
    const Sums<3> products = team.template sums<3>(
        size, [=](Index j) { return Sums<3, float>{v[j] * v[j], v[j] * f[j], f[j] * f[j]}; });
    if (products.value[2] == 0) return 0;
    const double speed = std::sqrt(products.value[0]), nominal_speed = std::sqrt(double(size));
    const double strength = std::copysign(std::sqrt(products.value[2]), time);
    const double cosine = at_most(at_least(products.value[1] / (speed * strength), -1.0), 1.0);
    const double turn = time * strength * nominal_speed / double(size - 1);
    // Written in exp(-turn), which cannot overflow.
    const double decay = std::exp(-turn);
    const double denominator = (1 + cosine) + (1 - cosine) * decay * decay;
    const double unit = nominal_speed / denominator;
    const float keep = float(unit * 2 * decay / speed);
    const float pull = float(unit * (1 - decay) * (1 + decay + cosine * (1 - decay)) / strength);
    team.each(size, [=](Index j) { v[j] = keep * v[j] + pull * f[j]; });
    return double(size - 1) * (turn + std::log(denominator / 2));
  }

  float* normals_;
  bool isokinetic_;
};

}  // namespace SALTUS_ISA
}  // namespace saltus
