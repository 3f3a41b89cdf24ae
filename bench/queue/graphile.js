// graphile-worker deletes a job that has succeeded, so it keeps no history.
"use strict";
process.env.NO_LOG_SUCCESS = "1";
const { EventEmitter } = require("node:events");
const { Logger, makeWorkerUtils, run } = require("graphile-worker");
const { state, now, sleep, enqueueBatches, drain, shareOut, main } = require("./common");

const logger = new Logger(() => (level, message) => level === "error" && console.error(message));
// The settings of its own benchmark, but for a local queue of 5,000, which is faster than 500.
const BATCHED = {
  concurrentJobs: 24,
  maxPoolSize: 25,
  localQueue: { size: 5000 },
  completeJobBatchDelay: 0,
  failJobBatchDelay: 0,
};

function options(worker) {
  return { logger, preset: { worker: { connectionString: state, ...worker } } };
}

function startWorker(work, settings, events) {
  return run({ ...options(settings), taskList: { work }, parsedCronItems: [], events });
}

// With all its connections open, to keep that out of the time.
async function producer(maxPoolSize) {
  const utils = await makeWorkerUtils(options({ maxPoolSize }));
  await utils.migrate();
  const connect = () => utils.withPgClient((client) => client.query("SELECT 1"));
  await Promise.all(Array.from({ length: maxPoolSize }, connect));
  return utils;
}

main({
  async fill(count) {
    const utils = await producer(2);
    await enqueueBatches(count, (payloads) =>
      utils.addJobs(payloads.map((payload) => ({ identifier: "work", payload }))),
    );
  },

  drain: (count) =>
    drain(count, async (work, recorded) => {
      const runner = await startWorker(work, BATCHED, new EventEmitter().on("job:success", recorded));
      return () => runner.stop();
    }),

  // Batching is off, which gives the shortest delay.
  async listen(count) {
    const delays = [];
    const runner = await startWorker(({ sent }) => void delays.push(now() - sent), {});
    console.log("ready=1");
    while (delays.length < count) await sleep(100);
    await runner.stop();
    console.log(`done=${delays.length} late=${delays.join(" late=")}`);
  },

  async send(count, milliseconds) {
    const utils = await producer(2);
    for (let sent = 0; sent < count; sent++) {
      await sleep(milliseconds);
      await utils.addJob("work", { sent: now() });
    }
    console.log(`done=${count}`);
  },

  async enqueue(count, tasks) {
    const utils = await producer(10);
    await shareOut(count, tasks, async (n) => (await utils.addJob("work", { n })).payload.n);
  },
});
