target_sources(fp4lab PRIVATE
  decode_weights.cpp dequantize.cpp job.cpp maxima.cpp plan.cpp quantize.cpp reference.cpp scale_search.cpp survey.cpp
  tile_loader.cpp tile_quantizer.cpp tiling.cpp
  simd/blocks.cpp simd/codes.cpp simd/elements.cpp simd/errors.cpp simd/hadamard.cpp simd/load.cpp
  simd/random.cpp simd/scales.cpp simd/targets.cpp)
