// The options that a model declares, and the values that a user gives them.
#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "kiln/flag.h"

namespace kiln {

/// A switch, a whole number, a number, or a word.
using OptionValue = std::variant<bool, int, double, std::string>;

struct ModelOption {
  enum class Affects {
    function,       ///< What the weights compute. It is stored with them.
    training,       ///< Training alone, as dropout does.
    first_weights,  ///< Only how training starts, so a resumed run cannot change it.
  };

  std::string name;   ///< "leaky_slope": what the model asks for, and what a checkpoint stores.
  OptionValue usual;  ///< The default, which also fixes the type.
  std::string help = {};
  Range range = {};                       ///< For numbers, ends included.
  std::vector<std::string> choices = {};  ///< For a word; empty allows any.
  Affects affects = Affects::function;
  /// Left out, it is "--leaky-slope". A switch's flag turns it from its default, so one that is on has
  /// "--no-".
  std::string flag = {};
};

/// What a model is built with. One from `find_model` sees a value for every option that it declares.
struct ModelOptions {
  int classes = 1000;
  std::map<std::string, OptionValue> values = {};

  // Each throws an Error if the model has not declared such an option of that type.
  bool is_on(const std::string& name) const;
  int whole_number(const std::string& name) const;
  float number(const std::string& name) const;
  const std::string& word(const std::string& name) const;
};

}  // namespace kiln
