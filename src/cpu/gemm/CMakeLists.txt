fp4lab_add_sources(fp4lab
  described.cpp fp32_kernel.cpp group_kernel.cpp multiply.cpp operand.cpp
  plain_steps.cpp problem.cpp product_kernel.cpp)
target_sources(fp4lab PRIVATE
  exact.cpp reference_product.cpp
  simd/factor_packing.cpp simd/fp32.cpp simd/group_packing.cpp simd/groups.cpp simd/late_addend.cpp
  simd/narrow_products.cpp simd/outputs.cpp simd/products.cpp simd/reference.cpp)
