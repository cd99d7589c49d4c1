"""save_on_signal.py WORKERS SECONDS: reads batches, and after a signal reads on for SECONDS and saves."""

import signal
import sys
import time

import torch.utils.data

requests = []
batches = iter(torch.utils.data.DataLoader(range(10**6), num_workers=int(sys.argv[1])))
# The workers have started by now, and so have none of these handlers.
for number in signal.SIGTERM, signal.SIGUSR1:
    signal.signal(number, lambda number, _: requests.append(signal.Signals(number).name))


def read_for(seconds):
    for _ in range(int(seconds * 10)):
        next(batches)
        time.sleep(0.1)


read_for(0.2)
print("ready", flush=True)
request = None
while request != "SIGTERM":
    while not requests:
        read_for(0.1)
    request = requests.pop(0)
    read_for(float(sys.argv[2]) if request == "SIGTERM" else 0.5)
    print("saved after", request, *requests, flush=True)
