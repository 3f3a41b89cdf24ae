"""APScheduler with its SQLAlchemy store, which commits each job's next time as it starts the job."""
import math
import os
import queue
import sys
import time
from datetime import datetime

import pytz
from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
from apscheduler.schedulers.background import BackgroundScheduler

ZONE = pytz.timezone("Europe/Berlin")
starts = queue.SimpleQueue()


def run():
    starts.put(time.time())


def start_scheduler():
    state = os.environ["EVHOST_STATE"]
    if state.startswith("postgres:"):
        url = state.replace("postgres:", "postgresql:", 1)
    else:
        url = "sqlite:///" + state
    scheduler = BackgroundScheduler(
        jobstores={"default": SQLAlchemyJobStore(url, tablename=f"jobs_{os.getpid()}")},
        job_defaults={"misfire_grace_time": None},
        timezone=ZONE,
    )
    scheduler.start(paused=True)
    return scheduler


def burst(scheduler, count, due):
    at = datetime.fromtimestamp(due, ZONE)
    for _ in range(count):
        scheduler.add_job(run, "cron", hour=at.hour, minute=at.minute, second=at.second)
    if time.time() > due - 0.1:
        return print(f"overran={time.time() - due + 0.1}")
    scheduler.resume()
    lateness = sorted(starts.get() - due for _ in range(count))
    print(f"done={count} seconds={lateness[-1]} late={lateness[math.ceil(count * 0.99) - 1]}")


def ticks(scheduler, count, milliseconds):
    first, period = time.time() + 0.2, milliseconds / 1000
    scheduler.add_job(run, "interval", seconds=period, start_date=datetime.fromtimestamp(first, ZONE))
    scheduler.resume()
    for done in range(1, count + 1):
        print(f"done={done} late={(starts.get() - first) % period}")


if __name__ == "__main__":
    started = start_scheduler()
    {"burst": burst, "ticks": ticks}[sys.argv[1]](started, *map(int, sys.argv[2:]))
    started.shutdown()
