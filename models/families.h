#pragma once

#include "kiln/model.h"

namespace kiln::models {

ModelFamily resnets();
ModelFamily cifar_resnets();

}  // namespace kiln::models
