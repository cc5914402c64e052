#include "report/html/document.hpp"

#include "report/html/assets.hpp"
#include "version.hpp"

namespace fp4lab::report::html {

std::string render(const Document& document) {
  Markup links;
  Markup sections;
  int number = 0;
  for (const Section& section : document.sections) {
    if (section.body.empty()) continue;
    links += markup("<a href=#s{}>{}</a>\n", ++number, section.heading);
    sections += markup("<section id=s{}>\n<h2>{}</h2>\n{}{}</section>\n", number, section.heading,
                       note(section.note), section.body);
  }
  // The policy forbids every request, and the empty icon keeps the browser from making one.
  constexpr const char* kPage = R"(<!doctype html>
<html lang=en>
<meta charset=utf-8>
<meta name=viewport content="width=device-width, initial-scale=1">
<meta http-equiv=Content-Security-Policy content="default-src 'none'; img-src data:;
  style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<link rel=icon href="data:,">
<title>{0}</title>
<style>
{1}</style>
<h1>{0}</h1>
<p id=finding>{2}</p>
<nav>
{3}</nav>
{4}<footer>fp4lab {5}</footer>
<script>
{6}</script>
</html>
)";
  return markup(kPage, document.title, Markup{kStyle}, document.finding,
                number > 2 ? links : Markup(), sections, kVersion, Markup{kScript})
      .source;
}

}  // namespace fp4lab::report::html
