// Every class of scheme as a share of plain nvfp4's rate. A class holds the schemes that take one
// path, and its target is a floor, at about half of its slowest. The scalar quantizer's share is
// 0.003, so a scheme that fell back to scalar code misses by far. paths.cpp has the goals.

#include <string>
#include <vector>

#include "harness/inputs.hpp"
#include "harness/quantize_work.hpp"
#include "harness/suite.hpp"

namespace fp4lab::bench {
namespace {

constexpr const char* kBaseline = "nvfp4";

struct SchemeClass {
  std::string title;
  double target;
  std::vector<std::string> sweeps;
};

std::vector<SchemeClass> scheme_classes() {
  return {
      {"By tables",
       0.5,
       {"nvfp4:dialect={ocp,torchao,vllm}", "mxfp4:dialect={ocp,te,torchao,vllm}",
        "nvfp4:scale={ue5m3,e8m0}", "nvfp4:rule=up", "mxfp4:rule={ceil,even,rceil}",
        "nvfp4:global=none"}},
      {"By tables, for other elements", 0.35, {"nvfp4:element={e1m2,e3m0}"}},
      {"In panels: tiles and columns",
       0.25,
       {"nvfp4:block=16x16,axis={row,col}", "mxfp4:block=32x32", "{nvfp4,mxfp4}:axis=col"}},
      {"In panels: the Hadamard transform or stochastic rounding",
       0.2,
       {"nvfp4:rht=16,axis={row,col}", "{nvfp4,mxfp4}:round=stochastic"}},
      {"In panels: both, by columns",
       0.15,
       {"nvfp4:round=stochastic,rht=16,axis=col", "mxfp4:round=stochastic,rht=32,axis=col"}},
      {"In panels: a search for the scale",
       0.05,
       {"nvfp4:rule={4over6-mse,4over6-mae}", "{nvfp4,mxfp4}:rule=best"}},
      {"The general quantizer",
       0.1,
       {
           "{mxfp6-e2m3,mxfp6-e3m2,mxfp8,mxfp8-e5m2,mxint8,fp8,fp8-e5m2,bf16,fp16}",
           "{nvfp4,mxfp4}:dialect={modelopt,compressed-tensors}",
           "nvfp4:block={8,24,100,128,row,tensor,32x1}",
           "mxfp8:block=32x32",
           "fp8:block={128,128x128,row}",
           "nvfp4:element={int4,int8}",
           "nvfp4:scale={bf16,fp32}",
           "nvfp4:global=row",
           "nvfp4:prescale=16/17",
           "nvfp4:round={nearest-away,nearest-toward-zero,toward-zero}",
           "nvfp4:element=int4,block=24,scale=ue5m3,global=row",
       }},
      {"The same with random bits, a transform, a transposition or a search for codes",
       0.06,
       {
           "mxfp8:round=stochastic",
           "{nvfp4,mxfp4,mxfp8}:round=stochastic-8",
           "nvfp4:rht={32,256}",
           "mxfp4:prescale=3/4,round=stochastic,rht=32",
           "nvfp4:block=8,scale=bf16,round=toward-zero,axis=col",
           "{nvfp4,mxfp4}:dialect=ggml",
       }},
  };
}

Case case_of(const Scheme& scheme) {
  return {scheme.name(), [scheme] { return quantize_into_work(gaussian_bf16(), scheme); }};
}

}  // namespace

Suite make_suite() {
  Suite suite{.title = "Schemes against plain nvfp4",
              .unit = "million values a second",
              .work_per_case = kValues / 1e6,
              .cases = {case_of(kBaseline)}};
  for (const SchemeClass& scheme_class : scheme_classes()) {
    Table table{scheme_class.title};
    for (const std::string& sweep : scheme_class.sweeps) {
      for (const Scheme& scheme : expand_sweep(sweep).schemes) {
        suite.cases.push_back(case_of(scheme));
        table.rows.push_back({scheme.name(), kBaseline, scheme_class.target});
      }
    }
    suite.tables.push_back(table);
  }
  return suite;
}

}  // namespace fp4lab::bench
