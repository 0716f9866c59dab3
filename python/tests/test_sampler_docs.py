"""The examples in the guides print what their comments say."""

import re
import subprocess
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]


def first_example(page, language):
    return re.search(f"```{language}\n(.*?)```", (REPOSITORY / "docs" / page).read_text(), re.DOTALL)[1]


def test_the_python_example(library, capsys):
    example = first_example("sampler.md", "python")
    exec(example, {})
    assert example.endswith(f"# {capsys.readouterr().out}")


def test_the_c_example(library, tmp_path):
    example = first_example("c.md", "c")
    (tmp_path / "example.c").write_text(example)
    flags = ["-Wall", "-Werror", "-I", REPOSITORY / "libdraftgate", "-o", "example"]
    subprocess.run(["cc", *flags, "example.c", Path(library).resolve()], cwd=tmp_path, check=True)
    printed = subprocess.run([tmp_path / "example"], capture_output=True, text=True, check=True).stdout
    assert f"/* {printed.strip()} */" in example
