target_sources(fp4lab PRIVATE
  as_tensor.cpp check.cpp diagnosis.cpp dump_reader.cpp fusion.cpp inquiry.cpp judge.cpp patterns.cpp
  random_bits.cpp runs.cpp search.cpp second_level.cpp sizes.cpp subject.cpp survey.cpp symptom.cpp
  theory.cpp tolerance.cpp trial.cpp vectors.cpp
  hypotheses/arithmetic.cpp hypotheses/conventions.cpp hypotheses/inputs.cpp hypotheses/levels.cpp
  hypotheses/placement.cpp hypotheses/schemes.cpp
  symptoms/extremes.cpp symptoms/pitch.cpp symptoms/regions.cpp symptoms/rounding.cpp
  gemm/bound.cpp gemm/check_gemm.cpp gemm/diagnose.cpp gemm/dialects.cpp gemm/misplaced.cpp gemm/missing.cpp
  gemm/models.cpp gemm/narrow.cpp gemm/sample.cpp gemm/slices.cpp gemm/transform.cpp)
add_subdirectory(audit)
