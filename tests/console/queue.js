// A small DLQ of a test's own, with a console on it.

import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { test as base, Program, Stage } from "./stage.js";

export const run = promisify(execFile);

let made = 0;

export class Queue {
  topic = `payments-${process.pid}-${++made}-eu`;
  dlq = `${this.topic}.notifier.dlq`;
  retry = `${this.topic}.notifier.retry`;
  /** A whole minute, about an hour ago. Letter N fails N seconds later, unless a test says otherwise. */
  epoch = (Math.floor(Date.now() / 60_000) - 60) * 60_000;
  console = "";

  /** @param {Stage} stage */
  constructor(stage) {
    this.stage = stage;
  }

  get url() {
    return `${this.console}dlqs/${this.dlq}`;
  }

  /**
   * Gives the workshop an order about this queue.
   * @param {string} verb
   * @param {number[]} numbers
   */
  tell(verb, ...numbers) {
    return this.stage.world.tell([verb, this.topic, ...numbers].join(" "));
  }

  /**
   * Writes the first letters, and starts a console.
   * @param {number} letters
   * @param {string[]} flags
   * @param {Record<string, string>} env
   */
  async open(letters, flags = [], env = {}) {
    await this.tell("post", 0, letters, this.epoch);
    this.console = await this.serve(flags, env);
  }

  /** @type {(flags?: string[], env?: Record<string, string>) => Promise<string>} */
  serve(flags = [], env = {}) {
    return this.stage.serve(["--allow-writes", `--only=${this.topic}`, ...flags], env);
  }

  /**
   * Runs `klamm dlq` on it, and gives the lines that it printed.
   * @param {string[]} args
   * @returns {Promise<Record<string, unknown>[]>}
   */
  async klamm(...args) {
    const { brokers, registry } = await this.stage.addresses;
    const rest = ["--json", `--dlq=${this.dlq}`, `--brokers=${brokers}`, `--registry=${registry}`];
    const { stdout } = await run(`${process.env.BUILT}/klamm`, ["dlq", ...args, ...rest], { env: {} });
    return stdout.split("\n").flatMap((line) => (line ? [JSON.parse(line)] : []));
  }

  /** @param {string} state */
  async ids(state) {
    return (await this.klamm("list", `--state=${state}`)).map((letter) => String(letter.id));
  }

  /** @param {string} topic */
  async records(topic) {
    return (await this.stage.world.tell(`count ${topic}`)).records;
  }
}

/** @type {import("@playwright/test").Fixtures<{ queue: Queue }, object, object, { stage: Stage }>} */
const fixtures = {
  stage: [
    // biome-ignore lint/correctness/noEmptyPattern: Playwright reads a fixture's needs from this pattern.
    async ({}, use) => {
      const stage = new Stage(new Program("examples/console-workshop"));
      await use(stage);
      stage.world.child.kill("SIGKILL");
    },
    { scope: "worker" },
  ],
  queue: async ({ stage }, use) => {
    const queue = new Queue(stage);
    await stage.addresses;
    await queue.tell("create");
    await use(queue);
    await stage.world.tell("heal");
  },
};

export const test = base.extend(fixtures);
