import subprocess
import sys
from pathlib import Path


def test_the_example_runs_and_checks_itself():
    example = Path(__file__).resolve().parents[3] / "examples/sharded-weights.py"
    output = subprocess.run(
        [sys.executable, example], stdout=subprocess.PIPE, text=True, timeout=120, check=True
    ).stdout
    assert output.splitlines() == [f"step {step}: 4 workers have their columns" for step in (1, 2, 3)]
