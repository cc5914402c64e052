// Error on N(0,1), against figures computed independently with NumPy and ml_dtypes. Those of
// NVFP4 agree with table 1 of Quartet II (arXiv 2601.22813).
#include "fp4lab/analyze.hpp"
#include "support/catch.hpp"
#include "support/samples.hpp"

namespace fp4lab::test {
namespace {

struct Figures {
  const char* scheme;
  double mse;     // times 1000
  double shrink;  // times 1000
};

TEST_CASE("The error on N(0,1) is within 1% of the independent figures") {
  const std::vector<float> values = normal_values(2048 * 2048, 1);
  const TensorView tensor(values, {2048, 2048});
  for (const Figures& expected : {
           Figures{"nvfp4", 9.04, 4.5},
           {"nvfp4:rule=4over6-mse", 7.56, 3.4},
           {"nvfp4:block=16x16", 12.40, 9.1},
           {"nvfp4:block=16x16,rule=4over6-mse", 12.39, 9.0},
           {"nvfp4:round=stochastic,prescale=16/17", 23.53, 0.0},
           {"nvfp4:round=stochastic", 18.85, 3.4},
           {"mxfp4", 13.21, 19.6},
           {"mxfp4:rule=rceil", 13.32, 10.1},
           {"mxfp4:rule=even", 12.51, 10.4},
           {"mxfp4:prescale=3/4", 13.88, 9.1},
           {"mxfp4:prescale=3/4,round=stochastic", 28.21, 0.0},
           {"mxfp8", 0.861, 2.7},
           {"mxfp8:rule=rceil", 0.705, 0.7},
           {"fp8", 0.702, 0.7},
           {"fp8-e5m2", 2.782, 2.7},
       }) {
    CAPTURE(expected.scheme);
    const ErrorStats stats = analyze(tensor, expected.scheme);
    CHECK_THAT(stats.mse() * 1000, WithinRel(expected.mse, 0.01));
    CHECK_THAT(stats.shrink() * 1000, WithinAbs(expected.shrink, 0.3));
  }
  CHECK_THAT(analyze(tensor, "nvfp4:rule=4over6-mae").mse() * 1000, WithinRel(7.80, 0.01));
  CHECK_THAT(analyze(tensor, "mxfp4").clipped_share(), WithinAbs(0.023, 0.001));
  CHECK_THAT(analyze(tensor, "mxint8:rule=rceil").sqnr_db(), WithinAbs(41.61, 0.05));
  CHECK_THAT(analyze(tensor, "nvfp4:element=int4").sqnr_db(), WithinAbs(21.27, 0.05));
}

TEST_CASE("The best scale beats every other rule") {
  const std::vector<float> values = uneven_values(1 << 15, 2);
  const TensorView tensor(values, {128, 256});
  for (const char* sweep : {"nvfp4:global_max=256,rule={best,nearest,up,4over6-mse}",
                            "mxfp4:rule={best,floor,ceil,even,rceil}"}) {
    const std::vector<ErrorStats> results = analyze(tensor, expand_sweep(sweep).schemes);
    for (std::size_t i = 1; i < results.size(); ++i) CHECK(results[0].mse() < results[i].mse());
  }
}

}  // namespace
}  // namespace fp4lab::test
