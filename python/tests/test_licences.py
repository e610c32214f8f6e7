import email
from pathlib import Path

import pytest


def test_the_wheel_carries_the_licences_of_what_is_compiled_into_it(tmp_path, monkeypatch):
    build = pytest.importorskip("scikit_build_core.build")
    monkeypatch.chdir(Path(__file__).parents[2])
    info = tmp_path / build.prepare_metadata_for_build_wheel(str(tmp_path))
    listed = email.message_from_bytes((info / "METADATA").read_bytes()).get_all("License-File", [])
    assert {Path(name).stem for name in listed} == set("LICENSE fmt nanobind robin-map xsimd xtensor xtl".split())
    assert all("Copyright" in (info / "licenses" / name).read_text("utf-8") for name in listed)
