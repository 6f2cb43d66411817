// Reads saltus.lowering.program.Program, and checks every index that kernels will trust.
#pragma once

#include <vector>

#include "bindings/network.hpp"
#include "core/likelihood.hpp"

namespace saltus::bindings {

// Owns a copy, so Python cannot change it after the checks.
class OwnedProgram : public Program {
 public:
  explicit OwnedProgram(py::handle record) : Program{} {
    require(py::isinstance<py::tuple>(record.attr("likelihood")), "likelihood must be a Formula");
    read_hyperpriors(record);
    read_groups(record);
    external = hold<ExternalGradient>(record.attr("external"));
    read_likelihood(record.attr("likelihood"));
    read_means(record);
    if (py::len(record.attr("operations")) == 0 && external.function) return;
    require(model.likelihood.family != LikelihoodFamily::custom || model.likelihood.custom.function,
            "a custom likelihood needs a function");
    network = owned_network_.read(record, model);
  }
  OwnedProgram(const OwnedProgram&) = delete;

  // No exception can cross a kernel, so a user's code fails by giving NaN. This raises what it met.
  void check_callbacks() const {
    for (const py::object& callback : callbacks_) callback.attr("check")();
  }

 private:
  bool holds_scales(Index first, Index count) const {
    return first >= 0 && first <= model.scale_count - count;
  }

  template <class Callback>
  Callback hold(const py::object& record) {
    if (!record.is_none()) callbacks_.push_back(record);
    return read_callback<Callback>(arrays_, record);
  }

  void read_hyperpriors(py::handle record) {
    // A group has at most one for each weight, one for each input and one of its own.
    Fields groups(record, "groups");
    const auto inputs = groups.get("inputs"), outputs = groups.get("outputs");
    double most = double(py::len(record.attr("likelihood").attr("floors")));
    for (Index g = 0; g < groups.count; ++g) most += 3 * double(inputs[g]) * double(outputs[g]);
    Fields runs(record, "hyperpriors");
    const auto counts = runs.get("count"), families = runs.get("family");
    const auto first = runs.get<double>("first"), second = runs.get<double>("second");
    for (Index r = 0; r < runs.count; ++r) {
      const auto family = checked_code<HyperpriorFamily>(families[r], "unknown hyperprior");
      require(first[r] > 0 && second[r] >= 0, "a hyperprior must be positive");
      require(counts[r] >= 1 && counts[r] <= most - double(hyperpriors_.size()) &&
                  most <= 4.0 * max_size,
              "a run of scales is out of range");
      hyperpriors_.insert(hyperpriors_.end(), counts[r], {family, first[r], second[r]});
    }
    model.hyperpriors = hyperpriors_.data();
    model.scale_count = Index(hyperpriors_.size());
  }

  void read_groups(py::handle record) {
    Fields later(record, "downstream");
    const auto later_scales = later.get("scale"), fan_ins = later.get("fan_in");
    for (Index d = 0; d < later.count; ++d) {
      require(holds_scales(later_scales[d], 1), "a downstream scale is out of range");
      downstream_.push_back({later_scales[d], fan_ins[d]});
    }
    Fields rows(record, "groups");
    const auto starts = rows.get("start"), inputs = rows.get("inputs"),
               outputs = rows.get("outputs"), families = rows.get("family"),
               scales = rows.get("scale"), by_input = rows.get("input_scales"),
               by_weight = rows.get("weight_scales"), firsts = rows.get("downstream_first"),
               counts = rows.get("downstream_count");
    const auto dfs = rows.get<double>("df");
    require(rows.count >= 1, "there are no groups of weights");
    for (Index g = 0; g < rows.count; ++g) {
      const auto family = checked_code<PriorFamily>(families[g], "unknown prior");
      require(starts[g] == model.size && inputs[g] >= 1 && inputs[g] <= max_size &&
                  outputs[g] >= 1 && outputs[g] <= max_size,
              "groups must follow one another");
      const Index count = inputs[g] * outputs[g];
      model.size += count;
      require(model.size <= max_size, "there are too many weights");
      require(dfs[g] > 0, "a prior's df must be positive");
      require(family == PriorFamily::flat
                  ? scales[g] == absent && by_input[g] == absent && by_weight[g] == absent
                  : holds_scales(scales[g], 1) &&
                        (by_input[g] == absent || holds_scales(by_input[g], inputs[g])) &&
                        (by_weight[g] == absent || holds_scales(by_weight[g], count)),
              "a group's scales are out of range");
      require(firsts[g] >= 0 && counts[g] >= 0 && firsts[g] <= later.count - counts[g],
              "a group's downstream scales are out of range");
      groups_.push_back({starts[g], inputs[g], outputs[g], family, dfs[g], scales[g], by_input[g],
                         by_weight[g], firsts[g], counts[g]});
    }
    model.groups = groups_.data();
    model.group_count = rows.count;
    model.downstream = downstream_.data();
    model.downstream_count = later.count;
  }

  void read_likelihood(const py::object& record) {
    Likelihood& likelihood = model.likelihood;
    const auto* floors = field<const double>(arrays_, record, "floors", {&likelihood.targets});
    const auto* shifts = field<const double>(arrays_, record, "shifts", {likelihood.targets});
    floors_.assign(floors, floors + likelihood.targets);
    shifts_.assign(shifts, shifts + likelihood.targets);
    likelihood.floors = floors_.data();
    likelihood.shifts = shifts_.data();
    likelihood.family =
        checked_code<LikelihoodFamily>(scalar_field<Index>(record, "family"), "unknown likelihood");
    likelihood.outputs = scalar_field<Index>(record, "outputs");
    likelihood.columns = scalar_field<Index>(record, "columns");
    likelihood.df = scalar_field<double>(record, "df");
    likelihood.has_errors = scalar_field<bool>(record, "has_errors");
    likelihood.stiffens = scalar_field<bool>(record, "stiffens");
    likelihood.discrete = scalar_field<bool>(record, "discrete");
    likelihood.scales = scalar_field<Index>(record, "scales");
    likelihood.custom = hold<CustomLikelihood>(record.attr("custom"));
    require(likelihood.df >= 0, "the likelihood's df must not be negative");
    require(likelihood.scales == absent || holds_scales(likelihood.scales, likelihood.targets),
            "the noise scales are out of range");
    likelihood.general = scalar_field<bool>(record, "general");
    if (likelihood.general) return read_general(record);
    require(likelihood.family < LikelihoodFamily::log_normal ||
                likelihood.family == LikelihoodFamily::custom,
            "this family must be general");
    with_likelihood(likelihood, [&](auto formula) {
      require(likelihood.targets >= 1 && formula.fits(likelihood),
              "the outputs do not match the targets");
      likelihood.precision_factors_out = formula.precision_factors_out;
    });
  }

  void read_general(const py::object& record) {
    Likelihood& likelihood = model.likelihood;
    likelihood.hurdle = scalar_field<bool>(record, "hurdle");
    likelihood.components = scalar_field<Index>(record, "components");
    likelihood.extras = scalar_field<Index>(record, "extras");
    const auto* knots = field<const double>(arrays_, record, "knots",
                                            {likelihood.targets, &likelihood.knot_count, 5});
    for (Index i = 0; i < likelihood.targets * likelihood.knot_count; ++i, knots += 5) {
      knots_.push_back({knots[0], knots[1], knots[2], knots[3], knots[4]});
    }
    likelihood.knots = knots_.data();
    require(likelihood.targets >= 1 && likelihood.targets <= max_size &&
                likelihood.components >= 0 && likelihood.components <= 1024 &&
                likelihood.extras <= model.size && fits_general(likelihood),
            "the outputs do not match the targets");
  }

  void read_means(py::handle record) {
    if (py::len(record.attr("means")) == 0) return;
    const auto* means = field<const float>(arrays_, record, "means", {model.size});
    means_.assign(means, means + model.size);
    model.means = means_.data();
  }

  OwnedNetwork owned_network_;
  std::vector<float> means_;
  std::vector<Group> groups_;
  std::vector<Downstream> downstream_;
  std::vector<Hyperprior> hyperpriors_;
  std::vector<Knot> knots_;
  std::vector<double> floors_, shifts_;
  std::vector<py::object> callbacks_;
  HostArrays arrays_;
};

}  // namespace saltus::bindings
