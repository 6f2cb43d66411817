// saltus._cuda: checks the arguments, and queues the kernels on the caller's stream.
#include <pybind11/stl.h>

#include "bindings/engine.hpp"
#include "cuda/kernels.hpp"

namespace saltus::bindings {
namespace {

// Reads arrays through __cuda_array_interface__. The caller keeps them alive until the stream is
// done.
class DeviceArrays {
 public:
  static constexpr bool readable_here = false;

  template <class T>
  Matrix<T> matrix(py::handle object, const char* name, Shape shape) {
    return {get<const T>(object, name, shape), shape.begin()[1].expected, 1};
  }

  template <class T>
  T* get(py::handle object, const char* name, Shape shape) {
    using Value = std::remove_const_t<T>;
    const py::dtype type = py::dtype::of<Value>();
    const py::object found = py::getattr(object, "__cuda_array_interface__", py::none());
    if (!py::isinstance<py::dict>(found) || !py::object(found["typestr"]).equal(type.attr("str"))) {
      throw py::type_error(std::string(name) + " must be a CuPy array of " +
                           std::string(py::str(type)));
    }
    const auto lengths = found["shape"].cast<std::vector<Index>>();
    check_shape(name, lengths.data(), Index(lengths.size()), shape);
    const auto [address, read_only] = found["data"].cast<std::pair<std::uintptr_t, bool>>();
    // The interface leaves the strides out exactly when the array is in C order. Kernels read the
    // features four at a time.
    const std::size_t alignment = name == std::string("features") ? 16 : alignof(Value);
    if (!found.attr("get")("strides").is_none() || address % alignment != 0) {
      throw py::value_error(std::string(name) + " must be contiguous in C order, and aligned");
    }
    if (!std::is_const_v<T> && read_only)
      throw py::value_error(std::string(name) + " must be writable");
    return reinterpret_cast<T*>(address);
  }
};

// The kernels for one model, on one stream of the current device.
class Engine {
 public:
  using Arrays = DeviceArrays;

  // `allocate(bytes)` returns a zeroed array of uint8, and keeps it until the stream is done.
  Engine(py::handle record, std::uintptr_t stream, py::function allocate, py::object cancel)
      : program_(record), stream_(stream), allocate_(allocate), cancel_(cancel) {
    require(model().likelihood.family != LikelihoodFamily::custom && !program_.external.function,
            "a GPU cannot call a user's function");
  }

  const Program& program() const { return program_; }
  const Model& model() const { return program_.model; }

  // It only queues work, so it keeps the GIL, which `allocate` needs.
  template <class Request>
  void run(const Data& data, const Request& request) const {
    const auto allocate = [&](Index bytes) {
      return reinterpret_cast<char*>(
          Arrays().get<std::uint8_t>(allocate_(bytes), "memory", {bytes}));
    };
    const auto* cancel = Arrays().get<const std::int32_t>(cancel_, "cancel", {1});
    cuda::run(cuda::Job{program(), data, cancel, stream_, allocate}, request);
  }

  void reduce(py::handle readouts, py::handle summary) const {
    Arrays arrays;
    cuda::Reduction r{};
    r.draws = scalar_field<Index>(readouts, "draws");
    r.rows = scalar_field<Index>(readouts, "rows");
    require(r.draws >= 1 && r.rows >= 0, "draws or rows is out of range");
    r.columns = readout_columns(model().likelihood, Readout::mean);
    r.summary = read_summary(arrays, summary, model(), r.rows);
    if (r.summary.moments || r.summary.quantiles) {
      r.means = field<const float>(arrays, readouts, "means", {r.draws, r.rows, r.columns});
      r.aleatorics =
          field<const float>(arrays, readouts, "aleatorics", {r.draws, r.rows, r.columns});
    }
    if (r.summary.log_prob) {
      r.log_likelihoods =
          field<const float>(arrays, readouts, "log_likelihoods", {r.draws, r.rows, 1});
    }
    cuda::reduce(r, stream_);
  }

 private:
  OwnedProgram program_;
  std::uintptr_t stream_;
  py::function allocate_;
  py::object cancel_;
};

}  // namespace

PYBIND11_MODULE(_cuda, module) {
  module.doc() = "The CUDA kernels. saltus.backends.cuda moves arrays to them and back.";
  py::class_<Engine> engine(module, "Engine", py::module_local());
  engine.def(py::init<py::handle, std::uintptr_t, py::function, py::object>());
  engine.def("reduce", &Engine::reduce);
  bind_contract(engine);
}

}  // namespace saltus::bindings
