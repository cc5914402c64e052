#include "cli/close_ups.hpp"

#include "fp4lab/error.hpp"

namespace fp4lab::cli {
namespace {

using report::html::CloseUp;

/// A map needs the decoded values in memory, so a large tensor gives only its first rows.
void measure(CloseUp& close_up, TensorView view, const std::vector<Scheme>& schemes,
             const Options& options) {
  constexpr std::int64_t kMostValues = 1 << 24;
  if (view.size() > kMostValues) {
    close_up.rows = kMostValues / view.cols();
    if (close_up.rows == 0) return;
    view = split_groups(view, {{0, close_up.rows}}).front();
  }
  for (const std::size_t s : close_up.schemes) {
    close_up.details.push_back(analyze_detail(view, schemes[s], options));
    close_up.maps.push_back(detail::map_errors(view, schemes[s], options));
  }
}

}  // namespace

std::vector<CloseUp> measure_close_ups(const report::Analysis& analysis, const Selection& selection,
                                       const Options& options) {
  std::vector<CloseUp> close_ups = report::html::choose_close_ups(analysis);
  for (CloseUp& close_up : close_ups) {
    const report::TensorResult& tensor = analysis.tensors[close_up.tensor];
    for (const SelectedEntry& selected : selection.entries) {
      for (const Piece& piece : selected.pieces) {
        if (piece.name != tensor.name || selected.checkpoint->path() != tensor.source ||
            !close_up.maps.empty())
          continue;
        try {
          const StoredTensor stored = selected.checkpoint->read(selected.entry->name);
          measure(close_up, selected.views(stored)[piece.group], analysis.schemes, options);
        } catch (const InputError&) {
          // Some strided tensors cannot be cut by rows, and the page is whole without this one.
          close_up.maps.clear();
        }
      }
    }
  }
  std::erase_if(close_ups, [](const CloseUp& close_up) { return close_up.maps.empty(); });
  return close_ups;
}

}  // namespace fp4lab::cli
