import tomllib
from pathlib import Path

from packaging.requirements import Requirement

CHECKOUT = Path(__file__).parents[2]


def test_the_client_and_the_whole_can_share_an_environment():
    whole, client = (
        tomllib.loads((CHECKOUT / path).read_text())["project"] for path in ("pyproject.toml", "client/pyproject.toml")
    )
    assert (client["version"], client["requires-python"]) == (whole["version"], whole["requires-python"])
    assert {Requirement(line).name for line in client["dependencies"]} <= {
        Requirement(line).name for line in whole["dependencies"]
    }
