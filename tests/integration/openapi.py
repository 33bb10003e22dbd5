"""docs/openapi.yaml, and a check of requests and answers against it."""

import re

import jsonschema
import yaml

from harness import ROOT

DOCUMENT = yaml.safe_load((ROOT / "docs" / "openapi.yaml").read_text())
METHODS = {"get", "put", "post", "patch", "delete", "options"}
# Headers that belong to HTTP itself, and to CORS.
GENERAL = re.compile("Content-.*|Connection|Cache-Control|Access-Control-.*")


def resolved(node):
    """With references written out, and no room for members that a schema does not name."""
    if isinstance(node, list):
        return [resolved(item) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        _, _, section, name = node["$ref"].split("/")
        return resolved(DOCUMENT["components"][section][name])
    closed = {"additionalProperties": False} if "properties" in node else {}
    return closed | {key: resolved(value) for key, value in node.items()}


def operations_by_path(admin):
    return {
        path: {method: item[method] for method in item.keys() & METHODS}
        for path, item in resolved(DOCUMENT["paths"]).items()
        if ("servers" in item) == admin
    }


DECISION_PATHS = operations_by_path(admin=False)
ADMIN_PATHS = operations_by_path(admin=True)


def described_responses(paths):
    return {
        (path, method, status)
        for path, operations in paths.items()
        for method, operation in operations.items()
        for status in operation["responses"].keys() - {"default"}
    }


class Auditor:
    """Holds every answer to the document, and notes which of its responses have been seen."""

    def __init__(self, paths):
        self.paths = paths
        self.seen = set()

    def path_of(self, target):
        asked = target.partition("?")[0]
        (path,) = (it for it in self.paths if re.fullmatch(re.sub("{.*}", "[^/]+", it), asked))
        return path

    def ask(self, server, method, target, body=None, headers=None):
        answer = server.request(method, target, body, headers)
        path, status = self.path_of(target), str(answer.status)
        operation = self.paths[path][method.lower()]
        self.seen.add((path, method.lower(), status))
        if answer.status == 200 and isinstance(body, dict):
            media = operation["requestBody"]["content"]["application/json"]
            jsonschema.validate(body, media["schema"])
        described = operation["responses"].get(status, operation["responses"]["default"])
        self.check_headers(answer, described.get("headers", {}))
        if "content" not in described or "Headgate-Problem" in answer.headers:
            assert answer.body == b""
            return answer
        media_type = answer.headers.get_content_type()
        if schema := described["content"][media_type].get("schema"):
            value = answer.json if media_type.endswith("json") else answer.body.decode()
            jsonschema.validate(value, schema)
        return answer

    @staticmethod
    def check_headers(answer, described):
        assert all(name in answer.headers for name, it in described.items() if it.get("required"))
        for name, value in answer.headers.items():
            if not GENERAL.fullmatch(name):
                schema = described[name]["schema"]
                jsonschema.validate(
                    int(value) if schema.get("type") == "integer" else value, schema
                )
