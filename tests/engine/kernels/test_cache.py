import errno
import json
import os
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import dynsys
from dynsys.engine import resources
from dynsys.engine.kernels import cache

RUN = "analyze --map gd -a trajectory --steps 3 --json"


def finished(running):
    output, errors = running.communicate()
    assert running.returncode == 0 and not errors, errors
    return json.loads(output)["analyses"]["trajectory"]["findings"]


def test_two_runs_share_the_cache_and_a_damaged_one_is_rebuilt(process, folder):
    environment = os.environ | {"DYNSYS_CACHE": str(folder / "cache")}
    first, second = map(finished, [process(RUN, env=environment) for _ in range(2)])
    compiled = max(folder.glob("cache/*.o"), key=lambda file: file.stat().st_size)
    written = compiled.stat().st_mtime_ns
    assert (
        finished(process(RUN, env=environment)) == first == second
        and compiled.stat().st_mtime_ns == written
    )
    contents = compiled.read_bytes()
    compiled.write_bytes(contents[:2000] + bytes(20_000) + contents[22_000:])
    assert finished(process(RUN, env=environment)) == first


def test_a_cache_that_cannot_be_written_is_done_without(process):
    assert finished(process(RUN, env=os.environ | {"DYNSYS_CACHE": f"{os.devnull}/cache"}))


def test_a_full_disk_gets_one_line_and_harms_nothing(cli, folder):
    resource = pytest.importorskip("resource")
    cli("analyze --map gd -a trajectory --steps 3 --out out")
    before = (folder / "out/trajectory.nc").read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
    try:
        result = cli("analyze --map gd -a trajectory --out out --overwrite")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result.exit_code == 2 and "cannot write" in result.stderr
    assert (folder / "out/trajectory.nc").read_bytes() == before and not list(folder.glob("out/.*"))


def test_editing_a_helper_never_reuses_the_old_kernel(process, write):
    write(
        "mine.py",
        "from helper import factor\n@dynsys.discrete_map(x=1)\ndef rule(x):\n    return factor() "
        "* x",
    )
    for factor in (0.3, 0.7):
        write("helper.py", f"def factor():\n    return {factor}")
        os.utime("helper.py", (1e9, 1e9))
        assert (
            process(
                f"sweep --map mine.py:rule --over x=1:2:640 --measure exponent --out {factor}"
            ).wait()
            == 0
        )
        assert 2.718281828459045 ** dynsys.load(str(factor)).exponent[0] == pytest.approx(factor)


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks(folder, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    cells = dynsys.sweep(dynsys.system("gd"), {"eta": [0.5]}, "w_mean", steps=5, out="run")
    assert cells.w_mean == 0.5


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/jobs/7", "jobs/memory.max"), ("4:memory:/jobs", "memory/jobs/memory.limit_in_bytes")],
)
def test_a_containers_memory_limit_counts(folder, monkeypatch, line, file):
    (folder / file).parent.mkdir(parents=True)
    (folder / file).write_text(f"{psutil.Process().memory_info().rss + 2**25}\n")
    (folder / "membership").write_text(f"{line}\n")
    monkeypatch.setattr(resources, "GROUPS", folder)
    monkeypatch.setattr(resources, "MEMBERSHIP", folder / "membership")
    assert dynsys.trajectory(dynsys.system("gd"), steps=100).status == "ok"
    with pytest.raises(dynsys.InputError, match="memory"):
        dynsys.trajectory(dynsys.system("gd"), steps=5_000_000)


def test_the_hash_covers_every_module_that_a_kernel_can_inline():
    inlined = [module for name, module in sys.modules.items() if name.startswith("dynsys.engine.")]
    hashed = set(cache.ENGINE.rglob("*.py"))
    assert len(inlined) > 3 and all(Path(module.__file__) in hashed for module in inlined)


@pytest.mark.parametrize("product", [np.matmul, lambda data, x: np.sum(data * x, axis=1)])
def test_a_loss_that_would_not_fit_in_memory_is_refused(product, monkeypatch):
    monkeypatch.setattr(resources, "_room_in_container", lambda: 2**24)
    data = np.random.default_rng(0).normal(size=(100, 40))
    loss = dynsys.loss(x0=np.ones(40))(lambda x: np.sum(product(data, x) ** 2))
    with pytest.raises(dynsys.InputError, match=r"operations would need.*torch_loss"):
        dynsys.trajectory(dynsys.system("gd", loss=loss), steps=1)
