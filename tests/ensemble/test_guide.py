import re
from pathlib import Path

GUIDE = Path(__file__).parents[2] / "docs" / "guide.md"


def test_the_guide_shows_what_its_examples_print(capsys):
    text, namespace = GUIDE.read_text(encoding="utf-8"), {}
    pairs = re.findall(r"```python\n(.*?)```\s+```text\n(.*?)```", text, re.S)
    assert len(pairs) == text.count("```python") > 0
    for example, shown in pairs:
        exec(example, namespace)
        assert capsys.readouterr().out == shown
