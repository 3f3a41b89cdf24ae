// Lines are split by hand and read as latin1, which is faster than readline and than UTF-8.
"use strict";

const work = {
  lines() {
    let rest = "";
    let done = 0;
    let bytes = 0;
    process.stdin.setEncoding("latin1");
    process.stdin.on("data", (chunk) => {
      let from = 0;
      for (let end; (end = chunk.indexOf("\n", from)) >= 0; from = end + 1, rest = "") {
        const line = rest + chunk.slice(from, end);
        done++;
        bytes += line.length;
      }
      rest += chunk.slice(from);
    });
    process.stdin.on("end", () => console.log(`done=${done} bytes=${bytes}`));
  },

  async exec(count, megabytes) {
    const execFile = require("node:util").promisify(require("node:child_process").execFile);
    const heap = Array.from({ length: megabytes * 16 }, () => new Array(8192).fill(0.5));
    const start = performance.now();
    let done = 0;
    for (; done < count; done++) {
      const { stdout, stderr } = await execFile("/bin/true");
      if (stdout || stderr) throw new Error("unexpected output");
    }
    console.log(`done=${done} seconds=${(performance.now() - start) / 1000} blocks=${heap.length}`);
  },

  // The replies to one chunk go out in one write.
  echo() {
    const server = require("node:net").createServer({ noDelay: true }, (client) => {
      let rest = "";
      client.on("error", () => {});
      client.on("data", (chunk) => {
        const data = rest + chunk.toString("latin1");
        let reply = "";
        let from = 0;
        for (let end; (end = data.indexOf("\n", from)) >= 0; from = end + 1) {
          reply += data.slice(from, end + 1);
        }
        rest = data.slice(from);
        client.write(reply, "latin1");
      });
    });
    server.listen(0, "127.0.0.1", 4096, () => console.log(`port=${server.address().port}`));
  },

  async http(count, atOnce, port) {
    const url = `http://127.0.0.1:${port}/`;
    let started = 0;
    let done = 0;
    async function fetchSome() {
      while (started++ < count) {
        const response = await fetch(url);
        const body = await response.text();
        if (response.status !== 200 || body !== "hello, world\n") throw new Error("wrong response");
        done++;
      }
    }
    await Promise.all(Array.from({ length: atOnce }, fetchSome));
    console.log(`done=${done}`);
    process.exit(0);
  },
};

work[process.argv[2]](...process.argv.slice(3).map(Number));
