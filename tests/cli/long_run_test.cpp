// A report must not depend on kills, on a full disk or on the number of ranks.
#include <fmt/format.h>

#include "cli/program.hpp"
#include "support/catch.hpp"
#include "support/samples.hpp"

namespace fp4lab::test {
namespace {

constexpr int kSteps = 24;

struct LongRun : Folder {
  LongRun() {
    for (int step = 0; step < kSteps; ++step) {
      for (const int rank : {0, 1}) {
        const int rows = 16 * (1 + step % 3);
        write(fmt::format("dumps/{}-{}.x.npy", step, rank), matrix(rows, 64, 4 * step + rank));
        write(fmt::format("dumps/{}-{}.dy.npy", step, rank), matrix(rows, 32, 4 * step + rank + 2));
      }
    }
    write("w.npy", matrix(32, 64, 1000));
    write("dumps/s.toml",
          "schemes = ['mxfp4', 'nvfp4']\n[[input]]\npath = '{step}-{rank}.x.npy'\n"
          "[[input]]\ndistribution = 'normal'\nshape = [8, 32]\nseed = [1, 2]");
  }

  static std::string matrix(int rows, int cols, int seed) {
    return npy("<f4", fmt::format("{}, {}", rows, cols),
               floats(normal_values(std::int64_t{rows} * cols, seed)));
  }

  /// The status, the text, the JSON and the CSV.
  [[nodiscard]] std::string reports(const std::string& command) {
    const Outcome outcome =
        run(*this, "rm -f r.json r.csv; " + command + " --json r.json --csv r.csv");
    notes = outcome.err;
    INFO(notes);
    REQUIRE_THAT(read("r.json"), contains("sqnr_db") || contains("damage"));
    return std::to_string(outcome.status) + outcome.out + read("r.json") + read("r.csv");
  }

  std::string notes;
  const std::string analyze = " analyze 'dumps/{step}-{rank}.x.npy' --by step --detail --top 2";
  const std::string patterns =
      " --x 'dumps/{step}-{rank}.x.npy' --dy 'dumps/{step}-{rank}.dy.npy' --w w.npy --by step"
      " --sum-wgrad rank --seeds 2";
  const std::string study = " study dumps/s.toml";
  const std::string layer = " layer --recipe te_nvfp4 mxfp4" + patterns;
};

TEST_CASE_METHOD(LongRun, "a run that is killed and resumed gives a plain run's report") {
  const std::string command = "fp4lab" + (GENERATE(true, false) ? analyze : layer);
  const std::string plain = reports(command);
  // Its last act is to print, which blocks on a full pipe: it is alive until it is killed.
  const Outcome killed = run(*this, fmt::format(R"(
    mkfifo pipe; exec 3<>pipe; dd if=/dev/zero of=pipe oflag=nonblock bs=4096 2>/dev/null; : >j
    nice -n 19 {} --threads 1 --journal j >pipe &
    while [[ $(wc -c <j) -lt 10000 ]] && kill -0 $!; do :; done
    kill -KILL $!; wait $!)",
                                                command));
  REQUIRE(killed.status == 128 + 9);

  CHECK(reports(command + " --journal j --resume") == plain);
  CHECK_THAT(notes, contains("the journal has ") && !contains("has 0 of"));
  CHECK(reports(command + " --journal j --resume") == plain);
  CHECK_THAT(notes, contains("has 48 of 48 tensors") || contains("has 24 of 24 recordings"));
}

TEST_CASE_METHOD(LongRun, "a run that filled the disk in mid-record is resumed") {
  const std::string command = "fp4lab" + (GENERATE(true, false) ? analyze : layer);
  const std::string journalled = command + " --journal j --resume";
  CHECK_THAT(refusal(*this, "ulimit -f 20; " + journalled + " --json cut.json"),
             contains("j: cannot write the journal"));
  CHECK(names() == std::vector<std::string>{"dumps", "j", "w.npy"});
  const std::string plain = reports(command);
  CHECK(reports(journalled) == plain);
  CHECK_THAT(notes, !contains("has 0 of") && !contains("48 of 48") && !contains("24 of 24"));
}

TEST_CASE_METHOD(LongRun, "a journal serves only the inputs and settings that it was made from") {
  const std::string resume = " --journal j --resume";
  for (const std::string& words : {analyze, layer, study, " plan" + patterns}) {
    const std::string command = "fp4lab" + words;
    const std::string before = reports("rm -f j; " + command + resume);
    write("dumps/3-1.x.npy", matrix(16, 64, static_cast<int>(words.size())));  // of the same size
    const std::string after = reports(command);
    CHECK(after != before);
    CHECK(reports(command + resume + " --threads 1") == after);
    CHECK_THAT(notes, contains("and 1 result of inputs that have changed"));
  }
  const auto error = [&](const std::string& words) { return refusal(*this, "fp4lab" + words); };
  CHECK_THAT(error(" plan --rows 16" + patterns + resume), contains("another run"));
  CHECK_THAT(error(analyze + resume), contains("another run"));
  CHECK_THAT(error(analyze + " --journal j"), contains("add --resume"));
  CHECK_THAT(error(analyze + " --resume"), contains("--journal FILE"));
  CHECK_THAT(error(analyze + " --journal w.npy"), contains("not a journal"));
  CHECK_THAT(error(analyze + resume + " --json ./j"), contains("both name"));
}

TEST_CASE_METHOD(LongRun,
                 "a journal does not serve an input that changed under the same size and time") {
  const auto path = *this / "dumps/3-1.x.npy";
  for (const std::string& words : {analyze, layer, study}) {
    const std::string resumed = "fp4lab" + words + " --journal j --resume";
    const std::string before = reports("rm -f j; " + resumed);
    const auto time = std::filesystem::last_write_time(path);
    write("dumps/3-1.x.npy", matrix(16, 64, static_cast<int>(words.size())));
    std::filesystem::last_write_time(path, time);
    const std::string after = reports("fp4lab" + words);
    CHECK(after != before);
    CHECK(reports(resumed) == after);
    CHECK_THAT(notes, contains("and 1 result of inputs that have changed"));
    CHECK(reports(resumed + " --force") == after);
    CHECK_THAT(notes, !contains("have changed") && !contains("has 0 of"));
  }
}

TEST_CASE_METHOD(LongRun, "a study resumes, and measures again under other schemes") {
  const std::string resumed = "fp4lab" + study + " --journal j --resume";
  CHECK_THAT(refusal(*this, "ulimit -f 40; " + resumed), contains("cannot write the journal"));
  const std::string plain = reports("fp4lab" + study);
  CHECK(reports(resumed) == plain);
  CHECK_THAT(notes, contains("of 50 tensors") && !contains("has 0 of") && !contains("has 50 of"));
  CHECK(reports("sed -i s/mxfp4/mxfp8/ dumps/s.toml; " + resumed) != plain);
  CHECK_THAT(notes, contains("has 0 of"));
}

TEST_CASE_METHOD(LongRun, "a journal among the inputs is not taken for one") {
  const std::string plain = reports("fp4lab analyze dumps");
  for (int attempt = 0; attempt < 2; ++attempt) {
    CHECK(reports("fp4lab analyze dumps --journal dumps/j --resume") == plain);
  }
}

TEST_CASE_METHOD(LongRun, "damage that shows only in mid-run costs one result") {
  constexpr std::size_t kChecksumBeforeName = 30;  // in the directory at a zip file's end
  std::string bytes = read(FP4LAB_SAVED_SAMPLES "/zip/compressed.npz");
  bytes[bytes.rfind("f.npy") - kChecksumBeforeName] ^= 1;
  write("bad", bytes);
  for (const std::string command : {"analyze bad", "layer --x 'bad::{layer}' --w bad::arr_0"}) {
    const std::string plain = reports("fp4lab " + command);
    CHECK(plain.front() == '2');
    CHECK_THAT(read("r.json"), contains("tensor 'f': its compressed data is damaged"));
    CHECK_THAT(read("r.csv"), contains(",bf16,") && contains(",arr_0,") && !contains(",f,"));
    CHECK(reports("rm -f j; fp4lab " + command + " --journal j") == plain);
    CHECK(reports("fp4lab " + command + " --journal j --resume") == plain);
    CHECK_THAT(notes, contains("has 2 of 3"));
  }
}

// Open MPI's leave to run as root and on one core, and to talk through memory alone.
const std::string kTwoRanks =
    "OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1 "
    "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader "
    "timeout 120 \"$FP4LAB_MPIEXEC\" -n 2 fp4lab-mpi";

TEST_CASE_METHOD(LongRun, "two ranks give a plain run's report", "[.mpi]") {
  for (const std::string& words : {analyze, layer, study, " plan" + patterns}) {
    const std::string plain = reports("fp4lab" + words);
    CHECK(reports("rm -f j; " + kTwoRanks + words + " --journal j") == plain);
  }
  // A plain run's journal serves the ranks, and a bad file is reported once.
  write("dumps/5-0.x.npy", matrix(16, 64, 1).substr(0, 200));
  CHECK(run(*this, "rm j; ulimit -f 20; fp4lab" + layer + " --journal j").status == 2);
  const std::string plain = reports("fp4lab" + layer);
  CHECK(plain.front() == '2');
  CHECK(reports(kTwoRanks + layer + " --journal j --resume") == plain);
  CHECK_THAT(notes, contains("the journal has") && !contains("has 0 of"));
  CHECK(notes.find("error: dumps/5-0.x.npy") == notes.rfind("error: dumps/5-0.x.npy"));
}

TEST_CASE_METHOD(LongRun, "what cannot be spread is done once, by rank 0", "[.mpi]") {
  CHECK(run(*this, kTwoRanks + " inspect w.npy").out == run(*this, "fp4lab inspect w.npy").out);
  CHECK_THAT(refusal(*this, kTwoRanks + analyze + " --journal w.npy"), contains("not a journal"));
  CHECK_THAT(run(*this, "ldd \"$(command -v fp4lab)\"").out,
             contains("libc") && !contains("libmpi"));
}

}  // namespace
}  // namespace fp4lab::test
