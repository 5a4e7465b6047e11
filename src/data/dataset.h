#pragma once

#include "data/classes.h"
#include "kiln/dataset.h"
