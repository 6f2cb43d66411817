// The operations on kept draws: a grid over draws and tiles of rows, then a reduction over draws.
#include "core/likelihood.hpp"
#include "core/mixture.hpp"
#include "cuda/plan.hpp"

namespace saltus::cuda {
namespace {

struct ForwardBody : TileBody<Forward> {
  SALTUS_FUNCTION Index tasks() const {
    return ceil_div(data.rows, tile.rows) * request.draws.count;
  }

  // The tangent's buffers are empty unless the draws have a center.
  struct Workspace {
    SALTUS_FUNCTION Workspace(const ForwardBody& body, TieredArena& arena)
        : base(body.model.network, body.tile, arena),
          tangent(body.model.network,
                  {body.tile.rows, body.request.draws.center ? body.tile.columns : 0, 0, false,
                   false, false},
                  arena),
          deviation(arena.take<float>(body.request.draws.center ? body.model.size : 0)),
          spare(
              arena.take<float>(spare_columns(body.model.likelihood) * body.tile.column_stride())) {
    }

    TileNetwork base, tangent;
    float *deviation, *spare;
  };

  SALTUS_FUNCTION void operator()(char* shared) const {
    TieredArena arena = block_arena(shared);
    const Workspace workspace(*this, arena);
    const float* center = request.draws.center;
    const TileNetwork& network = center ? workspace.tangent : workspace.base;
    const Index tiles = ceil_div(data.rows, tile.rows), size = model.size;
    for (Index task = block_index(); task < tasks(); task += block_count()) {
      const Index draw = task / tiles, first = task % tiles * tile.rows;
      const int rows = int(at_most(data.rows - first, Index(tile.rows))), quads = (rows + 3) / 4;
      const float* weights = request.draws.weights + draw * size;
      for (Index j = thread_index(); center && j < size; j += block_threads) {
        workspace.deviation[j] = weights[j] - center[j];
      }
      const Tile features = workspace.base.source.select(data, {data.rows}, first, quads);
      workspace.base.forward(center ? center : weights, features, quads);
      if (center)
        network.forward_linearised(workspace.base, center, workspace.deviation, features, quads);
      for (int row = thread_index(); row < rows; row += block_threads) {
        if (model.likelihood.general && request.readout != Readout::outputs) {
          read_out_with_facts(network.outputs(row), workspace.spare + row, draw, first + row);
        } else {
          read_out(network.outputs(row), draw, first + row);
        }
      }
      sync_block();
    }
  }

  SALTUS_OUT_OF_LINE void read_out_with_facts(Columns<float> outputs, float* first_spare,
                                              Index draw, Index row) const {
    const Likelihood& likelihood = model.likelihood;
    const Readout readout = request.readout;
    const Index targets = likelihood.targets, columns = readout_columns(likelihood, readout);
    const Columns<float> spare{first_spare, outputs.stride};
    const float* extras = request.draws.weights + (draw + 1) * model.size - likelihood.extras;
    float total = 0;
    for (Index k = 0; k < targets; ++k) {
      const Noise noise = Noise::of(likelihood, k, request.draws.noise[draw * targets + k]);
      const Site<float> site{likelihood, k, noise, extras, outputs, spare};
      const Facts<float> facts = facts_at(data, targets, {data.rows}, row, k);
      if (reads_targets(readout)) {
        Row<float> own{observed(data, targets, {data.rows}, row, k), facts};
        own.weight = 1;
        total += score_general(site, own).fit;
      } else {
        predict_general(site, facts.size);
      }
    }
    float* values = request.values + (draw * data.rows + row) * columns;
    for (Index c = 0; c < columns; ++c) {
      if (readout == Readout::slopes) {
        values[c] = c < likelihood.outputs ? outputs[c] : spare[c - likelihood.outputs];
      } else {
        values[c] =
            reads_targets(readout) ? total : spare[(readout == Readout::aleatoric) * columns + c];
      }
    }
  }

  SALTUS_FORMULA void read_out(Columns<float> outputs, Index draw, Index row) const {
    const Likelihood& likelihood = model.likelihood;
    const Readout readout = request.readout;
    const Index columns = readout_columns(likelihood, readout);
    float* values = request.values + (draw * data.rows + row) * columns;
    if (readout == Readout::outputs) {
      for (Index column = 0; column < columns; ++column) values[column] = outputs[column];
      return;
    }
    double log_likelihood = 0;
    for (Index k = 0; k < likelihood.targets; ++k) {
      const double scale = request.draws.noise[draw * likelihood.targets + k];
      const Noise noise = Noise::of(likelihood, k, scale);
      with_likelihood(likelihood, [&](auto formula) {
        if (readout == Readout::log_likelihood) {
          const Observed<float> own = observed(data, likelihood.targets, {data.rows}, row, k);
          log_likelihood +=
              fit_precision(likelihood, scale) * formula.score(outputs, k, own, noise).fit +
              formula.normaliser(own.y, scale, likelihood.df).value;
        } else {
          formula.predict(outputs, k, noise, [&](Index column, float mean, float aleatoric) {
            values[column] = readout == Readout::mean ? mean : aleatoric;
          });
        }
      });
    }
    if (readout == Readout::log_likelihood) *values = float(log_likelihood);
  }
};

// One thread for each row and column goes through the draws in order. Neighbours read neighbours.
struct ReduceBody : Reduction {
  SALTUS_FUNCTION void operator()(char*) const {
    const Index entries = rows * columns, threads = Index(block_count()) * block_threads;
    for (Index at = Index(block_index()) * block_threads + thread_index(); at < entries;
         at += threads) {
      if (summary.moments) moments(at, entries);
      if (summary.log_prob && at < rows) log_prob(at);
      for (Index level = 0; level < summary.level_count; ++level) quantile(at, entries, level);
    }
  }

  SALTUS_FORMULA void moments(Index at, Index entries) const {
    double total = 0, squares = 0, aleatoric = 0;
    for (Index draw = 0; draw < draws; ++draw) {
      const double mean = means[draw * entries + at];
      total += mean;
      squares += mean * mean;
      aleatoric += aleatorics[draw * entries + at];
    }
    write_moments(total, squares, aleatoric, draws, summary.moments + at, entries);
  }

  SALTUS_FORMULA void log_prob(Index row) const {
    float top = lowest_log_likelihood;
    for (Index draw = 0; draw < draws; ++draw)
      top = at_least(top, log_likelihoods[draw * rows + row]);
    double total = 0;
    for (Index draw = 0; draw < draws; ++draw) {
      total += exponential(log_likelihoods[draw * rows + row] - top);
    }
    summary.log_prob[row] = top + std::log(total / double(draws));
  }

  SALTUS_FORMULA void quantile(Index at, Index entries, Index level) const {
    const auto component = [&](Index draw, float& mean, float& sd) {
      mean = means[draw * entries + at];
      sd = sqrtf(aleatorics[draw * entries + at]);
      return 1.0f;
    };
    summary.quantiles[level * entries + at] =
        mixture_quantile<float>(draws, summary.levels[2 * level], summary.levels[2 * level + 1],
                                summary.cdf_fit, component, [](bool active) { return active; });
  }
};

}  // namespace

void run(const Job& job, const Forward& request) {
  launch_tiles<ForwardBody>(job, request, use_for(request.draws));
}

void reduce(const Reduction& reduction, std::uintptr_t stream) {
  const Index needed = ceil_div(reduction.rows * reduction.columns, block_threads);
  const Index resident = resident_blocks<ReduceBody>(current_limits(), 0);
  if (needed) launch(ReduceBody{reduction}, at_most(needed, resident), 0, false, stream);
}

}  // namespace saltus::cuda
