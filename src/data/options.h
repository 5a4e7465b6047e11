#pragma once

#include "kiln/augmentation.h"
