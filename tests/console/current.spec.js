// Every page is current, or says why it is not.

import { expect } from "@playwright/test";
import { listed } from "./hands.js";
import { test } from "./queue.js";
import { look } from "./stage.js";

/** Far less than any time-out of a request to Kafka, and far more than the console's own patience. */
const SECONDS = { timeout: 20_000 };

test("payloads that wait for the registry are not passed off as corrupt", async ({ page, stage, queue }) => {
  await queue.open(3);
  await stage.world.tell("registry down");
  await page.goto(queue.url);
  const notice = page.getByText("their schema could not be had");
  await expect(notice).toBeVisible();
  await look(page, "registry-down");
  await stage.world.tell("heal");
  await expect(page.locator("#letters")).toContainText('"cents":1');
  await expect(notice).toHaveCount(0);
});

test("an error page and a letter's page keep up by themselves", async ({ page, stage, queue }) => {
  await queue.open(0);
  await stage.world.tell("registry down");
  await page.goto(`${queue.url}/letters/0:0`);
  await expect(page.locator("h1")).toHaveText("Not found");
  await queue.tell("post", 0, 1, queue.epoch);
  await expect(page.locator("h1")).toHaveText("Letter 0:0 Pending");
  await expect(page.locator("#payloads")).toContainText("could not be had");
  await stage.world.tell("heal");
  await expect(page.locator("#payloads")).toContainText('"cents": 1');
  await expect(page.locator("#history b")).toHaveText(["Failed"]);

  await queue.tell("handle");
  await queue.klamm("redrive", "--yes", "--wait");
  await expect(page.locator("h1")).toHaveText("Letter 0:0 Recovered");
  await expect(page.locator("#history b")).toHaveText(["Failed", "Redriven", "Recovered"]);
  await expect(page.getByRole("button", { name: "Redrive…" })).toHaveCount(0);
  await queue.tell("end");
});

test("with a frozen broker each page answers within seconds, and says so", async ({ page, context, stage, queue }) => {
  await queue.open(3);
  await page.goto(`${queue.url}/letters/0:0`);
  await expect(page.locator("#history b")).toHaveText(["Failed"]);
  await stage.world.tell("freeze");

  const other = await context.newPage();
  for (const rest of ["/letters/1:0", "/letters/1:0/history", "/letters/1:0/repair", "/letters/1:9", "", "?error=x"]) {
    await other.goto(queue.url + rest, SECONDS);
    await expect(other.locator("main")).toContainText(/(waiting for Kafka|Kafka has not answered)/i, SECONDS);
  }
  await other.goto(queue.console, SECONDS);
  await expect(other.locator("#queues")).toContainText("Out of date");
  await expect(page.locator("#behind")).toContainText("This page is out of date");
  await expect(page.locator("#payloads")).toContainText('"cents": 1');
  await look(page, "frozen");

  await stage.world.tell("heal");
  await expect(page.locator("#behind")).toBeHidden();
  await expect(other.locator("#queues")).not.toContainText("Out of date");
});

test("letters that arrive late are listed in the command's order, by every console", async ({ page, queue }) => {
  await queue.open(1);
  await page.goto(queue.url);
  await expect(listed(page)).toHaveText(["0:0"]);
  await queue.tell("post", 1, 40, queue.epoch - 600_000);
  await expect(page.locator("#actions")).toContainText("40 pending letters");
  const ids = await queue.ids("pending");
  expect(ids[0]).toBe("1:0");
  for (const address of [queue.console, await queue.serve()]) {
    await page.goto(`${address}dlqs/${queue.dlq}`);
    await expect(listed(page)).toHaveText(ids.slice(0, 25));
    await page.goto(`${address}dlqs/${queue.dlq}?page=2`);
    await expect(listed(page)).toHaveText(ids.slice(25));
  }
});

test("pending letters that were deleted are reported as the command reports them", async ({ page, queue }) => {
  await queue.open(15);
  await queue.klamm("discard", "--yes", "--note=stale", "--id=1:0,1:1,1:2,1:3,1:4,2:0,2:1,2:2,2:3,2:4");
  await page.goto(queue.url);
  await expect(page.locator("#actions")).toContainText("5 pending letters");
  await queue.tell("expire", 5);
  for (const url of [queue.url, queue.console]) {
    await page.goto(url);
    await expect(page.locator("main")).toContainText("up to 5 letters that nobody had acted on");
    await expect(page.locator("main")).not.toContainText(/Nothing is pending|nothing needs you/);
  }
});

test("an address that names a recovered letter shows it, with a chip", async ({ page, queue }) => {
  await queue.open(2);
  await queue.tell("handle");
  await queue.klamm("redrive", "--yes", "--wait");
  await page.goto(`${queue.url}?id=1:0`);
  await expect(page.locator("#letters tbody tr")).toHaveText([/^1:0.*Recovered/]);
  await expect(page.locator(".chip")).toHaveText(["Letter 1:0 ×"]);
  await page.locator(".chip").click();
  await expect(page.getByRole("heading", { name: "Nothing is pending" })).toBeVisible();
  await queue.tell("end");
});
