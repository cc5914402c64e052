fp4lab_add_sources(fp4lab
  block_fitter.cpp dequantize.cpp extended_quantizer.cpp panels.cpp prepass.cpp quantize.cpp
  reference.cpp scale_search.cpp shortcut.cpp thresholds.cpp tile_loader.cpp tile_quantizer.cpp
  tiling.cpp)
# Highway has each of these include itself once for every vector target.
target_sources(fp4lab PRIVATE
  simd/blocks.cpp simd/breakdown.cpp simd/cells.cpp simd/codes.cpp simd/elements.cpp simd/errors.cpp
  simd/hadamard.cpp simd/load.cpp simd/nibbles.cpp simd/panels.cpp simd/random.cpp simd/scales.cpp
  simd/tallies.cpp simd/targets.cpp simd/thresholds.cpp simd/search.cpp)
