// The functors of the rules that kiln ships.
#pragma once

#include "kiln/rules.h"
#include "kiln/rules/ademamix.h"
#include "kiln/rules/adopt.h"
#include "kiln/rules/cautious.h"
#include "kiln/rules/muon.h"
#include "kiln/rules/normed_muon.h"
#include "kiln/rules/prodigy.h"
#include "kiln/rules/schedule_free.h"
#include "kiln/rules/soap.h"
