// The CPU's interpreter of kernels/pointwise.h. It cuts the space into tiles, and for each works out where
// every value lies. strips.h then does the arithmetic.
#include "kernels/pointwise.h"

#include <array>
#include <cstring>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "cpu/element.h"
#include "cpu/strips.h"

namespace kiln::kernels {

using namespace cpu;

namespace {

constexpr int kAxes = Pointwise::kAxes;
constexpr int kRows = kAxes - 2;
constexpr int kColumns = kAxes - 1;
constexpr int kLine = 64;

// A tile is whole rows of the last two axes, or part of one long row.
struct Tiling {
  explicit Tiling(const Pointwise& k) {
    const int64_t width = k.extents[kColumns];
    size.fill(1);
    size[kColumns] = std::min<int64_t>(width, kTile);
    size[kRows] = std::clamp<int64_t>(kTile / width, 1, k.extents[kRows]);
    for (int axis = 0; axis < kAxes; ++axis) {
      count[axis] = ceil_div(k.extents[axis], size[axis]);
      (k.reduces(axis) ? reduced : kept) *= count[axis];
    }
  }

  // With a spare strip, or the first strips of all buffers would compete for the same sets of the cache.
  int64_t floats() const { return ceil_div(size[kRows] * size[kColumns], 16) * 16 + kStrip; }

  std::array<int64_t, kAxes> size;
  std::array<int64_t, kAxes> count;
  int64_t kept = 1;
  int64_t reduced = 1;
};

struct Tile {
  Tile(const Pointwise& k, const Tiling& tiling, int64_t kept, int64_t reduced) {
    for (int axis = kColumns; axis >= 0; --axis) {
      if (tiling.count[axis] == 1) continue;
      int64_t& item = k.reduces(axis) ? reduced : kept;
      at[axis] = item % tiling.count[axis] * tiling.size[axis];
      item /= tiling.count[axis];
    }
    rows = static_cast<int>(std::min(tiling.size[kRows], k.extents[kRows] - at[kRows]));
    columns = static_cast<int>(std::min(tiling.size[kColumns], k.extents[kColumns] - at[kColumns]));
  }

  int64_t offset_in(const Pointwise::Operand& operand) const {
    int64_t offset = 0;
    for (int axis = 0; axis < kAxes; ++axis) offset += at[axis] * operand.strides[axis];
    return offset;
  }

  int length() const { return rows * columns; }

  std::array<int64_t, kAxes> at = {};
  int rows;
  int columns;
};

std::byte* address(const Pointwise::Operand& operand, int64_t offset) {
  return static_cast<std::byte*>(operand.data) + offset * size_of(operand.dtype);
}

void read_run(const Pointwise::Operand& input, int64_t offset, int count, float* to) {
  if (input.dtype != DType::fp32)
    return widen(input.dtype, reinterpret_cast<const uint16_t*>(address(input, offset)), to, count);
  std::memcpy(to, address(input, offset), count * sizeof(float));
}

void write_run(void* data, DType dtype, int64_t offset, int count, const float* from) {
  if (dtype != DType::fp32) return narrow(dtype, from, static_cast<uint16_t*>(data) + offset, count);
  float* to = static_cast<float*>(data) + offset;
  if (to != from) std::memcpy(to, from, count * sizeof(float));
}

// Which tile each value is kept in. It is the same for every thread.
struct Layout {
  Layout(const Pointwise& k, const Tiling& tiling) : buffers(k.slots + 1) {
    for (int line = 0; line < k.length; ++line) {
      const Statement& statement = k.program[line];
      const auto stays = [&](int source) { return source == Statement::kNumber || lasting[source]; };
      const bool is_load = statement.code == Code::load;
      lasting[line] =
          is_load ? is_repeated(k, k.inputs[statement.which]) : stays(statement.a) && stays(statement.b);
      value[line] = lasting[line] || is_load             ? buffers++
                    : statement.slot != Statement::kNone ? statement.slot
                                                         : k.slots;
      if (!is_load && (statement.a == Statement::kNumber || statement.b == Statement::kNumber))
        number[line] = buffers++;
      for (const int source : {statement.a, statement.b}) {
        if (source != Statement::kNumber) ++reads[source];
      }
    }
    floats = tiling.floats();
  }

  static bool is_repeated(const Pointwise& k, const Pointwise::Operand& input) {
    for (int axis = 0; axis < kAxes; ++axis) {
      if (k.extents[axis] > 1 && input.strides[axis] == 0) return true;
    }
    return false;
  }

  int buffers;
  int64_t floats;
  std::array<int, Pointwise::kMaxStatements> value = {};
  std::array<int, Pointwise::kMaxStatements> number = {};  // 0 for none.
  std::array<int, Pointwise::kMaxStatements> reads = {};
  // A value that depends on repeated inputs alone has a buffer to itself, and is not computed again until
  // they move on: the sigmoid in x * sigmoid(gate) costs once an image.
  std::array<bool, Pointwise::kMaxStatements> lasting = {};
};

// One thread's run over some tiles.
class Interpreter {
 public:
  Interpreter(const Pointwise& k, const Layout& layout) : k_(k), layout_(layout) {
    thread_local std::vector<float> memory;
    const size_t floats = layout.buffers * layout.floats + kLine / sizeof(float);
    if (memory.size() < floats) memory.resize(floats);
    void* start = memory.data();
    size_t room = floats * sizeof(float);
    buffers_ = static_cast<float*>(std::align(kLine, room - kLine, start, room));
    last_offsets_.fill(-1);
    for (int line = 0; line < k.length; ++line) {
      if (layout.number[line] > 0) std::fill_n(buffer(layout.number[line]), kStrip, k.program[line].number);
    }
  }

  void clear_totals() const {
    for (const Pointwise::Operand& output : std::span(k_.outputs, k_.output_count)) {
      if (output.reduced) std::fill_n(buffer(output.slot), layout_.floats, k_.empty_total());
    }
  }

  // Loads and lasting values come first, so that they break no run of arithmetic.
  void run(const Tile& tile) {
    const bool resized = std::exchange(last_length_, tile.length()) != tile.length();
    actions_.clear();
    for (int line = 0; line < k_.length; ++line) {
      if (layout_.lasting[line]) {
        refresh(line, tile, resized);
      } else if (k_.program[line].code == Code::load) {
        plan_load(line, tile);
      }
    }
    in_registers_ = Statement::kNumber;
    for (int line = 0; line < k_.length; ++line) {
      if (!layout_.lasting[line] && k_.program[line].code != Code::load) plan_statement(line, tile);
      if (k_.program[line].output != Statement::kNone) plan_output(line, tile);
    }
    run_strips(k_, actions_, tile.length());
  }

  // Combines what is left apart within a tile. `first` is the first of the tiles that were run.
  void write_totals(const Tile& first, int groups, int group) const {
    const int rows = k_.reduces(kRows) ? 1 : first.rows;
    for (int index = 0; index < k_.output_count; ++index) {
      const Pointwise::Operand& output = k_.outputs[index];
      if (!output.reduced) continue;
      float* totals = buffer(output.slot);
      for (int row = rows; row < first.rows; ++row)
        accumulate(k_, totals, totals + row * first.columns, first.columns);
      for (int row = 0; k_.reduces(kColumns) && row < rows; ++row)
        totals[row] = fold(totals + row * first.columns, first.columns);
      const int count = k_.reduces(kColumns) ? rows : rows * first.columns;
      const int64_t offset = first.offset_in(output);
      if (groups == 1) {
        write_run(output.data, output.dtype, offset, count, totals);
      } else {
        write_run(k_.partials, DType::fp32, (index * groups + group) * k_.kept_elements() + offset, count,
                  totals);
      }
    }
  }

 private:
  float* buffer(int index) const { return buffers_ + index * layout_.floats; }

  Cursor scratch(int index) const { return {reinterpret_cast<std::byte*>(buffer(index)), 0}; }
  Cursor whole(int index) const { return {reinterpret_cast<std::byte*>(buffer(index)), sizeof(float)}; }

  static Cursor cursor(const Pointwise::Operand& operand, const Tile& tile) {
    return {address(operand, tile.offset_in(operand)), size_of(operand.dtype)};
  }

  Action computation(int line) const {
    const Statement& statement = k_.program[line];
    const auto operand = [&](int source) {
      return source == Statement::kNumber ? scratch(layout_.number[line]) : values_[source];
    };
    const Action::Kind kind =
        is_arithmetic(statement.code) ? Action::Kind::arithmetic : Action::Kind::function;
    return {kind, DType::fp32, statement, operand(statement.a), operand(statement.b), values_[line]};
  }

  // A lasting value fills a whole tile, and is kept until what it is made from changes.
  void refresh(int line, const Tile& tile, bool resized) {
    const Statement& statement = k_.program[line];
    values_[line] = whole(layout_.value[line]);
    if (statement.code == Code::load) {
      const Pointwise::Operand& input = k_.inputs[statement.which];
      const int64_t offset = tile.offset_in(input);
      changed_[line] = std::exchange(last_offsets_[line], offset) != offset || resized;
      if (changed_[line]) repeat(input, offset, tile, values_[line].at(0));
      return;
    }
    const auto moved = [&](int source) { return source != Statement::kNumber && changed_[source]; };
    changed_[line] = resized || moved(statement.a) || moved(statement.b);
    if (changed_[line]) actions_.push_back(computation(line));
  }

  static void repeat(const Pointwise::Operand& input, int64_t offset, const Tile& tile, float* to) {
    if (tile.columns == 1 && input.strides[kRows] > 0) return read_run(input, offset, tile.rows, to);
    for (int row = 0; row < tile.rows; ++row, to += tile.columns, offset += input.strides[kRows]) {
      if (input.strides[kColumns] == 1) {
        read_run(input, offset, tile.columns, to);
      } else {
        std::fill_n(to, tile.columns, read_element(input.dtype, input.data, offset));
      }
    }
  }

  // An fp32 tensor is read where it lies.
  void plan_load(int line, const Tile& tile) {
    const Pointwise::Operand& input = k_.inputs[k_.program[line].which];
    values_[line] = cursor(input, tile);
    if (input.dtype == DType::fp32) return;
    actions_.push_back(
        {Action::Kind::widen, input.dtype, {}, values_[line], {}, scratch(layout_.value[line])});
    values_[line] = actions_.back().y;
  }

  void plan_statement(int line, const Tile& tile) {
    const Statement& statement = k_.program[line];
    values_[line] =
        is_written_directly(line) ? cursor(k_.outputs[statement.output], tile) : scratch(layout_.value[line]);
    Action action = computation(line);
    const int held = std::exchange(in_registers_, is_arithmetic(statement.code) ? line : Statement::kNumber);
    if (is_arithmetic(statement.code) && held != Statement::kNumber &&
        (statement.a == held || statement.b == held)) {
      action.continues = true;
      action.reversed = statement.a != held;
      if (action.reversed) std::swap(action.a, action.b);
      actions_.back().stores = layout_.reads[held] > 1 || k_.program[held].output != Statement::kNone;
    }
    actions_.push_back(action);
  }

  bool is_written_directly(int line) const {
    const Statement& statement = k_.program[line];
    if (statement.output == Statement::kNone || statement.code == Code::load || layout_.lasting[line])
      return false;
    return !k_.outputs[statement.output].reduced && k_.outputs[statement.output].dtype == DType::fp32;
  }

  void plan_output(int line, const Tile& tile) {
    const Pointwise::Operand& output = k_.outputs[k_.program[line].output];
    if (is_written_directly(line)) return;
    in_registers_ = Statement::kNumber;
    actions_.push_back({output.reduced ? Action::Kind::accumulate : Action::Kind::store,
                        output.dtype,
                        {},
                        values_[line],
                        {},
                        output.reduced ? whole(output.slot) : cursor(output, tile)});
  }

  // By halves, which vectorises and rounds little.
  float fold(float* values, int count) const {
    for (; count > 1; count -= count / 2) accumulate(k_, values, values + count - count / 2, count / 2);
    return values[0];
  }

  const Pointwise& k_;
  const Layout& layout_;
  float* buffers_;
  int last_length_ = 0;
  std::array<Cursor, Pointwise::kMaxStatements> values_;
  std::array<int64_t, Pointwise::kMaxStatements> last_offsets_;
  std::array<bool, Pointwise::kMaxStatements> changed_;
  std::vector<Action> actions_;
  int in_registers_ = Statement::kNumber;  // The line that the last action computes, if that is arithmetic.
};

void finish_partials(const Pointwise& k, int groups) {
  const int64_t count = k.kept_elements();
  for (int index = 0; index < k.output_count; ++index) {
    const Pointwise::Operand& output = k.outputs[index];
    if (!output.reduced) continue;
    float* totals = k.partials + index * groups * count;
    for (int group = 1; group < groups; ++group) {
      for (int64_t i = 0; i < count; ++i) totals[i] = k.combine(totals[i], totals[group * count + i]);
    }
    write_run(output.data, output.dtype, 0, static_cast<int>(count), totals);
  }
}

}  // namespace

// A unit is a place to keep and a group's share of the tiles that are reduced into it. Units depend on the
// shape alone, so the number of threads changes no result.
void run(const Pointwise& k) {
  constexpr int64_t kTilesPerTask = 32;
  const Tiling tiling(k);
  const Layout layout(k, tiling);
  const int groups = static_cast<int>(std::min<int64_t>(k.groups(), ceil_div(tiling.reduced, kTilesPerTask)));
  const int64_t units = tiling.kept * groups;
  const int64_t units_per_task = ceil_div(kTilesPerTask * groups, tiling.reduced);
  parallel_for(ceil_div(units, units_per_task), [&](int64_t task) {
    Interpreter interpreter(k, layout);
    for (int64_t unit = task * units_per_task; unit < std::min(units, (task + 1) * units_per_task); ++unit) {
      const int64_t kept = unit / groups;
      const int group = static_cast<int>(unit % groups);
      const int64_t end = tiling.reduced * (group + 1) / groups;
      interpreter.clear_totals();
      for (int64_t item = tiling.reduced * group / groups; item < end; ++item)
        interpreter.run(Tile(k, tiling, kept, item));
      if (k.reduced_axes != 0) interpreter.write_totals(Tile(k, tiling, kept, 0), groups, group);
    }
  });
  if (groups > 1) finish_partials(k, groups);
}

}  // namespace kiln::kernels
