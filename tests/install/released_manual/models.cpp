// The block is a whole program.
#include "models_0.h"
