// What the peers share. Their state is in EVHOST_STATE too, and evhost.lua describes the work.
"use strict";
const { setTimeout: sleep } = require("node:timers/promises");

const BATCH = 10000;

// Seconds on a clock that all processes share.
const now = () => Number(process.hrtime.bigint()) / 1e9;

async function enqueueBatches(count, enqueueAll) {
  for (let first = 1; first <= count; first += BATCH) {
    const length = Math.min(BATCH, count - first + 1);
    await enqueueAll(Array.from({ length }, (_, index) => ({ n: first + index })));
  }
  console.log(`done=${count}`);
}

// `start(run, recorded)` starts a worker, and gives a function that stops it.
async function drain(count, start) {
  let [done, sum, first, last] = [0, 0, null, now()];
  const stop = await start(
    (payload) => {
      first ??= now();
      sum += payload.n;
    },
    () => {
      done++;
      last = now();
    },
  );
  while (done < count && now() < last + 2) await sleep(100);
  await stop();
  console.log(`done=${done} sum=${sum}`);
  if (first) console.log(`first=${first} last=${last} rate=${done / (last - first)}`);
}

async function shareOut(count, tasks, fn) {
  let [done, sum] = [0, 0];
  const start = now();
  async function task(_, index) {
    for (let n = index + 1; n <= count; n += tasks) {
      const result = await fn(n);
      done++;
      sum += result;
    }
  }
  await Promise.all(Array.from({ length: tasks }, task));
  console.log(`done=${done} sum=${sum} seconds=${now() - start}`);
}

async function main(work) {
  await work[process.argv[2]](...process.argv.slice(3).map(Number));
  process.exit(0);
}

module.exports = { state: process.env.EVHOST_STATE, now, sleep, enqueueBatches, drain, shareOut, main };
