// Chooses among the builds of the kernels. This file is compiled for the oldest processors.
#include <stdexcept>

#include "cpu/kernels.hpp"

namespace saltus {

namespace baseline {
extern const Kernels kernels;
}
namespace avx2 {
extern const Kernels kernels;
}
namespace avx512 {
extern const Kernels kernels;
}

namespace {

struct Build {
  const char* name;
  const Kernels* kernels;
};

std::vector<Build> usable_builds() {
  std::vector<Build> builds;
#ifdef SALTUS_X86_BUILDS
  // These also ask whether the operating system saves the wide registers.
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    builds.push_back({"avx512", &avx512::kernels});
  }
  if (has_avx2) builds.push_back({"avx2", &avx2::kernels});
#endif
  builds.push_back({"baseline", &baseline::kernels});
  return builds;
}

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const Build& build : usable_builds()) names.emplace_back(build.name);
  return names;
}

const Kernels& kernels_for(const std::string& instruction_set) {
  for (const Build& build : usable_builds()) {
    if (instruction_set == build.name) return *build.kernels;
  }
  throw std::invalid_argument("this processor has no instruction set '" + instruction_set + "'");
}

}  // namespace saltus
