// A report as one file that needs nothing else.
#pragma once

#include <string>
#include <vector>

#include "report/html/markup.hpp"

namespace fp4lab::report::html {

struct Section {
  std::string heading;
  std::string note;  // how to read it
  Markup body;       // without one, the section is left out
};

struct Document {
  std::string title;
  std::string finding;  // a sentence or two
  std::vector<Section> sections{};

  void add(Section section) { sections.push_back(std::move(section)); }
};

std::string render(const Document& document);

}  // namespace fp4lab::report::html
