find_package(CLI11 REQUIRED)

# All that the programs fp4lab and fp4lab-mpi share.
add_library(fp4lab_commands OBJECT)
fp4lab_add_sources(fp4lab_commands LIGHT
  batches.cpp
  close_ups.cpp
  help.cpp
  main.cpp
  outputs.cpp
  product_notes.cpp
  progress.cpp
  raw_folder.cpp
  rewrite.cpp
  signals.cpp
  terminal.cpp
  commands/analyze.cpp
  commands/audit.cpp
  commands/check.cpp
  commands/check_gemm.cpp
  commands/dequantize.cpp
  commands/explain.cpp
  commands/formats.cpp
  commands/gemm.cpp
  commands/gpu.cpp
  commands/inspect.cpp
  commands/layer.cpp
  commands/plan.cpp
  commands/quantize.cpp
  commands/study.cpp
  commands/vectors.cpp
  flags/devices.cpp
  flags/flags.cpp
  flags/gemm_flags.cpp
  flags/groups.cpp
  flags/labels.cpp
  flags/name_filter.cpp
  flags/reading.cpp
  flags/recipes.cpp
  flags/schemes.cpp
  inputs/check_pairs.cpp
  inputs/gemm_dumps.cpp
  inputs/gemm_inputs.cpp
  inputs/inputs.cpp
  inputs/labelled_paths.cpp
  inputs/models.cpp
  inputs/parts.cpp
  inputs/selection.cpp
  inputs/study_inputs.cpp
  recordings/dumps.cpp
  recordings/layer_batch.cpp
  recordings/pair.cpp
  recordings/pair_by_names.cpp
  recordings/pair_by_patterns.cpp
  recordings/recorded_model.cpp
  recordings/recording.cpp
  recordings/weight_names.cpp)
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
