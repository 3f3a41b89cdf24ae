// croner keeps no state, so its runs are not durable.
"use strict";
const { Cron } = require("croner");

const timezone = "Europe/Berlin";

const work = {
  next(count) {
    const crons = ["*/5 * * * *", "30 4 * * *", "0 9 * * MON-FRI", "15 6 1 * *"].map(
      (text) => new Cron(text, { timezone }),
    );
    const start = process.cpuUsage();
    let sum = 0;
    for (let i = 1; i <= count; i++) {
      const time = crons[i % 4].nextRun(new Date((1800000000 + ((i * 7919) % 100000) * 601) * 1000));
      if (i <= 1000) sum += time.getTime() / 1000;
    }
    const { user, system } = process.cpuUsage(start);
    console.log(`done=${count} sum=${sum} seconds=${(user + system) / 1e6}`);
  },

  burst(count, due) {
    const clock = new Date(due * 1000).toLocaleTimeString("en-GB", { timeZone: timezone });
    const cron = `${clock.split(":").map(Number).reverse().join(" ")} * * *`;
    const lateness = [];
    function run() {
      if (lateness.push(Date.now() / 1000 - due) < count) return;
      const late = lateness[Math.ceil(count * 0.99) - 1];
      console.log(`done=${count} seconds=${lateness.at(-1)} late=${late}`);
      process.exit(0);
    }
    for (let i = 0; i < count; i++) new Cron(cron, { timezone }, run);

    const overran = Date.now() / 1000 - due + 0.1;
    if (overran > 0) {
      console.log(`overran=${overran}`);
      process.exit(0);
    }
  },
};

work[process.argv[2]](...process.argv.slice(3).map(Number));
