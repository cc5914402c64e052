#include "check/runs.hpp"

namespace fp4lab::checking {

Index run_at(const Trial& trial, Position position) {
  const Rect at = trial.plan.reoriented({position.row, position.col, 1, 1});
  return at.row * trial.runs_across() + at.col / kRun;
}

Position position_of(const Trial& trial, Index run) {
  const Index col = std::min(run % trial.runs_across() * kRun, trial.plan.values.cols - 1);
  const Rect at = trial.plan.reoriented({run / trial.runs_across(), col, 1, 1});
  return {at.row, at.col};
}

RunReader::RunReader(const Trial& trial, Judge::Manner manner, bool builds_tables)
    : trial_(trial),
      judge_(trial, manner, builds_tables),
      inputs_(*trial.input, trial.plan, false),
      dumped_plan_(trial.plan) {
  dumped_plan_.transform.rounds_to_bf16 = false;
  if (trial.dump().values) dumped_.emplace(*trial.dump().values, dumped_plan_, false);
}

void RunReader::load(const Rect& rect) {
  const Index size = trial_.plan.transform.size;
  const Index unit = std::max(size, kRun);
  const Index col = round_down(rect.col, unit);
  const Index end = std::min(round_up(rect.col_end(), unit), trial_.plan.stored.cols);
  tile_ = detail::single_block_tile({rect.row, col, rect.rows, end - col});
  inputs_.load(tile_, {});
  if (dumped_) dumped_->load(tile_, {});
  if (size > 0) inputs_.spread_non_finite(tile_);
}

RunOutcome RunReader::judge(Index run) {
  const Index across = trial_.runs_across();
  return judge(run / across, run % across * kRun, [](const Piece& /*piece*/) {});
}

std::vector<Piece> RunReader::pieces(Index run) {
  const Index across = trial_.runs_across();
  std::vector<Piece> found;
  judge(run / across, run % across * kRun, [&](const Piece& piece) { found.push_back(piece); });
  return found;
}

}  // namespace fp4lab::checking
