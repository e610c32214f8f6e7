#pragma once

#include "model.hpp"

// A trace is a point for each residue, [N, 3], in Å.

/// The trace whose distances best fit a prediction.
pg::Tensor trace_of(const Prediction& prediction, const Example& example);

/// The chain's own.
pg::Tensor trace_of(const Chain& chain);

/// `trace`, moved and turned, but never mirrored, to lie as near as it can to `target`.
pg::Tensor superposed(const pg::Tensor& trace, const pg::Tensor& target);

/// The root mean square distance between the two as they lie.
double rmsd(const pg::Tensor& trace, const pg::Tensor& target);

/// A PDB file with an atom for each residue, under the chain's own names and numbers if it has any that fit.
std::string as_pdb(const pg::Tensor& trace, const Chain& chain);
