"""Installs the load generator and the peers, saying so first."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

PEERS = Path(__file__).parent / "peers"
# Inside the virtual environment: git ignores it, and unlike /tmp it is on a real disk, where fsync has a cost.
WORKSPACE = Path(sys.prefix) / "benchmarks"
PEER_PYTHON = WORKSPACE / "python/bin/python"
NODE_MODULES = WORKSPACE / "node/node_modules"
NGINX = "/usr/sbin/nginx"

# Each Debian package, and a program or file that shows that it is there.
DEBIAN_PACKAGES = {
    "redis-server": "redis-server",
    "wrk": "wrk",
    "nodejs": "node",
    "npm": "npm",
    "nginx": NGINX,
    "libnginx-mod-http-lua": "/usr/lib/nginx/modules/ngx_http_lua_module.so",
    "lua-nginx-redis": "/usr/share/lua/5.1/nginx/redis.lua",
    "lua-cjson": "/usr/share/lua/5.1/cjson/util.lua",
}


def install_tools():
    """Enough for a benchmark without peers."""
    _install_debian_packages()
    WORKSPACE.mkdir(exist_ok=True)


def install():
    install_tools()
    python, node = WORKSPACE / "python", NODE_MODULES.parent
    _install_pinned(
        PEERS / "requirements.txt",
        python,
        [sys.executable, "-m", "venv", python],
        [PEER_PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-r", "requirements.txt"],
    )
    _install_pinned(
        PEERS / "package.json",
        node,
        ["npm", "install", "--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"],
    )


def _install_debian_packages():
    missing = [name for name, sign in DEBIAN_PACKAGES.items() if not (shutil.which(sign) or _is_file(sign))]
    if not missing:
        return
    names = " ".join(missing)
    print(f"Missing: {names}. Installing them with apt.", file=sys.stderr)
    apt = [*(["sudo"] if os.geteuid() else []), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    advice = f"The benchmark needs Debian or Ubuntu, and: sudo apt-get install {names}"
    _run([*apt, "update"], advice)
    _run([*apt, "install", "-y", *missing], advice)


def _is_file(sign):
    return sign.startswith("/") and Path(sign).is_file()


def _install_pinned(pins, folder, *commands):
    """Run `commands` in a new `folder` beside a copy of `pins`, unless these very pins are installed there."""
    stamp = folder / "installed"
    if stamp.exists() and stamp.read_text() == pins.read_text():
        return
    print(f"Installing the peers of {pins.name} into {folder}.", file=sys.stderr)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    shutil.copy(pins, folder)
    for command in commands:
        _run(command, f"The benchmark needs the packages in {pins}.", folder)
    shutil.copy(pins, stamp)


def _run(command, advice, folder=None):
    try:
        subprocess.run(command, cwd=folder, check=True, stdout=sys.stderr)
    except (OSError, subprocess.CalledProcessError) as error:
        raise SystemExit(f"{error}\n{advice}") from None
