import os

import pytest
import torch

os.environ["LAYERNORM_TYPE"] = "torch"  # Protenix would otherwise build a CUDA extension.


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
