fp4lab_add_sources(fp4lab analyze_layer.cpp fp32_norm.cpp output_error.cpp product_probe.cpp
  product_sum.cpp strips.cpp)
fp4lab_add_sources(fp4lab config_keys.cpp model_config.cpp output_ranking.cpp plan.cpp summary.cpp)
target_sources(fp4lab PRIVATE simd/output_sums.cpp)
