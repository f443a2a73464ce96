"""Check the KubeRay manifests in this folder against the CRDs of a KubeRay release, without a cluster.

    python cluster/check_crds.py kuberay/ray-operator/config/crd/bases/ray.io_ray{jobs,services}.yaml

It checks fields and types, and not the CRDs' CEL rules.
"""

import sys
from pathlib import Path
from typing import Any

import yaml
from jsonschema import Draft4Validator


def strict(schema: dict[str, Any]) -> dict[str, Any]:
    """Refusing the fields that Kubernetes would drop, such as those of a later release."""
    result = dict(schema)
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            result[key] = strict(schema[key])
    if "properties" in schema:
        result["properties"] = {name: strict(field) for name, field in schema["properties"].items()}
        result["additionalProperties"] = schema.get("x-kubernetes-preserve-unknown-fields", False)
    return result


def faults(crd: dict[str, Any]) -> list[str]:
    """Of the manifest of the CRD's kind."""
    path = Path(__file__).with_name(f"{crd['spec']['names']['kind'].lower()}.yaml")
    manifest = yaml.safe_load(path.read_text())
    versions = {f"{crd['spec']['group']}/{version['name']}": version for version in crd["spec"]["versions"]}
    schema = strict(versions[manifest["apiVersion"]]["schema"]["openAPIV3Schema"])
    return [f"{path.name}: {it.json_path}: {it.message}" for it in Draft4Validator(schema).iter_errors(manifest)]


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    found = [fault for name in sys.argv[1:] for fault in faults(yaml.safe_load(Path(name).read_text()))]
    print("\n".join(found) or "The manifests fit")
    sys.exit(bool(found))
