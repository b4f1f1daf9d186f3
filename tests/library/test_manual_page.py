import re
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs/notebooks.md"


@pytest.mark.xdist_group("spark")
def test_the_examples_print_what_their_comments_say(spark, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL))
    # Spark's working folder is the one in which it started.
    exec(re.sub(r'parquet\("', f'parquet("{tmp_path}/', code), {"spark": spark})
    assert capsys.readouterr().out.splitlines() == re.findall(r"^print.*# (.*)", code, re.MULTILINE)
    assert (tmp_path / "calibrated/_SUCCESS").exists()
