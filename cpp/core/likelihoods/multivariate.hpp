// Normal noise that is correlated between the targets.
//
// Its covariance is L L' plus the squared floors and a row's known variances. The extras are the
// logs of L's diagonal, and then, row by row, its lower entries over that row's diagonal one.
#pragma once

#include "core/likelihoods/site.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

template <class T>
SALTUS_FORMULA float factor_entry(const Site<T>& site, Index i, Index j) {
  const float ratio = i == j ? 1 : site.extras[site.likelihood.targets + i * (i - 1) / 2 + j];
  return exponential(clamp(site.extras[i], -15, 15)) * ratio;
}

template <class T>
SALTUS_FORMULA float covariance(const Site<T>& site, Index i, Index j) {
  float total = i == j ? float(site.likelihood.floors[i] * site.likelihood.floors[i]) : 0;
  for (Index m = 0; m <= at_most(i, j); ++m) {
    total += factor_entry(site, i, m) * factor_entry(site, j, m);
  }
  return total;
}

// Each target but the last only leaves its row in the scratch columns. A missing one has the
// identity's row and column in the covariance, which makes the density the others' marginal.
template <class T>
SALTUS_FORMULA T score_multivariate(const Site<T>& site, const Row<T>& row) {
  const Index count = site.likelihood.targets, k = site.k;
  const auto at = [&](Index i, Index j) -> T& { return site.scratch(i * count + j); };
  const Index residuals = count, presents = count + 1;
  at(residuals, k) = row.present * (row.y - site.output(0));
  at(presents, k) = row.present;
  for (Index j = 0; j < k; ++j) {
    at(j, k) = at(k, j) = covariance(site, k, j) * row.present * at(presents, j);
  }
  at(k, k) = row.present > 0.0f ? covariance(site, k, k) + row.known : splat<T>(1);
  T fit = -float(log_sqrt_two_pi) * row.present;
  if (k + 1 < count) return fit;

  // Gauss-Jordan elimination leaves the inverse in place.
  for (Index p = 0; p < count; ++p) {
    const T inverse = 1.0f / at_least(at(p, p), splat<T>(1e-30f));
    fit += 0.5f * logarithm(inverse);
    at(p, p) = splat<T>(1);
    for (Index j = 0; j < count; ++j) at(p, j) *= inverse;
    for (Index i = 0; i < count; ++i) {
      if (i == p) continue;
      const T multiple = at(i, p);
      at(i, p) = T{};
      for (Index j = 0; j < count; ++j) at(i, j) -= multiple * at(p, j);
    }
  }
  for (Index i = 0; i < count; ++i) {
    T pull{};
    for (Index j = 0; j < count; ++j) pull += at(i, j) * at(residuals, j);
    fit -= 0.5f * pull * at(residuals, i);
    site.outputs[i] = pull;
  }
  for (Index i = 0; i < count; ++i) {
    T by_diagonal{};
    for (Index m = 0; m <= i; ++m) {
      T slope{};
      for (Index j = m; j < count; ++j) {
        slope += (site.outputs[i] * site.outputs[j] - at(i, j)) * factor_entry(site, j, m);
      }
      slope *= row.weight * at(presents, i);
      by_diagonal += slope * factor_entry(site, i, m);
      if (m < i) site.spare[count + i * (i - 1) / 2 + m] = slope * factor_entry(site, i, i);
    }
    site.spare[i] = by_diagonal;
  }
  for (Index i = 0; i < count; ++i) site.outputs[i] *= row.weight;
  return fit;
}

}  // namespace SALTUS_ISA
}  // namespace saltus
