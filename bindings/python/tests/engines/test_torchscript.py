"""Marks and hooks under TorchScript, which torch 2.16 no longer has."""

import marks
import pytest


@pytest.mark.parametrize("mark", ["decorator", "handler"])
def test_torch_jit_script_compiles_the_function(program, mark):
    source = """
        import torch
        def make():
            @mark
            def helper(x: torch.Tensor, scale: float = 2.0): return torch.relu(x) * scale
            @mark
            def outer(x: torch.Tensor): return helper(x) + 1
            return outer
        outer = make()
        class Model(torch.nn.Module):
            @mark
            def forward(self, x: torch.Tensor, shift: int = 3): return outer(x) + shift
        print([int(torch.jit.script(it)(torch.ones(()))) for it in (outer, Model())])
    """
    assert marks.run(program, mark, source).stdout == "[3, 6]\n"
