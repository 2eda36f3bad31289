"""A server's worker: `worker.py LOGDIR SEED INTERVAL`. It measures until its input is closed.

At the end it prints the values that it observed. Release 1.0 ran it for written_by_1.0/.
"""

import asyncio
import json
import random
import sys

from asynclog import Aggregator, AsyncEventWriter


async def main(logdir, seed, interval):
    rng, values = random.Random(seed), []
    stopped = asyncio.ensure_future(asyncio.to_thread(sys.stdin.read))
    async with (
        AsyncEventWriter(f"{logdir}/worker-{seed}") as writer,
        Aggregator(writer, interval=interval) as metrics,
    ):
        metrics.gauge("queue", 3)
        while not (values and stopped.done()):
            values.append(seed * rng.lognormvariate(0, 2))
            metrics.observe("seconds", values[-1])
            metrics.count("requests")
            await asyncio.sleep(0.01 * seed)
    print(json.dumps(values))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int(sys.argv[2]), float(sys.argv[3])))
