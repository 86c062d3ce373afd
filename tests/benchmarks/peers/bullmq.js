// BullMQ as a webhook queue: `node bullmq.js producer|worker PORT REDIS_PORT [RECEIVER_URL]`.
// The benchmark gives its orders as JSON over HTTP.
const { randomUUID } = require("node:crypto");
const { createServer } = require("node:http");
const { json } = require("node:stream/consumers");
const { Queue, Worker } = require("bullmq");

const QUEUE = "events";
const MAX_IN_FLIGHT = 256; // an HttpSink's default
const [role, port, redisPort, receiverUrl] = process.argv.slice(2);
const connection = { host: "127.0.0.1", port: Number(redisPort) };

async function producer() {
  const queue = new Queue(QUEUE, { connection, defaultJobOptions: { removeOnComplete: true } });
  await queue.waitUntilReady();

  function addBulk(rows, payload) {
    const batch = randomUUID();
    const job = (_, row) => ({ name: "deliver", data: payload, opts: { jobId: `${batch}-${row}` } });
    return queue.addBulk(Array.from({ length: rows }, job));
  }

  async function publish({ seconds, connections, rows, payload }) {
    const now = () => performance.now() / 1000;
    const started = now();
    const latencies = [];
    async function produce() {
      for (let before = now(); before < started + seconds; before = now()) {
        await addBulk(rows, payload);
        latencies.push(now() - before);
      }
    }
    await Promise.all(Array.from({ length: connections }, produce));
    return { seconds: now() - started, latencies };
  }

  return {
    "/publish": publish,
    "/batch": async ({ rows, payload }) => (await addBulk(rows, payload)).length,
    "/suspend": ({ suspend }) => (suspend ? queue.pause() : queue.resume()),
    "/backlog": () => queue.getJobCountByTypes("waiting", "paused", "active", "delayed", "failed"),
  };
}

async function worker() {
  const { Pool } = require("undici");
  const receiver = new Pool(receiverUrl, { connections: MAX_IN_FLIGHT });
  async function deliver({ id, data }) {
    const request = { method: "POST", path: "/events", headers: { "idempotency-key": id }, body: data };
    const { statusCode, body } = await receiver.request(request);
    await body.dump();
    if (statusCode >= 300) throw new Error(`the receiver answered ${statusCode}`);
  }
  await new Worker(QUEUE, deliver, { connection, concurrency: MAX_IN_FLIGHT }).waitUntilReady();
  return {};
}

({ producer, worker })[role]().then((routes) => {
  createServer(async (request, response) => {
    const order = request.method === "POST" ? await json(request) : undefined;
    response.end(JSON.stringify((await routes[request.url](order)) ?? null));
  }).listen(Number(port), "127.0.0.1");
});
