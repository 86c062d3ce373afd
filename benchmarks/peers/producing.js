// What the producers share: they take the benchmark's orders as JSON over HTTP, and pace messages alike.
const { createServer } = require("node:http");
const { json } = require("node:stream/consumers");
const { setTimeout: sleep } = require("node:timers/promises");

// Seconds on CLOCK_MONOTONIC, which the receiver reads too.
const now = () => Number(process.hrtime.bigint()) / 1e9;

// Returns the time at which each message was handed to `publish`.
async function trickle(publish, { messages, pause }) {
  const times = [];
  while (times.length < messages) {
    await sleep(pause * 1000);
    times.push(now());
    await publish();
  }
  return times;
}

function serve(routes, port) {
  createServer(async (request, response) => {
    const order = request.method === "POST" ? await json(request) : undefined;
    response.end(JSON.stringify((await routes[request.url](order)) ?? null));
  }).listen(Number(port), "127.0.0.1");
}

module.exports = { now, serve, trickle };
