// The processes that the tests drive, and the checks that every page must pass.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { test as base, expect } from "@playwright/test";

/** The dead letters that the story starts with. A debug build needs minutes for 40,000. */
export const LETTERS = Number(process.env.LETTERS ?? 4000);

export const TOKEN = "a-token-for-the-console-tests";

const OWN = /^https?:\/\/127\.0\.0\.1:/;

/** A built program that prints a line of JSON when it is ready, and one for each word that it is told. */
export class Program {
  /**
   * @param {string} name
   * @param {string[]} args
   * @param {Record<string, string>} env
   */
  constructor(name, args = [], env = {}) {
    this.child = spawn(`${process.env.BUILT}/${name}`, args, { env, stdio: ["pipe", "pipe", "inherit"] });
    this.lines = createInterface(this.child.stdout)[Symbol.asyncIterator]();
  }

  /** @returns {Promise<Record<string, string | number>>} */
  async answer() {
    const { value, done } = await this.lines.next();
    if (done) throw new Error(`${this.child.spawnfile} has ended`);
    return JSON.parse(value);
  }

  /** @param {string} word */
  tell(word) {
    this.child.stdin.write(`${word}\n`);
    return this.answer();
  }
}

export class Stage {
  /** @type {Program[]} */
  consoles = [];

  /** @param {Program} world */
  constructor(world) {
    this.world = world;
    this.addresses = world.answer();
  }

  /**
   * Starts a console, and gives its address.
   * @param {string[]} flags
   * @param {Record<string, string>} env
   */
  async serve(flags, env = {}) {
    const { brokers, registry } = await this.addresses;
    const connection = [`--brokers=${brokers}`, `--registry=${registry}`];
    const listen = flags.some((flag) => flag.startsWith("--listen")) ? [] : ["--listen=127.0.0.1:0"];
    const program = new Program("klamm", ["serve", "--json", ...listen, ...connection, ...flags], env);
    this.consoles.push(program);
    return String((await program.answer()).url);
  }

  async endConsoles() {
    for (const { child } of this.consoles.splice(0)) if (child.kill("SIGKILL")) await once(child, "exit");
  }
}

/** @type {import("@playwright/test").Fixtures<{ watched: undefined }, { stage: Stage }, import("@playwright/test").PlaywrightTestArgs>} */
const fixtures = {
  stage: [
    // biome-ignore lint/correctness/noEmptyPattern: Playwright reads a fixture's needs from this pattern.
    async ({}, use) => {
      const stage = new Stage(new Program("examples/console-stage", [String(LETTERS)]));
      await use(stage);
      stage.world.child.kill("SIGKILL");
    },
    { scope: "worker" },
  ],
  // No page may throw, break its own policy, or ask another origin for anything.
  watched: [
    async ({ page, stage }, use) => {
      /** @type {string[]} */
      const faults = [];
      page.on("pageerror", (error) => faults.push(error.message));
      page.on("console", (message) => /Content.Security.Policy/.test(message.text()) && faults.push(message.text()));
      page.on("request", (request) => OWN.test(request.url()) || faults.push(request.url()));
      await use(undefined);
      await stage.endConsoles();
      expect(faults).toEqual([]);
    },
    { auto: true },
  ],
};

export const test = base.extend(fixtures);

/**
 * The page must fit a phone and a desk without scrolling sideways.
 * @param {import("@playwright/test").Page} page
 * @param {string} name
 */
export async function look(page, name) {
  const dir = process.env.SCREENSHOTS;
  await expect(page.locator("#offline")).toBeVisible({ visible: name === "offline" });
  for (const width of [390, 1280]) {
    await page.setViewportSize({ width, height: 900 });
    const widths = () =>
      [document.documentElement, ...document.querySelectorAll(".card")].map((it) => it.scrollWidth - it.clientWidth);
    expect(Math.max(...(await page.evaluate(widths))), `${name} at ${width} px`).toBe(0);
    for (const colorScheme of dir ? /** @type {const} */ (["dark", "light"]) : []) {
      await page.emulateMedia({ colorScheme });
      await page.screenshot({ path: `${dir}/${name}-${width}-${colorScheme}.png`, fullPage: true });
    }
  }
}
