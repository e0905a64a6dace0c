#include <absl/strings/str_format.h>
#include <netfold/runtime/cost.h>

#include <algorithm>

namespace netfold {
namespace {

std::string grouped(int64_t number) {
  std::string digits = std::to_string(number);
  for (auto at = static_cast<ptrdiff_t>(digits.size()) - 3; at > 0; at -= 3) {
    digits.insert(digits.begin() + at, ',');
  }
  return digits;
}

}  // namespace

std::string CostReport::table(int depth) const {
  const bool compressed = effective_macs != macs || compression_parameters > 0;
  std::vector<std::vector<std::string>> rows{
      {"Module", "MACs", "Share", "Pointwise", "Parameters"}};
  if (compressed) {
    rows[0].insert(rows[0].end(), {"Effective MACs", "Bit operations", "Stored bytes"});
  }
  const auto add_row = [&](const std::string& name, const Cost& cost) {
    const double share =
        macs == 0 ? 0 : 100 * static_cast<double>(cost.macs) / static_cast<double>(macs);
    rows.push_back({name, grouped(cost.macs), absl::StrFormat("%.1f%%", share),
                    grouped(cost.pointwise_flops), grouped(cost.parameters),
                    grouped(cost.effective_macs), grouped(cost.bit_operations),
                    grouped(cost.stored_bytes)});
    rows.back().resize(rows[0].size());
  };
  for (const std::string& path : module_order) {
    const Cost& cost = modules.at(path);
    const auto level = std::ranges::count(path, '.');
    const bool counts = cost.macs > 0 || cost.pointwise_flops > 0 || cost.parameters > 0;
    if (!path.empty() && level < depth && counts) {
      add_row(std::string(2 * level, ' ') + path, cost);
    }
  }
  add_row("Total", *this);

  std::vector<int> widths(rows[0].size());
  for (const auto& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], static_cast<int>(row[column].size()));
    }
  }
  std::string text;
  for (const auto& row : rows) {
    absl::StrAppendFormat(&text, "%-*s", widths[0], row[0]);
    for (size_t column = 1; column < row.size(); ++column) {
      absl::StrAppendFormat(&text, "  %*s", widths[column], row[column]);
    }
    text += "\n";
  }
  for (const std::string& address : uncounted) {
    absl::StrAppendFormat(&text, "Uncounted: %s\n", address);
  }
  return text;
}

std::ostream& operator<<(std::ostream& out, const CostReport& report) {
  return out << report.table();
}

}  // namespace netfold
