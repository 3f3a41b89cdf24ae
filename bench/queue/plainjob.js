// plainjob sets `synchronous = NORMAL`, so its commits are not synced.
"use strict";
const Database = require("better-sqlite3");
const { state, enqueueBatches, drain, shareOut, main } = require("./common");

const logger = { error: console.error, warn() {}, info() {}, debug() {} };

import(require.resolve("plainjob")).then(({ better, defineQueue, defineWorker }) => {
  const queue = defineQueue({ connection: better(new Database(state)), logger });

  return main({
    fill: (count) => enqueueBatches(count, (payloads) => queue.addMany("work", payloads)),

    drain: (count) =>
      drain(count, (work, onCompleted) => {
        const run = (job) => work(JSON.parse(job.data));
        const worker = defineWorker("work", run, { queue, logger, onCompleted });
        worker.start();
        return () => worker.stop();
      }),

    enqueue: (count, tasks) => shareOut(count, tasks, (n) => queue.add("work", { n }).id && n),
  });
});
