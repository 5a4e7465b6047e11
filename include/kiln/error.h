#pragma once

#include <stdexcept>

namespace kiln {

/// What kiln throws. The message is written for the user, and names the file, flag or layer at fault.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace kiln
