#pragma once

#include "model.hpp"

// A trace is a point for each residue, [N, 3], in Å.

/// The trace whose distances best fit a prediction, laid on the chain's own if that has points.
pg::Tensor trace_of(const Prediction& prediction, const Example& example, const Chain& chain);

/// The chain's own.
pg::Tensor trace_of(const Chain& chain);

/// The root mean square distance from the chain's own, as they lie.
double rmsd(const pg::Tensor& trace, const Chain& chain);

/// A PDB file with an atom for each residue, under the chain's own names and numbers if it has any that fit.
std::string as_pdb(const pg::Tensor& trace, const Chain& chain);
