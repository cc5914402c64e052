target_sources(fp4lab PRIVATE
  bench.cpp conversion_probes.cpp gemm_probes.cpp inputs.cpp probe.cpp quantize_probes.cpp)
