"""Runs a program in a process of its own, free of the tests' threads."""

import subprocess
import sys

from serving import PATIENCE, clean_environment


def run_program(program, *arguments, status=0, env=None):
    """What it wrote to standard error."""
    command = [sys.executable, "-c", program, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, env=clean_environment(env))
    assert result.returncode == status, result.stderr[-3000:]
    return result.stderr
