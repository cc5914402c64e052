target_sources(fp4lab PRIVATE
  analyze_layer.cpp
  config_keys.cpp
  interval.cpp
  model_config.cpp
  output_error.cpp
  plan.cpp
  product_probe.cpp
  row_sample.cpp
  summary.cpp)
