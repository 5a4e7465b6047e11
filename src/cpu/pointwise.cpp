// The CPU's interpreter of kernels/pointwise.h. A statement is a vector loop over a tile that stays in the
// L1 cache, and while one tile is computed, the next is fetched.
#include "kernels/pointwise.h"

#include <array>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "cpu/element.h"

namespace kiln::kernels {

using namespace cpu;

namespace {

constexpr int kAxes = Pointwise::kAxes;
constexpr int kRows = kAxes - 2;
constexpr int kColumns = kAxes - 1;
constexpr int kLine = 64;

// A tile is whole rows of the last two axes, or part of one long row.
struct Tiling {
  static constexpr int64_t kUsual = 512;

  explicit Tiling(const Pointwise& k) {
    const int64_t width = k.extents[kColumns];
    size.fill(1);
    size[kColumns] = width <= kTile ? width : kUsual;
    size[kRows] = width < kUsual ? std::min<int64_t>(kUsual / width, k.extents[kRows]) : 1;
    for (int axis = 0; axis < kAxes; ++axis) {
      count[axis] = ceil_div(k.extents[axis], size[axis]);
      (k.reduces(axis) ? reduced : kept) *= count[axis];
    }
  }

  int64_t floats() const { return ceil_div(size[kRows] * size[kColumns], 16) * 16; }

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
      value[line] = lasting[line] ? buffers++ : statement.slot != Statement::kNone ? statement.slot : k.slots;
      if (is_load && !lasting[line]) streams.push_back(&k.inputs[statement.which]);
      if (!is_load && (statement.a == Statement::kNumber || statement.b == Statement::kNumber))
        number[line] = buffers++;
    }
    for (const Pointwise::Operand& output : std::span(k.outputs, k.output_count)) {
      if (!output.reduced) streams.push_back(&output);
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
  // A value that depends on repeated inputs alone has a buffer to itself, and is not computed again until
  // they move on: the sigmoid in x * sigmoid(gate) costs once an image.
  std::array<bool, Pointwise::kMaxStatements> lasting = {};
  std::vector<const Pointwise::Operand*> streams;  // The operands with an element for each place.
};

// One thread's run over some tiles.
class Interpreter {
 public:
  Interpreter(const Pointwise& k, const Layout& layout) : k_(k), layout_(layout) {
    thread_local std::vector<float> memory;
    const size_t floats = layout.buffers * layout.floats + kLine / sizeof(float);
    if (memory.size() < floats) memory.resize(floats);
    buffers_ = memory.data() + -reinterpret_cast<uintptr_t>(memory.data()) % kLine / sizeof(float);
    last_offsets_.fill(-1);
    for (int line = 0; line < k.length; ++line) {
      if (layout.number[line] > 0)
        std::fill_n(buffer(layout.number[line]), layout.floats, k.program[line].number);
    }
  }

  void clear_totals() const {
    for (const Pointwise::Operand& output : std::span(k_.outputs, k_.output_count)) {
      if (output.reduced) std::fill_n(buffer(output.slot), layout_.floats, k_.empty_total());
    }
  }

  void run(const Tile& tile, const Tile& next) {
    const bool resized = std::exchange(last_length_, tile.length()) != tile.length();
    for (size_t i = 0; i < layout_.streams.size(); ++i)
      ahead_[i] = address(*layout_.streams[i], next.offset_in(*layout_.streams[i]));
    for (int line = 0; line < k_.length; ++line) {
      prefetch(next.length() * line / k_.length, next.length() * (line + 1) / k_.length);
      const Statement& statement = k_.program[line];
      if (statement.code == Code::load) {
        const int64_t offset = tile.offset_in(k_.inputs[statement.which]);
        changed_[line] = std::exchange(last_offsets_[line], offset) != offset || resized;
        if (changed_[line]) load(line, tile, offset);
      } else {
        const auto moved = [&](int source) { return source != Statement::kNumber && changed_[source]; };
        changed_[line] = resized || moved(statement.a) || moved(statement.b);
        if (changed_[line]) compute(line, tile);
      }
      if (statement.output != Statement::kNone) deliver(k_.outputs[statement.output], values_[line], tile);
    }
  }

  // Combines what is left apart within a tile. `first` is the first of the tiles that were run.
  void write_totals(const Tile& first, int groups, int group) const {
    const int rows = k_.reduces(kRows) ? 1 : first.rows;
    for (int index = 0; index < k_.output_count; ++index) {
      const Pointwise::Operand& output = k_.outputs[index];
      if (!output.reduced) continue;
      float* totals = buffer(output.slot);
      for (int row = rows; row < first.rows; ++row)
        accumulate(totals, totals + row * first.columns, first.columns);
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

  // A share for each statement, so that memory is busy all the while.
  void prefetch(int begin, int end) const {
    for (size_t i = 0; i < layout_.streams.size(); ++i) {
      const auto size = static_cast<int>(size_of(layout_.streams[i]->dtype));
      for (int byte = begin * size / kLine * kLine; byte + kLine <= end * size; byte += kLine)
        __builtin_prefetch(ahead_[i] + byte);
    }
  }

  void load(int line, const Tile& tile, int64_t offset) {
    const Pointwise::Operand& input = k_.inputs[k_.program[line].which];
    float* to = buffer(layout_.value[line]);
    values_[line] = to;
    const bool along_columns = input.strides[kColumns] == 1 || tile.columns == 1;
    if (along_columns && (tile.rows == 1 || input.strides[kRows] > 0)) {
      if (input.dtype != DType::fp32) return read_run(input, offset, tile.length(), to);
      values_[line] = reinterpret_cast<const float*>(address(input, offset));
      return;
    }
    for (int row = 0; row < tile.rows; ++row, to += tile.columns, offset += input.strides[kRows]) {
      if (along_columns) {
        read_run(input, offset, tile.columns, to);
      } else {
        std::fill_n(to, tile.columns, read_element(input.dtype, input.data, offset));
      }
    }
  }

  float* destination(int line, const Tile& tile) const {
    const uint8_t index = k_.program[line].output;
    const bool direct = index != Statement::kNone && !layout_.lasting[line] && !k_.outputs[index].reduced &&
                        k_.outputs[index].dtype == DType::fp32;
    if (!direct) return buffer(layout_.value[line]);
    return reinterpret_cast<float*>(address(k_.outputs[index], tile.offset_in(k_.outputs[index])));
  }

  void compute(int line, const Tile& tile) {
    const Statement& statement = k_.program[line];
    const auto operand = [&](int source) -> const float* {
      return source == Statement::kNumber ? buffer(layout_.number[line]) : values_[source];
    };
    const float* a = operand(statement.a);
    const float* b = operand(statement.b);
    float* y = destination(line, tile);
    values_[line] = y;
    const int length = tile.length();
    if (statement.code == Code::round) {
      uint16_t rounded[kTile];
      narrow(static_cast<DType>(statement.which), a, rounded, length);
      widen(static_cast<DType>(statement.which), rounded, y, length);
    } else if (statement.code == Code::own || statement.code == Code::own_gradient) {
      k_.own.on_cpu(k_.own, a, statement.code == Code::own ? nullptr : b, y, length);
    } else {
      interpret(statement, [=](auto f) {
#pragma omp simd
        for (int i = 0; i < length; ++i) y[i] = f(a[i], b[i]);
      });
    }
  }

  void deliver(const Pointwise::Operand& output, const float* values, const Tile& tile) const {
    if (output.reduced) return accumulate(buffer(output.slot), values, tile.length());
    write_run(output.data, output.dtype, tile.offset_in(output), tile.length(), values);
  }

  void accumulate(float* totals, const float* values, int count) const {
    if (k_.takes_maximum) {
      std::transform(totals, totals + count, values, totals, [](float a, float b) { return larger(a, b); });
    } else {
      std::transform(totals, totals + count, values, totals, std::plus());
    }
  }

  // By halves, which vectorises and rounds little.
  float fold(float* values, int count) const {
    for (; count > 1; count -= count / 2) accumulate(values, values + count - count / 2, count / 2);
    return values[0];
  }

  const Pointwise& k_;
  const Layout& layout_;
  float* buffers_;
  int last_length_ = 0;
  std::array<const float*, Pointwise::kMaxStatements> values_;
  std::array<int64_t, Pointwise::kMaxStatements> last_offsets_;
  std::array<bool, Pointwise::kMaxStatements> changed_;
  std::array<const std::byte*, 2 * Pointwise::kMaxOperands> ahead_;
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
  constexpr int64_t kTilesPerTask = 64;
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
      Tile tile(k, tiling, kept, tiling.reduced * group / groups);
      interpreter.clear_totals();
      for (int64_t item = tiling.reduced * group / groups + 1; item <= end; ++item) {
        const Tile next(k, tiling, kept + item / tiling.reduced, item % tiling.reduced);
        interpreter.run(tile, next);
        tile = next;
      }
      if (k.reduced_axes != 0) interpreter.write_totals(Tile(k, tiling, kept, 0), groups, group);
    }
  });
  if (groups > 1) finish_partials(k, groups);
}

}  // namespace kiln::kernels
