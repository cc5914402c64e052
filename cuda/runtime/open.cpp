#include <algorithm>

#include "fp4lab/error.hpp"
#include "sim/simulator.hpp"

namespace fp4lab::gpu {

std::unique_ptr<Gpu> open_gpu(const Device& device, int threads, void* stream) {
  if (device.kind() == Device::Kind::cuda) return open_cuda(stream);
  if (device.kind() == Device::Kind::cpu) {
    throw InputError("the device must be cuda or cuda-sim here, not cpu");
  }
  sim::Settings settings = {.threads = threads};
  if (!device.architecture().empty()) {
    settings.architecture = static_cast<Architecture>(
        std::ranges::find(kArchitectureNames, device.architecture()) - kArchitectureNames.begin());
  }
  return sim::open_simulator(settings);
}

}  // namespace fp4lab::gpu
