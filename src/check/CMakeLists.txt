fp4lab_add_sources(fp4lab
  dump_reader.cpp fusion.cpp judge.cpp owned_tensor.cpp random_bits.cpp runs.cpp subject.cpp
  survey.cpp tolerance.cpp)
fp4lab_add_sources(fp4lab LIGHT
  as_tensor.cpp check.cpp diagnosis.cpp difference_map.cpp inquiry.cpp intent.cpp patterns.cpp
  search.cpp second_level.cpp sizes.cpp symptom.cpp theory.cpp trial.cpp vectors.cpp
  hypotheses/arithmetic.cpp hypotheses/conventions.cpp hypotheses/inputs.cpp hypotheses/levels.cpp
  hypotheses/placement.cpp hypotheses/schemes.cpp
  symptoms/extremes.cpp symptoms/pitch.cpp symptoms/regions.cpp symptoms/rounding.cpp
  symptoms/scales.cpp)
fp4lab_add_sources(fp4lab gemm/bound.cpp gemm/lines.cpp gemm/mending.cpp gemm/models.cpp
  gemm/sample.cpp gemm/slices.cpp)
fp4lab_add_sources(fp4lab LIGHT
  gemm/check_gemm.cpp gemm/diagnose.cpp gemm/misplaced.cpp gemm/missing.cpp gemm/narrow.cpp
  gemm/operands.cpp gemm/subnormals.cpp gemm/subtle.cpp gemm/transform.cpp)
add_subdirectory(audit)
