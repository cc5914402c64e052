#include "io/gguf_types.hpp"

#include <array>
#include <utility>

namespace fp4lab::io {
namespace {

constexpr std::array<std::pair<std::uint32_t, std::string_view>, 8> kPlainTypes = {{{0, "F32"},
                                                                                    {1, "F16"},
                                                                                    {24, "I8"},
                                                                                    {25, "I16"},
                                                                                    {26, "I32"},
                                                                                    {27, "I64"},
                                                                                    {28, "F64"},
                                                                                    {30, "BF16"}}};

constexpr std::pair<std::uint32_t, StoredType> blocks(std::uint32_t number, std::string_view name,
                                                      int values, int bytes) {
  return {number,
          {.name = name, .bits = 8 * bytes, .kind = TypeKind::blocks, .block_values = values}};
}

constexpr std::array kBlockTypes = {
    blocks(2, "Q4_0", 32, 18),      blocks(3, "Q4_1", 32, 20),      blocks(6, "Q5_0", 32, 22),
    blocks(7, "Q5_1", 32, 24),      blocks(8, "Q8_0", 32, 34),      blocks(9, "Q8_1", 32, 36),
    blocks(10, "Q2_K", 256, 84),    blocks(11, "Q3_K", 256, 110),   blocks(12, "Q4_K", 256, 144),
    blocks(13, "Q5_K", 256, 176),   blocks(14, "Q6_K", 256, 210),   blocks(15, "Q8_K", 256, 292),
    blocks(16, "IQ2_XXS", 256, 66), blocks(17, "IQ2_XS", 256, 74),  blocks(18, "IQ3_XXS", 256, 98),
    blocks(19, "IQ1_S", 256, 50),   blocks(20, "IQ4_NL", 32, 18),   blocks(21, "IQ3_S", 256, 110),
    blocks(22, "IQ2_S", 256, 82),   blocks(23, "IQ4_XS", 256, 136), blocks(29, "IQ1_M", 256, 56),
    blocks(34, "TQ1_0", 256, 54),   blocks(35, "TQ2_0", 256, 66),   blocks(39, "MXFP4", 32, 17),
    blocks(40, "NVFP4", 64, 36),    blocks(41, "Q1_0", 128, 18),
};

constexpr StoredType kUnknownBlocks = {.name = kUnknownType, .kind = TypeKind::blocks};

}  // namespace

const StoredType& ggml_type(std::uint32_t number) {
  for (const auto& [id, name] : kPlainTypes) {
    if (id == number) return stored_type(name);
  }
  for (const auto& [id, type] : kBlockTypes) {
    if (id == number) return type;
  }
  return kUnknownBlocks;
}

const StoredType* find_block_type(std::string_view name) {
  for (const auto& [id, type] : kBlockTypes) {
    if (type.name == name) return &type;
  }
  return name == kUnknownType ? &kUnknownBlocks : nullptr;
}

}  // namespace fp4lab::io
