// A strict stand-in for the part of AscendC that the kernels use. It has the types and limits of a 910B, which are the
// narrower ones, and the 950's behaviour where that differs. It is written from the behaviour that Huawei's documents
// and sources state, and shares no code with CANN.
#pragma once
#include "arithmetic.h"
#include "copies.h"
#include "reductions.h"
#include "selection.h"
