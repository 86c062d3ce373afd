// Publishes to Semel from the runtime that BullMQ's producer has: `node sink_producer.js PORT SINK_URL`.
const { randomUUID } = require("node:crypto");
const { Client } = require("undici");
const { serve, trickle } = require("./producing");

const [port, sinkUrl] = process.argv.slice(2);
const sink = new Client(sinkUrl);

async function publish({ path, headers, payload }) {
  const request = { method: "POST", path, headers: { ...headers, "idempotency-key": randomUUID() }, body: payload };
  const { statusCode, body } = await sink.request(request);
  await body.dump();
  if (statusCode !== 202) throw new Error(`the sink answered ${statusCode}`);
}

serve({ "/trickle": (order) => trickle(() => publish(order), order) }, port);
