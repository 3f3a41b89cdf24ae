// A task is an async function, and a channel is made of promises.
"use strict";

const [name, count, size] = process.argv.slice(2).map((text, i) => (i ? Number(text) : text));
const BATCH = 10000;
let done = 0;
process.on("exit", () => console.log(`done=${done}`));

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

function tick() {
  done++;
}

function never() {
  throw new Error("a timer fired that should not have");
}

async function besideLiveTimers(step) {
  const live = [];
  for (let i = 1; i <= size; i++) live.push(setTimeout(never, (100 + (i % 50)) * 1000));
  for (let first = 1; first <= count; first += BATCH) {
    step(first, first + BATCH - 1, live);
    await new Promise(setImmediate);
  }
  for (const timer of live) clearTimeout(timer);
}

// A slot for one value is all that ping-pong needs.
class Channel {
  receiver = null;
  slot = null;

  send(value) {
    const receiver = this.receiver;
    this.receiver = null;
    if (receiver) receiver(value);
    else this.slot = value;
  }

  recv() {
    const value = this.slot;
    this.slot = null;
    return value ?? new Promise((resolve) => (this.receiver = resolve));
  }
}

const work = {
  timers_fire() {
    for (let i = 1; i <= count; i++) setTimeout(tick, ((i * 7919) % 50) + 1);
  },

  timers_cancel() {
    besideLiveTimers((first, last) => {
      for (let i = first; i <= last; i++, done++) {
        clearTimeout(setTimeout(never, (100 + (i % 50)) * 1000));
      }
    });
  },

  timers_reset() {
    besideLiveTimers((first, last, live) => {
      for (let i = first; i <= last; i++, done++) live[(i * 7919) % size].refresh();
    });
  },

  tasks_sleep() {
    async function sleeper(id) {
      for (let nap = 1; nap <= count / size; nap++, done++) await sleep(((id + nap) % 10) + 1);
    }
    for (let id = 1; id <= size; id++) sleeper(id);
  },

  // Like a spawned task, this starts when its creator returns, and can be joined.
  tasks_spawn() {
    const soon = Promise.resolve();
    for (let i = 0; i < count; i++) soon.then(tick);
  },

  async channel() {
    const ping = new Channel();
    const pong = new Channel();
    (async () => {
      for (let i = 0; i < count; i++) pong.send((await ping.recv()) + 1);
    })();
    for (let i = 0; i < count; i++) {
      ping.send(done);
      done = await pong.recv();
    }
  },

  // A chain of nextTick calls would shut out timers and I/O, which a chain of defers does not.
  defer() {
    setImmediate(function link() {
      if (++done < count) setImmediate(link);
    });
  },

  async sleep_error() {
    const lines = [];
    for (let i = 1; i <= count; i++, done++) {
      const wanted = (1000 + ((i * 7919) % 2000)) / 1000;
      const start = performance.now();
      await sleep(Math.ceil(wanted));
      lines.push(`late=${(performance.now() - start - wanted) / 1000}`);
    }
    console.log(lines.join("\n"));
  },

  // Node.js has no socketpair, so the pairs come from a Unix socket.
  async fd_ping_pong() {
    const net = require("node:net");
    const path = `\0evhost-bench-${process.pid}`;
    const bounce = (socket) =>
      socket.on("data", (data) => {
        done += data.length;
        if (done === count) process.exit(0);
        socket.write(data);
      });
    await new Promise((resolve) => net.createServer(bounce).listen(path, resolve));
    let socket;
    for (let i = 0; i <= size / 2; i++) {
      await new Promise((resolve) => bounce((socket = net.connect(path, resolve))));
      if (i % 100 === 0) await new Promise(setImmediate);
    }
    socket.write("x");
  },

  memory_timer() {
    for (let i = 1; i <= count; i++, done++) setTimeout(never, (100 + (i % 50)) * 1000);
    process.exit(0);
  },

  memory_task() {
    async function sleeper() {
      done++;
      await sleep(100000);
    }
    for (let i = 0; i < count; i++) sleeper();
    process.exit(0);
  },
};

work[name]();
