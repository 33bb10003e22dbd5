"""The Debian package and `cmake --install`, on a host whose files are a throwaway copy."""

import subprocess
from contextlib import contextmanager

import pytest

import needs
from harness import BUILD, PATIENCE_S, ROOT, run, wait_until
from traffic import edge_config

DENIED = "203.0.113.7"
# An empty /run also hides this machine's systemd from the package's scripts.
SET_UP = """
mount -t tmpfs tmpfs /run && mount -t tmpfs tmpfs "$1"
for folder in etc usr var; do
  mkdir "$1/$folder" "$1/$folder.work"
  layers="lowerdir=/$folder,upperdir=$1/$folder,workdir=$1/$folder.work"
  mount -t overlay -o "$layers" overlay /$folder
done
rm -rf /etc/headgate /var/lib/headgate /etc/dpkg/dpkg.cfg.d/*
"""


@pytest.fixture(scope="module")
def package():
    needs.root()
    needs.program("dpkg-shlibdeps")
    return run([ROOT / "scripts/package"], timeout=1800).stdout.strip()


@pytest.fixture
def host(wire, tmp_path):
    wire.server.run("sh", "-ec", SET_UP, "sh", tmp_path)
    return wire.server


@contextmanager
def running(host, executable):
    """With every path at its default."""
    with host.spawn(executable, "run", stdin=subprocess.DEVNULL) as process:
        try:
            wait_until(
                lambda: not host.run(executable, "status", check=False).returncode, "a start"
            )
            yield
        finally:
            process.terminate()
        assert process.wait(PATIENCE_S) == 0


def configure(host):
    host.run("install", "-D", "/dev/stdin", "/etc/headgate/headgate.yaml", input=edge_config())


def test_the_package_is_installed_upgraded_and_removed(package, wire, host):
    host.run("dpkg", "--install", package)
    assert wire.attached() is None
    host.run("/usr/bin/headgate", "validate")
    assert (
        "ExecStart=/usr/bin/headgate run"
        in host.run("cat", "/usr/lib/systemd/system/headgate.service").stdout
    )
    host.run("gzip", "--test", "/usr/share/man/man1/headgate.1.gz")

    configure(host)
    with running(host, "/usr/bin/headgate"):
        host.run("/usr/bin/headgate", "ban", DENIED)
        host.run("/usr/bin/headgate", "key", "add", "--id", "kept")
        assert (wire.arrivals(DENIED), wire.arrivals("198.51.100.8")) == (0, 20)

    host.run("dpkg", "--install", package)
    assert wire.arrivals(DENIED) == 0
    with running(host, "/usr/bin/headgate"):
        assert "kept" in host.run("/usr/bin/headgate", "key", "list").stdout
        assert wire.arrivals(DENIED) == 0

    host.run("dpkg", "--remove", "headgate")
    assert (wire.attached(), wire.arrivals(DENIED)) == (None, 20)
    assert host.run("ls", "/var/lib/headgate").stdout
    host.run("dpkg", "--purge", "headgate")
    assert host.run("test", "-e", "/var/lib/headgate", check=False).returncode == 1


def test_cmake_installs_what_runs_the_main_job(wire, host):
    host.run(needs.program("cmake"), "--install", BUILD)
    unit = host.run("cat", "/usr/local/lib/systemd/system/headgate.service").stdout
    assert "ExecStart=/usr/local/bin/headgate run" in unit
    configure(host)
    with running(host, "/usr/local/bin/headgate"):
        host.run("/usr/local/bin/headgate", "ban", DENIED)
        assert (wire.arrivals(DENIED), wire.arrivals("198.51.100.8")) == (0, 20)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("re", "reload replay reset restore"),
        ("key i", "import"),
        ("ban --f", "--file --for --force"),
    ],
)
def test_the_shell_completes(typed, offered):
    script = """source "$1"; shift; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _headgate; echo "${COMPREPLY[@]}" """
    completion = ROOT / "packaging/headgate.bash"
    done = run(["bash", "-c", script, "bash", completion, BUILD / "headgate", *typed.split()])
    assert done.stdout.strip() == offered
