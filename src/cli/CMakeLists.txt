find_package(CLI11 REQUIRED)

# All that the programs fp4lab and fp4lab-mpi share.
add_library(fp4lab_commands OBJECT)
fp4lab_add_sources(fp4lab_commands LIGHT
  analyze.cpp
  audit.cpp
  batches.cpp
  check.cpp
  check_gemm.cpp
  check_pairs.cpp
  close_ups.cpp
  dequantize.cpp
  devices.cpp
  dumps.cpp
  explain.cpp
  flags.cpp
  formats.cpp
  gemm.cpp
  gemm_dumps.cpp
  gemm_flags.cpp
  gemm_inputs.cpp
  gpu.cpp
  groups.cpp
  help.cpp
  inputs.cpp
  inspect.cpp
  labelled_paths.cpp
  labels.cpp
  layer.cpp
  layer_batch.cpp
  main.cpp
  models.cpp
  name_filter.cpp
  outputs.cpp
  pair.cpp
  pair_by_names.cpp
  pair_by_patterns.cpp
  parts.cpp
  plan.cpp
  product_notes.cpp
  progress.cpp
  quantize.cpp
  reading.cpp
  recipes.cpp
  recorded_model.cpp
  recording.cpp
  rewrite.cpp
  schemes.cpp
  selection.cpp
  signals.cpp
  study.cpp
  study_inputs.cpp
  terminal.cpp
  vectors.cpp
  weight_names.cpp)
fp4lab_add_sources(fp4lab_commands LIGHT parser.cpp)
fp4lab_compile_options(fp4lab_commands)
target_link_libraries(fp4lab_commands PRIVATE fp4lab CLI11::CLI11 fmt::fmt)

function(fp4lab_add_program target name source)
  add_executable(${target} ${source})
  fp4lab_compile_options(${target})
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name}
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_link_libraries(${target} PRIVATE fp4lab_commands fp4lab fmt::fmt ${ARGN})
endfunction()

fp4lab_add_program(fp4lab_cli fp4lab ranks_alone.cpp)

# MPI's libraries leak by design, so the sanitizers test the ranks' protocol without it.
if(FP4LAB_MPI AND NOT FP4LAB_SANITIZE)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI QUIET COMPONENTS CXX)
  if(MPI_CXX_FOUND)
    fp4lab_add_program(fp4lab_mpi fp4lab-mpi ranks_mpi.cpp MPI::MPI_CXX OpenMP::OpenMP_CXX)
  else()
    message(STATUS "MPI was not found, so fp4lab-mpi is not built")
  endif()
endif()
