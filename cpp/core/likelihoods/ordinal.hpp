// The ordered logit: one target, whose value is the index of the class.
//
// The first extra is the first cut point plus 2. Each other is the log of the gap to the next, in
// units of 4 / classes.
#pragma once

#include "core/likelihoods/censored.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

// Calls visit(c, the cut point above class c, the gap below that point).
template <class T, class Visitor>
SALTUS_FORMULA void each_cut(const Site<T>& site, Visitor visit) {
  const Index classes = site.likelihood.columns;
  float cut = site.extras[0] - 2, gap = 1;
  for (Index c = 0; c + 1 < classes; ++c) {
    if (c) cut += gap = exponential(clamp(site.extras[c], -30, 30)) * 4 / float(classes);
    visit(c, cut, gap);
  }
}

template <class T>
SALTUS_FORMULA T score_ordinal(const Site<T>& site, const Row<T>& row) {
  T lower = splat<T>(-HUGE_VALF), upper = -lower, width = splat<T>(80);
  each_cut(site, [&](Index c, float cut, float gap) {
    lower = row.y == float(c + 1) ? splat<T>(cut) : lower;
    upper = row.y == float(c) ? splat<T>(cut) : upper;
    if (c) width = row.y == float(c) ? splat<T>(gap) : width;
  });
  Interval<T> ends(lower, upper, site.output(0), splat<T>(1));
  ends.width = width;
  const LogisticMass<T> mass(ends);
  each_cut(site, [&](Index c, float, float gap) {
    const T at_top = c ? mass.above + mass.by_width : mass.above;
    const T slope = row.y > float(c) ? -mass.by_output : (row.y == float(c) ? at_top : T{});
    site.spare[c] = row.weight * gap * slope;
  });
  site.output(0) = row.weight * mass.by_output;
  return mass.exponent + logarithm(mass.factor);
}

template <class T, class Report>
SALTUS_FORMULA void predict_ordinal(const Site<T>& site, Report report) {
  float lower = -HUGE_VALF;
  const auto one = [&](Index c, float upper, float) {
    const LogisticMass<T> mass(
        Interval<T>(splat<T>(lower), splat<T>(upper), site.output(0), splat<T>(1)));
    const T probability = at_least(exponential(mass.exponent) * mass.factor, splat<T>(1e-37f));
    report(c, probability, -probability * logarithm(probability));
    lower = upper;
  };
  each_cut(site, one);
  one(site.likelihood.columns - 1, HUGE_VALF, 0);
}

}  // namespace SALTUS_ISA
}  // namespace saltus
