"""The Python package, installed from its wheel outside the checkout."""

import atexit
import functools
import shutil
import sys
import tempfile
from pathlib import Path

from harness import ROOT, run


@functools.cache
def python_project():
    """Its folder, which also holds the tests' applications."""
    folder = Path(tempfile.mkdtemp(prefix="headgate-python-"))
    atexit.register(shutil.rmtree, folder)
    # From a copy, since building writes beside the source.
    source = shutil.copytree(ROOT / "integrations/python", folder / "source")
    project = shutil.copytree(Path(__file__).parent / "python_apps", folder / "project")
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    run([*pip, "wheel", "--no-index", "--no-build-isolation", "--wheel-dir", folder, source])
    run([*pip, "install", "--no-index", "--target", project, *folder.glob("*.whl")])
    return project


def server_command(interface, application, port):
    """Uvicorn or Gunicorn, on an application of python_apps/."""
    start = ["env", f"PYTHONPATH={python_project()}", sys.executable, "-m"]
    if interface == "asgi":
        options = ["--port", port, "--no-proxy-headers", "--no-access-log", "--lifespan", "off"]
        return [*start, "uvicorn", application, *options, "--timeout-graceful-shutdown", 1]
    options = ["--threads", 16, "--worker-connections", 2000, "--graceful-timeout", 1]
    options += ["--limit-request-line", 8190, "--no-control-socket"]
    return [*start, "gunicorn", application, "--bind", f"127.0.0.1:{port}", *options]
