"""A second opinion on ultralytics' first calls, whose window plain threads do not meet. It uses nothing of ortstress.

The first call pauses between storing its model and its device, and a second thread calls there.
"""

import linecache
import os
import sys
from concurrent.futures import ThreadPoolExecutor

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
from detection import make, samples

detect, (first, second, *_) = make(), samples()
outcomes = []


def pause(frame, event, _):
    if event == "line" and "self.device = " in linecache.getline(frame.f_code.co_filename, frame.f_lineno):
        with ThreadPoolExecutor(1) as pool:
            outcomes.append(pool.submit(detect, second).exception())
    return pause if frame.f_code.co_name == "setup_model" else None


sys.settrace(pause)
detect(first)
print(f"the second call ended with {outcomes}")
