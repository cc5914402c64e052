// Usage: layer_reference FILE RECIPE SEED NAME STEP
// Prints y, dx and dw of the file's x, w and dy as raw FP32, through the public C++ API alone.
#include <cstdio>
#include <string>

#include "fp4lab/files.hpp"
#include "fp4lab/recipe.hpp"

int main(int argc, char** argv) {
  if (argc != 6) return 2;
  const fp4lab::Checkpoint file(argv[1]);
  const fp4lab::StoredTensor x = file.read("x");
  const fp4lab::StoredTensor w = file.read("w");
  const fp4lab::StoredTensor dy = file.read("dy");
  const fp4lab::PassSettings pass = {
      {std::stoull(argv[3]), fp4lab::layer_number(argv[4]), std::stoull(argv[5])},
      {.output = x.view().dtype()}};
  const fp4lab::Gradients gradients =
      fp4lab::backward(x.view(), w.view(), dy.view(), argv[2], pass);
  for (const fp4lab::Product& product :
       {fp4lab::forward(x.view(), w.view(), argv[2], pass), *gradients.dx, *gradients.dw}) {
    std::fwrite(product.values.data(), sizeof(float), product.values.size(), stdout);
  }
}
