"""compile_at_once.py JOBS THREADS: compiles each (text, flag) in this process, and prints its module's digest."""

import hashlib
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import amdaie

amdaie.enable()

from iree.compiler.api import Output, Session, Source  # noqa: E402

threads = int(sys.argv[2])
start = threading.Barrier(threads)


def digest(job):
    text, flag = job
    session = Session()
    session.set_flags("--iree-hal-target-backends=amd-aie", "--iree-amdaie-cpu-fallback=false", flag)
    invocation, output = session.invocation(), Output.open_membuffer()
    invocation.enable_console_diagnostics()
    start.wait(timeout=300)
    assert invocation.parse_source(Source.wrap_buffer(session, text.encode())) and invocation.execute()
    invocation.output_vm_bytecode(output)
    return hashlib.sha256(output.map_memory()).hexdigest()


with ThreadPoolExecutor(threads) as pool:
    print(*pool.map(digest, json.loads(Path(sys.argv[1]).read_text())))
