find_package(CLI11 REQUIRED)

add_executable(fp4lab_cli
  analyze.cpp
  audit.cpp
  check.cpp
  check_gemm.cpp
  check_pairs.cpp
  dequantize.cpp
  explain.cpp
  flags.cpp
  formats.cpp
  gemm.cpp
  gemm_dumps.cpp
  gemm_flags.cpp
  gemm_inputs.cpp
  groups.cpp
  help.cpp
  inputs.cpp
  inspect.cpp
  layer.cpp
  main.cpp
  models.cpp
  name_filter.cpp
  outputs.cpp
  parser.cpp
  parts.cpp
  plan.cpp
  progress.cpp
  quantize.cpp
  reading.cpp
  recipes.cpp
  recording.cpp
  rewrite.cpp
  schemes.cpp
  selection.cpp
  signals.cpp
  terminal.cpp
  vectors.cpp)
fp4lab_compile_options(fp4lab_cli)
fp4lab_precompile(fp4lab_cli)
# The commands do no arithmetic, so more optimisation would only cost compile time.
target_compile_options(fp4lab_cli PRIVATE $<$<CONFIG:Release>:-O1>)
set_target_properties(fp4lab_cli PROPERTIES
  OUTPUT_NAME fp4lab
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set_source_files_properties(main.cpp PROPERTIES
  COMPILE_DEFINITIONS FP4LAB_VERSION="${PROJECT_VERSION}")
target_link_libraries(fp4lab_cli PRIVATE fp4lab CLI11::CLI11 fmt::fmt)
