// Workflows are called directly, which is faster than through one of DBOS's queues.
"use strict";
const assert = require("node:assert");
const { DBOS } = require("@dbos-inc/dbos-sdk");
const { state, shareOut, main } = require("./common");

const STEPS = 10;

main({
  async steps(count, tasks) {
    let calls = 0;
    async function increment(value) {
      calls++;
      return value + 1;
    }
    const step = DBOS.registerStep(increment);
    const workflow = DBOS.registerWorkflow(async function work(payload) {
      let value = payload.n;
      for (let done = 0; done < STEPS; done++) value = await step(value);
      return value - STEPS;
    });
    DBOS.setConfig({
      name: "bench",
      systemDatabaseUrl: state,
      enableOTLP: false,
      logLevel: "error",
    });
    await DBOS.launch();
    await shareOut(count, tasks, (n) => workflow({ n }));
    assert.equal(calls, count * STEPS);
  },
});
