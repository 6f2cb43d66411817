// The operations on kept draws: each takes every draw through one stripe of rows at a time.
#pragma once

#include <algorithm>
#include <deque>
#include <optional>

#include "core/likelihood.hpp"
#include "core/mixture.hpp"
#include "cpu/kernels.hpp"
#include "cpu/network.hpp"
#include "cpu/threads.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

// One thread's view of the draws, on its present stripe.
class Predictor {
  struct Idle {
    void operator()(Index) const {}
  };

 public:
  // Rows in a stripe: enough to repay fetching and packing a draw's weights, unless the sums of
  // many columns would then fall out of cache.
  static Index stripe_rows(const Job& job) {
    if (!job.network.is_flat()) return panel_rows;
    const Index columns = readout_columns(job.model.likelihood, Readout::mean);
    return job.model.size < 4096 || columns > 24 ? 2 * panel_rows : 8 * panel_rows;
  }

  Predictor(const Job& job, const Draws& draws)
      : stripe(at_most(stripe_rows(job), ceil_div(job.data.rows, panel_rows) * panel_rows)),
        job_(job),
        draws_(draws),
        likelihood_(job.model.likelihood),
        source_(job.data, job.network, stripe / panel_rows, arena),
        network_(job, source_, 1, Use::forward, arena),
        noise_(arena.take<Noise>(likelihood_.targets)),
        terms_(arena.take<ScaleTerms>(likelihood_.targets)),
        normalisers_(arena.take<float>(job.data.targets ? likelihood_.targets * stripe : 0)),
        spare_{arena.take<Vec>(spare_columns(likelihood_) * panel_vectors), panel_vectors} {
    if (!draws.center) return;
    base_.emplace(job, source_, stripe / panel_rows, use_for(draws), arena);
    base_->load_weights(draws.center, stripe);
    deviation_ = arena.take<float>(job.model.size);
  }

  HeapArena arena;
  const Index stripe;
  Index first_row = 0, rows = 0;

  // Calls begin(draw), and then visit(draw, row in the stripe, vectors, outputs) for each panel.
  template <class Visitor, class Begin = Idle>
  SALTUS_FORMULA void each_panel(Visitor visit, Begin begin = {}) {
    const SimdTeam team(job_.cancel);
    const Index size = job_.model.size;
    source_.select({job_.data.rows}, first_row, rows);
    for (Index p = 0; base_ && p * panel_rows < rows; ++p) base_->forward(p, p);
    for (Index draw = 0; draw < draws_.count && !team.cancelled(); ++draw) {
      const float* weights = draws_.weights + draw * size;
      for (Index j = 0; base_ && j < size; ++j) deviation_[j] = weights[j] - draws_.center[j];
      network_.load_weights(base_ ? deviation_ : weights, rows);
      for (Index k = 0; k < likelihood_.targets; ++k) {
        noise_[k] = Noise::of(likelihood_, k, draws_.noise[draw * likelihood_.targets + k]);
      }
      begin(draw);
      for (Index p = 0; p * panel_rows < rows; ++p) {
        float* outputs = base_ ? network_.forward_linearised(*base_, p) : network_.forward(p, 0);
        visit(draw, p * panel_rows, vectors_in(rows, p), reinterpret_cast<Vec*>(outputs));
      }
    }
  }

  // Calls visit(draw, row in the stripe, outputs) for each vector of rows.
  template <class Visitor>
  SALTUS_FORMULA void each_output(Visitor visit) {
    each_panel([&](Index draw, Index row, Index vectors, Vec* outputs) SALTUS_UNROLLED {
      for (Index v = 0; v < vectors; ++v) {
        visit(draw, row + v * lanes, Columns<Vec>{outputs + v, panel_vectors});
      }
    });
  }

  // Calls visit(draw, row, column, mean, aleatoric).
  template <class Visitor>
  void each_prediction(Visitor visit) {
    if (likelihood_.general) {
      return each_output([&](Index draw, Index row, Columns<Vec> outputs) {
        for (Index k = 0; k < likelihood_.targets; ++k) {
          const Vec size =
              job_.data.facts ? source_.facts(likelihood_.targets, row, k).size : splat<Vec>(1);
          predict_general(site(draw, k, outputs), size);
        }
        const Index columns = likelihood_.columns;
        for (Index c = 0; c < columns; ++c) visit(draw, row, c, spare_[c], spare_[columns + c]);
      });
    }
    with_likelihood(likelihood_, [&]<class Formula>(Formula) {
      const Index targets = likelihood_.targets;
      each_output([=, noise = noise_](Index draw, Index row, Columns<Vec> outputs) SALTUS_UNROLLED {
        for (Index k = 0; k < targets; ++k) {
          const auto report = [&](Index column, Vec mean, Vec aleatoric)
                                  SALTUS_UNROLLED { visit(draw, row, column, mean, aleatoric); };
          Formula::predict(outputs, k, noise[k], report);
        }
      });
    });
  }

  // For a general likelihood, calls visit(draw, row, log likelihood, its slopes in the outputs, and
  // in the extras).
  template <class Visitor>
  void each_score(Visitor visit) {
    each_output([&](Index draw, Index row, Columns<Vec> outputs) {
      Vec total{};
      for (Index k = 0; k < likelihood_.targets; ++k) {
        Row<Vec> own = source_.row(likelihood_.targets, row, k);
        own.weight = splat<Vec>(1);
        const Score<Vec> score = score_general(site(draw, k, outputs), own);
        total += score.fit;
      }
      visit(draw, row, total, outputs, spare_);
    });
  }

  // Calls visit(draw, row, the log likelihood of all the row's targets).
  template <class Visitor>
  void each_log_likelihood(Visitor visit) {
    if (likelihood_.general) {
      return each_score(
          [&](Index draw, Index row, Vec total, auto...) { visit(draw, row, total); });
    }
    const Index targets = likelihood_.targets;
    with_likelihood(likelihood_, [&]<class Formula>(Formula) {
      const auto score = [&](Index draw, Index row, Index vectors, Vec* outputs) SALTUS_UNROLLED {
        Vec totals[panel_vectors] = {};
        for (Index k = 0; k < targets; ++k) {
          const Noise noise = noise_[k];
          const float precision = terms_[k].precision,
                      *normalisers = normalisers_ + k * stripe + row;
          const ObservedPanel observed = source_.observed_in_place(targets, row, k);
          for (Index v = 0; v < vectors; ++v) {
            const Columns<Vec> own{outputs + v, panel_vectors};
            totals[v] += precision * Formula::score(own, k, observed[v], noise).fit +
                         load(normalisers + v * lanes);
          }
        }
        for (Index v = 0; v < vectors; ++v) visit(draw, row + v * lanes, totals[v]);
      };
      each_panel(score, [&](Index draw) {
        for (Index k = 0; k < targets; ++k) {
          const double scale = draws_.noise[draw * targets + k];
          if (draw == 0 || scale != terms_[k].scale) normalise<Formula>(k, scale);
        }
      });
    });
  }

  Site<Vec> site(Index draw, Index k, Columns<Vec> outputs) const {
    const float* extras = draws_.weights + (draw + 1) * job_.model.size - likelihood_.extras;
    return {likelihood_, k, noise_[k], extras, outputs, spare_};
  }

  // Writes the lanes that are real rows, `stride` apart from `first_row + row` on.
  template <class Out>
  SALTUS_FORMULA void scatter(Vec value, Index row, Out* out, Index stride) const {
    if constexpr (std::is_same_v<Out, float>) {
      if (stride == 1 && row + lanes <= rows) return store(out + first_row + row, value);
    }
    for (Index lane = 0; lane < at_most(Index{lanes}, rows - row); ++lane) {
      out[(first_row + row + lane) * stride] = value[lane];
    }
  }

 private:
  struct ScaleTerms {
    double scale;
    float precision;
  };

  // What target k's log likelihood takes from its noise scale alone, for the whole stripe.
  template <class Formula>
  void normalise(Index k, double scale) {
    terms_[k] = {scale, float(fit_precision(likelihood_, scale))};
    const auto at = [&](double y) {
      return float(Formula::normaliser(y, scale, likelihood_.df).value);
    };
    float* out = normalisers_ + k * stripe;
    if (!likelihood_.discrete) return void(std::fill_n(out, stripe, at(0)));
    for (Index row = 0; row < rows; row += lanes) {
      const Vec y = source_.observed(likelihood_.targets, row, k).y;
      for (int lane = 0; lane < lanes; ++lane) out[row + lane] = at(y[lane]);
    }
  }

  const Job& job_;
  const Draws& draws_;
  const Likelihood& likelihood_;
  Source source_;
  TileNetwork network_;
  Noise* noise_;
  ScaleTerms* terms_;
  float* normalisers_;  // [target, row]
  Columns<Vec> spare_;
  std::optional<TileNetwork> base_;  // at the draws' center, if they have one
  float* deviation_ = nullptr;
};

// `equip(predictor)` allocates what a thread needs and returns the function that does one stripe.
template <class Equip>
void for_each_stripe(const Job& job, const Draws& draws, Equip equip) {
  const Index stripe = Predictor::stripe_rows(job), stripes = ceil_div(job.data.rows, stripe);
  const Index threads = threads_for(job, draws.count, stripes);
  struct alignas(64) Owned : Predictor {
    using Predictor::Predictor;
  };
  std::deque<Owned> predictors;
  std::deque<decltype(equip(predictors[0]))> tasks;
  for (Index t = 0; t < threads; ++t) tasks.push_back(equip(predictors.emplace_back(job, draws)));

  std::atomic<Index> next{0};
  run_on_threads(threads, [&](Index thread) {
    for (Index s; (s = next++) < stripes;) {
      predictors[thread].first_row = s * stripe;
      predictors[thread].rows = at_most(stripe, job.data.rows - s * stripe);
      tasks[thread]();
    }
  });
}

inline void forward(const Job& job, const Forward& request) {
  const Readout readout = request.readout;
  const Index width = readout_columns(job.model.likelihood, readout);
  for_each_stripe(job, request.draws, [&](Predictor& predictor) {
    return [&] {
      const auto put = [&](Index draw, Index row, Index column, Vec value) SALTUS_UNROLLED {
        predictor.scatter(value, row, request.values + draw * job.data.rows * width + column,
                          width);
      };
      if (readout == Readout::outputs) {
        predictor.each_output([&](Index draw, Index row, Columns<Vec> outputs) {
          for (Index column = 0; column < width; ++column) put(draw, row, column, outputs[column]);
        });
      } else if (readout == Readout::log_likelihood) {
        predictor.each_log_likelihood(
            [&](Index draw, Index row, Vec value) { put(draw, row, 0, value); });
      } else if (readout == Readout::slopes) {
        const Index count = job.model.likelihood.outputs;
        predictor.each_score([&](Index draw, Index row, Vec, auto outputs, auto extras) {
          for (Index c = 0; c < width; ++c)
            put(draw, row, c, c < count ? outputs[c] : extras[c - count]);
        });
      } else {
        predictor.each_prediction(
            [&](Index draw, Index row, Index column, Vec mean, Vec aleatoric) {
              put(draw, row, column, readout == Readout::mean ? mean : aleatoric);
            });
      }
    };
  });
}

inline void summarize_moments(const Job& job, const Draws& draws, double* moments) {
  const Index columns = readout_columns(job.model.likelihood, Readout::mean);
  for_each_stripe(job, draws, [&](Predictor& predictor) {
    // [vector of rows, column, which of the three sums, lane]
    const Index count = 3 * columns * predictor.stripe;
    return [&, count, sums = predictor.arena.take<double>(count)] {
      std::fill_n(sums, count, 0.0);
      predictor.each_prediction(
          [=](Index, Index row, Index column, Vec mean, Vec aleatoric) SALTUS_UNROLLED {
            auto* at = reinterpret_cast<Doubles*>(sums + 3 * (row * columns + column * lanes));
            unrolled<2>([&](auto half) SALTUS_UNROLLED {
              const Doubles wide = widen<half>(mean);
              at[half] += wide;
              at[2 + half] += wide * wide;
              at[4 + half] += widen<half>(aleatoric);
            });
          });
      for (Index row = 0; row < predictor.rows; ++row) {
        for (Index column = 0; column < columns; ++column) {
          const double* from = sums + 3 * lanes * (row / lanes * columns + column) + row % lanes;
          double* to = moments + (predictor.first_row + row) * columns + column;
          write_moments(from[0], from[lanes], from[2 * lanes], draws.count, to,
                        job.data.rows * columns);
        }
      }
    };
  });
}

// The log of the mean likelihood, with a running maximum factored out. Draws join it in runs, so
// that the maximum and the float64 sum change only once in each.
inline void summarize_log_prob(const Job& job, const Draws& draws, double* log_prob) {
  constexpr Index run = 16;
  for_each_stripe(job, draws, [&](Predictor& predictor) {
    return [&, values = predictor.arena.take<float>(predictor.stripe * run),
            tops = predictor.arena.take<float>(predictor.stripe),
            totals = predictor.arena.take<double>(predictor.stripe)] {
      std::fill_n(tops, predictor.stripe, lowest_log_likelihood);
      std::fill_n(totals, predictor.stripe, 0.0);
      const auto add_run = [=](Index row, Index count) __attribute__((noinline)) {
        const Vec* own = reinterpret_cast<const Vec*>(values + row * run);
        const Vec before = load(tops + row);
        Vec top = before, sum{};
        for (Index i = 0; i < count; ++i) top = at_least(own[i], top);
        for (Index i = 0; i < count; ++i) sum += exponential(own[i] - top);
        store(tops + row, top);
        const Vec shrink = exponential(before - top);
        auto* total = reinterpret_cast<Doubles*>(totals + row);
        unrolled<2>([&](auto half) SALTUS_UNROLLED {
          total[half] = total[half] * widen<half>(shrink) + widen<half>(sum);
        });
      };
      predictor.each_log_likelihood([=, last = draws.count - 1](Index draw, Index row, Vec value)
                                        SALTUS_UNROLLED {
                                          const Index place = draw & (run - 1);
                                          store(values + row * run + place * lanes,
                                                at_least(value, splat<Vec>(lowest_log_likelihood)));
                                          if (place == run - 1 || draw == last)
                                            add_run(row, place + 1);
                                        });
      for (Index row = 0; row < predictor.rows; ++row) {
        log_prob[predictor.first_row + row] =
            tops[row] + std::log(totals[row] / double(draws.count));
      }
    };
  });
}

// A mixture's are of its latent value, and each of its draws has several components.
template <class Unit>
void summarize_quantiles(const Job& job, const Draws& draws, const Summary& summary, Unit unit) {
  constexpr bool weighted = std::is_same_v<Unit, UnitLogistic>;
  constexpr Index fields = 2 + weighted;
  const Index targets = job.model.likelihood.targets;
  const Index parts = weighted ? job.model.likelihood.components : 1, count = parts * draws.count;
  for_each_stripe(job, draws, [&](Predictor& predictor) {
    // [target, vector of rows, component, field, lane], so that each search reads one run.
    Vec* components =
        predictor.arena.take<Vec>(fields * targets * predictor.stripe / lanes * count);
    return [&, components] {
      const auto run = [&](Index k, Index row) {
        return components + fields * (k * predictor.stripe + row) / lanes * count;
      };
      if constexpr (weighted) {
        predictor.each_output([&](Index draw, Index row, Columns<Vec> outputs) {
          for (Index k = 0; k < targets; ++k) {
            const LogisticMixture<Vec> mixture(predictor.site(draw, k, outputs));
            mixture.each_component([&](Index j, Vec location, Vec scale, Vec weight) {
              Vec* to = run(k, row) + fields * (draw * parts + j);
              to[0] = location, to[1] = unit.sd * scale, to[2] = float(parts) * weight;
            });
          }
        });
      } else {
        predictor.each_prediction([&](Index draw, Index row, Index k, Vec mean, Vec variance) {
          Vec* to = run(k, row) + fields * draw;
          to[0] = mean, to[1] = square_root(variance);
        });
      }
      for (Index k = 0; k < targets; ++k) {
        for (Index row = 0; row < predictor.rows; row += lanes) {
          const auto component = [=, from = run(k, row)](Index i, Vec& mean, Vec& sd) {
            mean = from[fields * i], sd = from[fields * i + 1];
            return weighted ? from[fields * i + 2] : splat<Vec>(1);
          };
          for (Index level = 0; level < summary.level_count; ++level) {
            const Vec quantile = mixture_quantile<Vec>(
                count, summary.levels[2 * level], summary.levels[2 * level + 1], unit, component,
                [](auto mask) { return any(mask); });
            predictor.scatter(quantile, row,
                              summary.quantiles + level * job.data.rows * targets + k, targets);
          }
        }
      }
    };
  });
}

inline void summarize(const Job& job, const Draws& draws, const Summary& summary) {
  if (summary.moments) summarize_moments(job, draws, summary.moments);
  if (summary.log_prob) summarize_log_prob(job, draws, summary.log_prob);
  if (!summary.quantiles) return;
  if (job.model.likelihood.family == LikelihoodFamily::mixture) {
    summarize_quantiles(job, draws, summary, UnitLogistic{});
  } else {
    summarize_quantiles(job, draws, summary, summary.cdf_fit);
  }
}

}  // namespace SALTUS_ISA
}  // namespace saltus
