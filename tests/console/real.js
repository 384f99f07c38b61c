// Three Apache Kafka brokers that enforce ACLs, an Apicurio registry, and a proxy with TLS, all on loopback.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { request } from "node:http";
import { createServer } from "node:https";
import { tmpdir } from "node:os";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { test as base, run } from "./queue.js";
import { Program, Stage } from "./stage.js";

const KAFKA = fileURLToPath(new URL("../kafka/", import.meta.url));
const PORT = Number(process.env.KAFKA_BASE_PORT ?? 27092);

const SCHEMA = JSON.stringify({
  type: "record",
  name: "Payment",
  fields: [
    { name: "id", type: "string" },
    { name: "account", type: "string" },
    { name: "cents", type: "long" },
  ],
});

/**
 * Runs the launcher of tests/kafka on this cluster, and gives what it printed.
 * @param {string[]} args
 */
export async function kafka(...args) {
  const env = { ...process.env, KAFKA_BASE_PORT: String(PORT), KAFKA_DIR: `${tmpdir()}/kafka-console-${PORT}` };
  return (await run(`${KAFKA}kafka`, args, { env })).stdout.trim();
}

/**
 * Waits until a registry that has just been started listens, and registers the payments' schema.
 * @param {import("node:stream").Readable} log
 */
async function register(log) {
  let origin;
  for await (const line of createInterface(log)) {
    origin = /Listening on: (\S+)/.exec(line)?.[1];
    if (origin) break;
  }
  if (!origin) throw new Error("Apicurio ended before it listened");
  log.resume();
  const url = `${origin}/apis/ccompat/v7`;
  const answer = await fetch(`${url}/subjects/payments-value/versions`, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ schema: SCHEMA }),
  });
  return { SCHEMA_REGISTRY_URL: url, SCHEMA_ID: String((await answer.json()).id) };
}

/**
 * Serves a console over TLS, passing `Host` on as the manual asks.
 * @param {string} target
 */
export async function tlsProxy(target) {
  const dir = await mkdtemp(`${tmpdir()}/klamm-proxy-`);
  const subject = ["-subj", "/CN=127.0.0.1", "-newkey", "rsa:2048", "-nodes", "-days", "1"];
  await run("openssl", ["req", "-x509", ...subject, "-keyout", `${dir}/key`, "-out", `${dir}/cert`]);
  const [key, cert] = await Promise.all([readFile(`${dir}/key`), readFile(`${dir}/cert`)]);
  await rm(dir, { recursive: true });
  const server = createServer({ key, cert }, (asked, answer) => {
    const options = { path: asked.url, method: asked.method, headers: asked.headers };
    const passed = request(target, options, (got) => got.pipe(answer.writeHead(got.statusCode ?? 502, got.headers)));
    asked.pipe(passed.on("error", () => answer.destroy()));
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return `https://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}/`;
}

/** @type {import("@playwright/test").Fixtures<object, object, object, { stage: Stage }>} */
const fixtures = {
  stage: [
    // biome-ignore lint/correctness/noEmptyPattern: Playwright reads a fixture's needs from this pattern.
    async ({}, use) => {
      const jar = (await run(`${KAFKA}formats/prepare`, ["registry"])).stdout.trim();
      const dir = await mkdtemp(`${tmpdir()}/klamm-registry-`);
      const quick = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", `-Djava.io.tmpdir=${dir}`];
      const listen = ["-Dquarkus.http.host=127.0.0.1", "-Dquarkus.http.port=0"];
      // Apicurio takes settings from its environment.
      const registry = spawn("java", [...quick, ...listen, "-jar", jar], { env: { PATH: process.env.PATH } });
      registry.stderr.resume();
      let world;
      try {
        const brokers = await kafka(
          "start",
          "3",
          "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
          "allow.everyone.if.no.acl.found=true",
          "min.insync.replicas=2",
        );
        const env = { KAFKA_BOOTSTRAP_SERVERS: brokers, ...(await register(registry.stdout)) };
        world = new Program("examples/console-workshop", [], env);
        await use(new Stage(world));
      } finally {
        world?.child.kill("SIGKILL");
        registry.kill("SIGKILL");
        await kafka("stop");
        await rm(dir, { recursive: true, force: true, maxRetries: 5 });
      }
    },
    { scope: "worker", timeout: 900_000 },
  ],
};

export const test = base.extend(fixtures);
