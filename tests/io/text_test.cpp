#include <cmath>
#include <limits>

#include "io/numbers.hpp"
#include "io/reading.hpp"
#include "io/utf8.hpp"

namespace fp4lab::test {
namespace {

TEST_CASE("the tables of NumPy and pandas hold the matrix") {
  for (const auto& file : std::filesystem::directory_iterator(saved_sample("text"))) {
    INFO(file.path());
    CHECK(values_of(file.path(), file.path().stem()) == sample_matrix());
    CHECK(Checkpoint(file.path()).entries()[0].shape == Shape{3, 4});
  }
  CHECK_THAT(notes_of(saved_sample("text/pandas.csv")),
             contains("line 2") && contains("first column"));
}

TEST_CASE("a table is known by its first rows, whether they are many or long") {
  const Folder folder;
  for (const Shape& shape : {Shape{30'000, 2}, Shape{3, 40'000}}) {
    std::string row = "1";
    for (std::int64_t col = 1; col < shape[1]; ++col) row += " 1";
    std::string text = "heading" + std::string(shape[1], '_') + std::string(shape[1], '-') + '\n';
    for (std::int64_t i = 0; i < shape[0]; ++i) text += row + '\n';
    CHECK(Checkpoint(folder.write("table", text)).entries()[0].shape == shape);
  }
}

TEST_CASE("separators, line ends and spellings of numbers do not change a table") {
  const Folder folder;
  for (const char* text : {
           "1.5 -2 3\n4 5 0.25",
           "  1.5\t\t-2\t3\r\n\r\n  4\t\t5\t.25\r\n",
           "1.5, -2, 3,\n4, 5, 0.25\n",
           "1,5;-2;3\r4;5;0,25\r;;\r",
           "1,5 -2 3\n4 5 0,25\n",
           "1,5\t-2\t3\n4\t5\t0,25\n",
           "\"1,5\",-2,3\n4,5,\"0,25\"\n",
           "| 1.5 | -2 | 3 |\n| 4 | 5 | 0.25 |\n",
           "sep=;\nWeights of layer 3\nstep;100\n+1.5;\342\210\2222;3.\n4e0;0.5D+01;2.5E-1\n",
           ",0,1,2,\n0,1.5,-2,3,\n1,4,5,0.25,\n",
           ",16,32,64\n0,1.5,-2,3\n1,4,5,0.25\n",
           "0x1.8p+0 -0x1p1 3 # as %a prints\n4 5 0x1p-2\n",
           "\"V1\" \"V2\" \"V3\"\n\"1\" 1.5 -2 3\n\"2\" 4 5 0.25\n",
       }) {
    INFO(text);
    const auto path = folder.write("x", text);
    CHECK(Checkpoint(path).entry("x").shape == Shape{2, 3});
    CHECK(values_of(path, "x") == Floats{1.5F, -2, 3, 4, 5, 0.25F});
  }
}

TEST_CASE("text keeps zeros' signs and what is not finite") {
  const Folder folder;
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  CHECK(floats(values_of(folder.write("x", "-0 inf -Infinity 1e999 -1e-999\n"), "x")) ==
        floats({-0.0F, kInfinity, -kInfinity, kInfinity, -0.0F}));
  const auto gaps = folder.write("x", "nan,1.5,\n,-nan(ind),2\n");
  std::string pattern;
  for (const float value : values_of(gaps, "x")) pattern += std::isnan(value) ? '-' : 'x';
  CHECK(pattern == "-x---x");
  CHECK_THAT(notes_of(gaps), contains("read as NaN"));
}

TEST_CASE("text of either byte order and any line end becomes plain UTF-8") {
  using namespace std::string_view_literals;
  // U+00E9, CR LF, U+1F600 as a pair of surrogates, CR.
  constexpr std::string_view kPlain = "\xC3\xA9\n\xF0\x9F\x98\x80\n";
  CHECK(io::plain_text("\xFF\xFE\xE9\0\r\0\n\0\x3D\xD8\0\xDE\r\0"sv) == kPlain);
  CHECK(io::plain_text("\xFE\xFF\0\xE9\0\r\0\n\xD8\x3D\xDE\0\0\r"sv) == kPlain);
  CHECK(io::plain_text("\xEF\xBB\xBF\xC3\xA9\r\n\xF0\x9F\x98\x80\r") == kPlain);
  // An overlong slash, a surrogate, and a sequence that is cut short.
  CHECK(io::valid_utf8("\xC0\xAF \xED\xA0\x80 \xC3\xA9\xE2\x88") ==
        "\\xc0\\xaf \\xed\\xa0\\x80 \xC3\xA9\\xe2\\x88");
}

TEST_CASE("one row or one column is a vector, which a shape may fold") {
  const Folder folder;
  for (const char* text : {"0\n1\n2\n3\n", "0,1,2,3"}) {
    const auto path = folder.write("x.txt", text);
    CHECK(io::read_integers(Checkpoint(path), "x") == Shape{0, 1, 2, 3});
    CHECK(Checkpoint(path, {.shape = {{2, 2}}}).entry("x").shape == Shape{2, 2});
    CHECK_THROWS_WITH(Checkpoint(path, {.shape = {{2, 3}}}), contains("do not fit the shape 2x3"));
  }
  CHECK_THROWS_WITH(Checkpoint(folder.write("x.txt", "1 2 3\n4 5 6\n"), {.shape = {{3, 2}}}),
                    contains("do not fit"));
  CHECK(values_of(folder.write("x.csv", "id,a,b\np,0,1\nq,2,3\n"), "x") == Floats{0, 1, 2, 3});
  // Whole numbers under 0, 1, 2 may be values as well as a table of pandas.
  const auto counting = folder.write("x.csv", "0,1,2\n3,4,5\n");
  CHECK(values_of(counting, "x") == Floats{0, 1, 2, 3, 4, 5});
  CHECK_THAT(notes_of(counting), contains("header=False"));
}

TEST_CASE("a table that could be misread is refused, with its line") {
  const auto check = [](const char* text, const char* cause) {
    check_bytes_refused(text, cause, "bad.csv");
  };
  check("1,2,3\n4,5\n", "line 2 has 2 cells, and line 1 has 3");
  check("1 2\n3 4\n5 6 7\n", "line 1 has 2 cells, and line 3 has 3");
  check("1,2\n\n3,4x\n", "line 3, column 2: '4x'");
  check("1,2x,3\n4,5,6\n", "line 1, column 2: '2x'");
  check("1x,2,3\n4,5,6\n", "line 1, column 1: '1x'");
  check("1,2\n3,#DIV/0!\n", "'#DIV/0!'");
  check("1,2\n#VALUE!,3\n", "line 2, column 1: '#VALUE!'");
  check("a,b,c\n1,2,x\n3,4,y\n", "line 2, column 3: 'x'");
  check("row 0: 1.5, 2\nrow 1: 3.5, 4\n", "line 1, column 1: 'row 0: 1.5'");
  check("\"1,234\",2.5\n", "thousands separators");
  check("1.5;2\n3;4,5\n", "line 2: the numbers have points and commas");
  check("1,5\n0,05\n", "decimal mark");
  check("0x3f80 0x4000\n", "not a table of numbers");
  check("[[1. 2.]\n [3. 4.]]\n", "printed array");
  check("(1.0+2.0j)\n", "complex");
  check("# nothing\n", "empty");
}

}  // namespace
}  // namespace fp4lab::test
