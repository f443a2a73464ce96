"""Print docs/settings.md: `python docs/generate_settings.py > docs/settings.md`."""

import json
from collections.abc import Iterator

from raysys.config import Section, Settings

OPENING = """# Settings

Give settings in a YAML file (`--config`), one by one (`--set train.workers=2`), or in Python
(`settings={"train.workers": 2}`). An unknown key is an error. This page is generated from `raysys/config/`.

| Setting | Default | Meaning |
|---|---|---|"""


def rows(section: Section, prefix: str = "") -> Iterator[str]:
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        if not isinstance(value, Section):
            yield f"| `{prefix}{name}` | `{json.dumps(value)}` | {field.description} |"
        elif field.description:
            changed = json.dumps(value.model_dump(exclude_defaults=True))
            yield f"| `{prefix}{name}` | `{changed}` | {field.description} |"
        else:
            yield from rows(value, f"{prefix}{name}.")


if __name__ == "__main__":
    print(OPENING, *rows(Settings()), sep="\n")
