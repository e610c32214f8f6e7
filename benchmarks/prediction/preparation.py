"""Writes all that `boltz predict` reads, so that it downloads nothing."""

import dataclasses
import pickle
import random
from pathlib import Path
from unittest.mock import patch

import torch
from biotite.interface.rdkit import to_mol
from biotite.structure.info import residue
from boltz import main as boltz
from boltz.data import const
from boltz.model.layers import initialize
from boltz.model.models.boltz2 import Boltz2
from omegaconf import OmegaConf
from pytorch_lightning import __version__ as lightning_version
from rdkit import Chem
from workload import Workload

AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"


def write_molecules(folder: Path) -> None:
    """The 21 residues that Boltz loads for a protein, from the copy of the CCD in Biotite."""

    Chem.SetDefaultPickleProperties(Chem.PropertyPickleOptions.AllProps)
    folder.mkdir(parents=True, exist_ok=True)
    for name in const.canonical_tokens:
        atoms = residue(name)
        molecule = to_mol(atoms, kekulize=True)
        Chem.SanitizeMol(molecule)
        Chem.AssignStereochemistryFrom3D(molecule)
        for atom, atom_name in zip(molecule.GetAtoms(), atoms.atom_name):
            atom.SetProp("name", str(atom_name))
            atom.SetProp("leaving_atom", str(int(atom_name == "OXT")))
        (folder / f"{name}.pkl").write_bytes(pickle.dumps(Chem.RemoveHs(molecule)))


def write_checkpoint(path: Path, depths: dict[str, int], widths: dict[str, int]) -> None:
    """Boltz-2 with random weights. Layers that start at zero get small weights, so that every stage matters."""

    flags = [
        "bond_type_feature",
        "fix_sym_check",
        "cyclic_pos_enc",
        "use_templates",
        "use_templates_v2",
        "predict_bfactor",
    ]
    embedder_flags = ["add_mol_type_feat", "add_method_conditioning", "add_modified_flag", "add_cyclic_flag"]
    settings = {
        **{**widths, "num_bins": 64, "atom_feature_dim": 388},
        **{"alpha_pae": 1.0, "validate_structure": False, **dict.fromkeys(flags, True)},
        "validation_args": {},
        "diffusion_loss_args": {},
        "embedder_args": {"atom_encoder_depth": 3, "atom_encoder_heads": 4, **dict.fromkeys(embedder_flags, True)},
        "template_args": {"template_dim": 64, "template_blocks": depths["template_blocks"]},
        "msa_args": dataclasses.asdict(boltz.MSAModuleArgs(msa_blocks=depths["msa_blocks"])),
        "pairformer_args": dataclasses.asdict(boltz.PairformerArgsV2(num_blocks=depths["blocks"])),
        "diffusion_process_args": dataclasses.asdict(boltz.Boltz2DiffusionParams()),
        "score_model_args": {
            **{"atom_encoder_depth": 3, "atom_encoder_heads": 4, "atom_decoder_depth": 3, "atom_decoder_heads": 4},
            **{"token_transformer_depth": depths["token_layers"], "token_transformer_heads": 16},
            "conditioning_transition_layers": 2,
        },
        "confidence_model_args": {
            **dict.fromkeys(["add_s_to_z_prod", "add_s_input_to_s", "add_z_input_to_z"], True),
            "pairformer_args": {"num_blocks": depths["confidence_blocks"], "num_heads": 16, "dropout": 0.0},
            "confidence_args": {"use_separate_heads": True},
        },
        "training_args": OmegaConf.create(
            {"max_lr": 0.0, "weight_decay": 0.0, "diffusion_multiplicity": 1, "recycling_steps": 3}
        ),
    }
    torch.manual_seed(0)
    # SciPy's is slow.
    with patch.object(initialize, "trunc_normal_init_", lambda x, **_: x.data.normal_(std=x.shape[-1] ** -0.5)):
        model = Boltz2(**settings)
    with torch.no_grad():
        for x in model.parameters():
            if (x == x.flatten()[0]).all():
                x += torch.randn_like(x) * (0.3 * x.shape[-1] ** -0.5 if x.dim() > 1 else 0.05)
    checkpoint = {"state_dict": model.state_dict(), "hyper_parameters": settings}
    torch.save(checkpoint | {"pytorch-lightning_version": lightning_version}, path)
    print(f"Wrote a checkpoint of {sum(x.numel() for x in model.parameters()) / 1e6:.0f} M parameters")


def write_input(workload: Workload) -> None:
    rng = random.Random(0)
    sequence = "".join(rng.choices(AMINO_ACIDS, k=workload.residues))
    path = workload.input
    if workload.msa:
        mutants = (
            "".join(x if rng.random() < 0.6 else rng.choice(AMINO_ACIDS + "-") for x in sequence)
            for _ in range(workload.msa - 1)
        )
        path.with_suffix(".a3m").write_text("".join(f">{i}\n{row}\n" for i, row in enumerate([sequence, *mutants])))
    msa = path.with_suffix(".a3m") if workload.msa else "empty"
    path.write_text(
        f"version: 1\nsequences:\n  - protein:\n      id: A\n      sequence: {sequence}\n      msa: {msa}\n"
    )


def prepare(workload: Workload) -> None:
    write_molecules(workload.cache / "mols")
    for name in ("mols.tar", "boltz2_aff.ckpt", "boltz2_conf.ckpt"):  # Boltz downloads whichever is absent.
        (workload.cache / name).touch()
    if not workload.checkpoint.exists() or not workload.checkpoint.stat().st_size:
        partial = workload.checkpoint.with_suffix(".partial")
        write_checkpoint(partial, workload.depths, workload.widths)
        partial.replace(workload.checkpoint)
    write_input(workload)
