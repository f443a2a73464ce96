import os
import shutil
from pathlib import Path

from raysys.model.folder import open_model
from raysys.serving.copies import keep, reference, sweep


def test_the_hidden_links_of_an_earlier_release_become_a_visible_copy_or_go(tmp_path):
    folder = shutil.copytree(Path(__file__).parent.parent / "released" / "40172c4" / "model", tmp_path / "model")
    model = reference(open_model(folder))
    shutil.copytree(folder, tmp_path / f".raysys-service-{model.name}", copy_function=os.link)
    (tmp_path / ".raysys-service-forgotten").mkdir()
    shutil.rmtree(folder)
    sweep([model], [model], "service")
    assert keep(model, "service").manifest.name == model.name
    assert [path.name for path in tmp_path.iterdir()] == [f"raysys-copy-service-{model.name}"]
