"""Checks the manifests on stdin against the schemas of Kubernetes and KEDA. Unknown fields are errors."""

import sys

import kubernetes_validate
import yaml
from cloudcoil.models.keda.v1alpha1 import ScaledObject

KUBERNETES_VERSION = "1.34"

manifests = list(yaml.safe_load_all(sys.stdin))
if not manifests:
    sys.exit("no manifests on stdin")
for manifest in manifests:
    if manifest["kind"] == "ScaledObject":
        ScaledObject.model_validate(manifest, extra="forbid")
    else:
        kubernetes_validate.validate(manifest, KUBERNETES_VERSION, strict=True)
print(f"{len(manifests)} manifests are valid")
