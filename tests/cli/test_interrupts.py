import subprocess
import sys

SCRIPT = """
import signal
import numpy as np
from streamer.cli.interrupts import interrupt_outside_compiled_calls
from streamer.forecast.waits import BINS, EVEN_SHAPE, summarise

interrupt_outside_compiled_calls()
inputs = np.ones((5000, BINS), np.float32), EVEN_SHAPE[None], np.zeros(5000, np.int32), np.ones(1) / 2
summarise(*inputs)
signal.signal(signal.SIGPROF, signal.getsignal(signal.SIGINT))  # a timer stands in for the key
for _ in range(20):
    try:
        signal.setitimer(signal.ITIMER_PROF, 0.003)
        while True:
            summarise(*inputs)
            for _ in range(20_000):
                pass
    except KeyboardInterrupt:
        print("interrupted")
"""


def test_ctrl_c_during_a_compiled_loop_interrupts_as_it_does_elsewhere():
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + SCRIPT
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert (done.stdout.split(), done.stderr) == (["interrupted"] * 20, "")
