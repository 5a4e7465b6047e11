#pragma once

#include "kiln/random.h"
