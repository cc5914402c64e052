fp4lab_add_sources(fp4lab LIGHT
  bench.cpp conversion_probes.cpp gemm_probes.cpp inputs.cpp probe.cpp quantize_probes.cpp)
