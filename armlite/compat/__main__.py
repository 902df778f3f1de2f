"""Run a program that is written for ONNX Runtime or LiteRT on armlite, without editing it."""

import argparse
import logging
import os
import runpy
import shutil
import sys

from armlite.compat import install, loading


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m armlite.compat",
        usage="%(prog)s [options] (SCRIPT | -m MODULE) [ARGUMENT ...]",
        description=__doc__,
        allow_abbrev=False,
    )
    parser.add_argument(
        "--backends", type=lambda text: text.split(","), help="such as opencl,reference"
    )
    parser.add_argument("--precision", choices=("float32", "float16"))
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="a module to run")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="a file, or a command on PATH")
    options = vars(parser.parse_args())
    module, script = options.pop("module"), options.pop("script")
    if not (module or script):
        parser.error("give a SCRIPT, or -m MODULE")
    install(**{name: value for name, value in options.items() if value is not None})
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("armlite: %(message)s"))
    loading.logger.addHandler(handler)
    loading.logger.setLevel(logging.INFO)
    loading.logger.propagate = False
    sys.argv = [*(module or ()), *script]
    if module:
        runpy.run_module(module[0], run_name="__main__", alter_sys=True)
        return
    path = script[0] if os.path.exists(script[0]) else shutil.which(script[0])
    if path is None:
        parser.error(f"there is no file or command {script[0]!r}")
    sys.path[0] = os.path.dirname(os.path.realpath(path))  # As `python SCRIPT` has it.
    runpy.run_path(path, run_name="__main__")


if __name__ == "__main__":
    main()
