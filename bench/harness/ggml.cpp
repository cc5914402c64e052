#include "harness/ggml.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <cstdio>
#include <cstdlib>

namespace fp4lab::bench {
namespace {

void* open_ggml() {
  if (const char* peers = std::getenv("FP4LAB_PEERS")) {
    const std::string path = fmt::format("{}/lib/libggml-base.so", peers);
    if (void* library = dlopen(path.c_str(), RTLD_NOW)) return library;
    fmt::print(stderr, "{}\n", dlerror());
  }
  return dlopen("libggml-base.so", RTLD_NOW);
}

}  // namespace

GgmlQuantizer find_ggml_quantizer(const std::string& format) {
  static void* const library = open_ggml();
  const std::string name = fmt::format("quantize_row_{}_ref", format);
  void* function = library != nullptr ? dlsym(library, name.c_str()) : nullptr;
  if (function == nullptr) fmt::print(stderr, "ggml's {} is missing\n", name);
  return reinterpret_cast<GgmlQuantizer>(function);
}

}  // namespace fp4lab::bench
