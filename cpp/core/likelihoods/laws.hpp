// The distributions of one target that have one output, or two, and one scale.
//
// Each offers `exact`, the term of a value; `censored`, that of an interval; and `moments`. Amounts
// come as their logs and shares as their log odds, and their densities are of those.
#pragma once

#include <type_traits>

#include "core/likelihoods/censored.hpp"
#include "core/likelihoods/counts.hpp"
#include "core/likelihoods/location_scale.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

template <class T>
SALTUS_FORMULA T log_scale_of(Noise noise) {
  return splat<T>(0.5f * logarithm(noise.variance));
}

template <class T>
SALTUS_FORMULA Term<T> per_scale(Term<T> term, T inverse_scale) {
  return {term.value, term.by_output * inverse_scale, term.by_scale};
}

struct Law {
  static constexpr bool log_link = false, counts = false;
};

// Its `by_scale` is the slope in the second output, if there is one.
template <bool StudentT, bool Heteroscedastic>
struct LocationScaleLaw : Law {
  using Plain = LocationScale<StudentT, Heteroscedastic>;

  template <class T>
  static SALTUS_FORMULA Term<T> exact(const Site<T>& site, T f, const Row<T>& row) {
    T both[2] = {f, site.output(Heteroscedastic)};
    const Score<T> score =
        Plain::score(Columns<T>{both, 1}, 0, {row.y, splat<T>(1), row.known}, alone(site.noise));
    const Normaliser rest = Plain::normaliser(0, sqrtf(site.noise.variance), site.noise.df);
    return {score.fit + float(rest.value), both[0],
            Heteroscedastic ? both[1] : score.scale_slope + float(rest.scale_slope)};
  }
  template <class T>
  static SALTUS_FORMULA Term<T> censored(const Site<T>& site, T f, const Row<T>& row) {
    const T learned = Heteroscedastic ? exponential(2.0f * site.output(1)) : T{};
    const T variance = learned + site.noise.variance + row.known;
    const T inverse = 1.0f / square_root(variance);
    Row<T> unit = row;
    unit.y = (row.y - f) * inverse, unit.upper = (row.upper - f) * inverse;
    const auto tails = [df = double(site.noise.df)](int, double end, double shift, double scale) {
      const double z = (end - shift) * std::exp(-scale);
      const double beyond = beta_tails(df / 2, 0.5, std::log(df / (z * z))).below / 2;
      return z < 0 ? Tails{beyond, 1 - beyond} : Tails{1 - beyond, beyond};
    };
    Term<T> term = StudentT ? mass_by_tails(unit, unit.y, T{}, T{}, tails)
                            : normal_mass(Interval<T>(row.y, row.upper, f, inverse));
    term.by_scale *= (Heteroscedastic ? learned : splat<T>(site.noise.variance)) / variance;
    return per_scale(term, inverse);
  }
  template <class T>
  static SALTUS_FORMULA MeanAndVariance<T> moments(const Site<T>& site, T f, T) {
    T both[2] = {f, site.output(Heteroscedastic)};
    MeanAndVariance<T> result;
    Plain::predict(Columns<T>{both, 1}, 0, alone(site.noise),
                   [&](Index, T mean, T variance) { result = {mean, variance}; });
    return result;
  }

 private:
  static SALTUS_FORMULA Noise alone(Noise noise) {
    noise.targets = 1;
    return noise;
  }
};

// The output is the log of the median.
struct LogNormalLaw : LocationScaleLaw<false, false> {
  static constexpr bool log_link = true;

  template <class T>
  static SALTUS_FORMULA MeanAndVariance<T> moments(const Site<T>& site, T f, T) {
    const T mean = exponential(f + 0.5f * site.noise.variance);
    return {mean, mean * mean * exponential_minus_one(site.noise.variance)};
  }
};

// The output is the log of the usual scale, and the noise scale is one over the shape.
struct WeibullLaw : Law {
  static constexpr bool log_link = true;

  template <class T>
  static SALTUS_FORMULA Term<T> exact(const Site<T>& site, T f, const Row<T>& row) {
    const float shape = sqrtf(site.noise.precision);
    const T z = (row.y - f) * shape, excess = exponential_minus_one(at_most(z, splat<T>(70)));
    return {z - excess - 1.0f - log_scale_of<T>(site.noise), excess * shape, z * excess - 1.0f};
  }
  template <class T>
  static SALTUS_FORMULA Term<T> censored(const Site<T>& site, T f, const Row<T>& row) {
    const T shape = splat<T>(sqrtf(site.noise.precision));
    return per_scale(gumbel_mass(Interval<T>(row.y, row.upper, f, shape)), shape);
  }
  template <class T>
  static SALTUS_FORMULA MeanAndVariance<T> moments(const Site<T>& site, T f, T) {
    const double scale = sqrtf(site.noise.variance), first = log_gamma(1 + scale);
    const T mean = exponential(f + float(first));
    return {mean, mean * mean * exponential_minus_one(float(log_gamma(1 + 2 * scale) - 2 * first))};
  }
};

// The output is the log of the mean, and the scale is the sd over the mean.
struct GammaLaw : Law {
  static constexpr bool log_link = true;

  template <class T>
  static SALTUS_FORMULA Term<T> exact(const Site<T>& site, T f, const Row<T>& row) {
    const float shape = site.noise.precision;
    const StirlingRemainder<float> rest(shape);
    const T excess = exponential_minus_one(at_most(row.y - f, splat<T>(60)));
    const T fit = shape * (row.y - f - excess);
    return {fit - log_scale_of<T>(site.noise) - (float(log_sqrt_two_pi) + rest.value),
            shape * excess, -2.0f * (fit + (0.5f - shape * rest.slope))};
  }
  template <class T>
  static SALTUS_FORMULA Term<T> censored(const Site<T>& site, T f, const Row<T>& row) {
    return mass_by_tails(row, row.y, f, log_scale_of<T>(site.noise),
                         [](int, double end, double output, double scale) {
                           const double shape = std::exp(-2 * scale);
                           return gamma_tails(shape, shape * std::exp(end - output));
                         });
  }
  template <class T>
  static SALTUS_FORMULA MeanAndVariance<T> moments(const Site<T>& site, T f, T) {
    const T mean = exponential(f);
    return {mean, mean * mean * site.noise.variance};
  }
};

// The log likelihood of a share `seen` at log odds `f`, less that at its own log odds.
template <class T>
SALTUS_FORMULA T minus_divergence(T seen, T unseen, T own, T f) {
  // Seen from the rarer side, and with the difference taken first, it keeps its digits.
  const T rare = own < 0.0f ? seen : unseen, step = clamp(own < 0.0f ? f - own : own - f, -80, 80);
  return rare * step - logarithm_of_one_plus(rare * exponential_minus_one(step));
}

// The output is the log odds of the mean, and the two shapes add up to the noise's precision.
struct BetaLaw : Law {
  template <class T>
  static SALTUS_FORMULA Term<T> exact(const Site<T>& site, T f, const Row<T>& row) {
    const float total = site.noise.precision;
    f = clamp(f, -30, 30);
    const T mean = logistic(f), rest = logistic(-f), a = total * mean, b = total * rest;
    const StirlingRemainder<T> of_a(a), of_b(b);
    const StirlingRemainder<float> of_total(total);
    const T fit = total * minus_divergence(mean, rest, f, row.y);
    return {fit + 0.5f * logarithm(a * rest) - of_a.value - of_b.value +
                (of_total.value - float(log_sqrt_two_pi)),
            a * rest * (row.y - f - of_a.slope + of_b.slope) + 0.5f * (rest - mean),
            -2.0f * (fit - a * of_a.slope - b * of_b.slope + (0.5f + total * of_total.slope))};
  }
  template <class T>
  static SALTUS_FORMULA Term<T> censored(const Site<T>& site, T f, const Row<T>& row) {
    return mass_by_tails(row, row.y, clamp(f, -30, 30), log_scale_of<T>(site.noise),
                         [](int, double end, double output, double scale) {
                           const double b = std::exp(-2 * scale) / (1 + std::exp(output));
                           return beta_tails(b * std::exp(output), b, end);
                         });
  }
  template <class T>
  static SALTUS_FORMULA MeanAndVariance<T> moments(const Site<T>& site, T f, T) {
    return {logistic(f), logistic(f) * logistic(-f) / (1.0f + site.noise.precision)};
  }
};

// The output is the log odds of a success. The row's constant is its log probability at the odds
// that were seen.
struct BinomialLaw : Law {
  template <class T>
  static SALTUS_FORMULA Term<T> exact(const Site<T>&, T f, const Row<T>& row) {
    const T failures = row.size - row.y, size = at_least(row.size, splat<T>(1));
    const T own = logarithm(at_least(row.y, splat<T>(0.5f)) / at_least(failures, splat<T>(0.5f)));
    const T mixed = minus_divergence(row.y / size, failures / size, own, f);
    const T fit = row.y * failures > 0.0f ? mixed : -softplus(failures > 0.0f ? f : -f);
    return {row.size * fit, row.y * logistic(-f) - failures * logistic(f), T{}};
  }
  template <class T>
  static SALTUS_FORMULA Term<T> censored(const Site<T>&, T f, const Row<T>& row) {
    const auto trials = reinterpret<Lanes<T>>(row.size);
    return mass_by_tails(row, row.y - 1.0f, f, T{},
                         [&](int lane, double end, double output, double) {
                           const double failures = trials.value[lane] - end;
                           if (end < 0 || failures <= 0)
                             return Tails{double(end >= 0), double(end < 0)};
                           return beta_tails(failures, end + 1, -output);
                         });
  }
  template <class T>
  static SALTUS_FORMULA MeanAndVariance<T> moments(const Site<T>&, T f, T trials) {
    return {trials * logistic(f), trials * logistic(f) * logistic(-f)};
  }
};

template <bool Dispersed>
struct CountLaw {
  using Plain = std::conditional_t<Dispersed, NegativeBinomial, Poisson>;
  static constexpr bool log_link = true, counts = true;

  template <class T>
  static SALTUS_FORMULA Term<T> zero(const Site<T>& site, T f) {
    const T mean = exponential(clamp(f + site.noise.shift, -60, 60));
    if (!Dispersed) return {-mean, -mean, T{}};
    const T fit = -site.noise.precision * logarithm_of_one_plus(mean * site.noise.variance);
    const T slope = -mean / (1.0f + mean * site.noise.variance);
    return {fit, slope, 2.0f * (slope - fit)};
  }
  // With the normaliser in the form of Stirling's remainders, so that it runs on vectors.
  template <class T>
  static SALTUS_FORMULA Term<T> exact(const Site<T>& site, T f, const Row<T>& row) {
    const T y = at_least(row.y, splat<T>(1));
    T slope = f;
    const Score<T> score =
        Plain::score(Columns<T>{&slope, 1}, 0, {y, splat<T>(1), T{}}, site.noise);
    Term<T> term{
        score.fit - 0.5f * logarithm(y) - StirlingRemainder<T>(y).value - float(log_sqrt_two_pi),
        slope, score.scale_slope};
    if constexpr (Dispersed) {
      const float size = site.noise.precision;
      const StirlingRemainder<T> of_sum(y + size);
      const StirlingRemainder<float> of_size(size);
      term.value += of_sum.value - of_size.value - 0.5f * logarithm_of_one_plus(y / size);
      term.by_scale -= 2.0f * size * (of_sum.slope - of_size.slope) + y / (y + size);
    }
    return either(row.y > 0.0f, term, zero(site, f));
  }
  template <class T>
  static SALTUS_FORMULA Term<T> censored(const Site<T>& site, T f, const Row<T>& row) {
    return mass_by_tails(row, row.y - 1.0f, f + site.noise.shift, log_scale_of<T>(site.noise),
                         [](int, double end, double output, double scale) {
                           if (end < 0 || end > 1e30)
                             return Tails{double(end >= 0), double(end < 0)};
                           if (Dispersed) {
                             return beta_tails(std::exp(-2 * scale), end + 1, -2 * scale - output);
                           }
                           const Tails wait = gamma_tails(end + 1, std::exp(output));
                           return Tails{wait.above, wait.below};
                         });
  }
  template <class T>
  static SALTUS_FORMULA MeanAndVariance<T> moments(const Site<T>& site, T f, T) {
    MeanAndVariance<T> result;
    Plain::predict(Columns<T>{&f, 1}, 0, site.noise,
                   [&](Index, T mean, T variance) { result = {mean, variance}; });
    return result;
  }
};

}  // namespace SALTUS_ISA
}  // namespace saltus
