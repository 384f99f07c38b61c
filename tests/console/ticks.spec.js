// A job takes just what was ticked and typed.

import { expect } from "@playwright/test";
import { box, confirm, expectFilled, figure, fill, follow, listed, press } from "./hands.js";
import { test } from "./queue.js";
import { look } from "./stage.js";

test("of the letters that an address names, only the ticked one is discarded", async ({ page, queue }) => {
  await queue.open(12);
  await page.goto(`${queue.url}?id=2:0&id=0:1&id=2:3`);
  await expect(listed(page)).toHaveText(["2:0", "0:1", "2:3"]);
  await box(page, "0:1").check();
  await press(page, "Discard selected…");
  await fill(page, { Note: "Refunded" });
  await confirm(page, "Discard 1 letter");
  expect(await queue.ids("discarded")).toEqual(["0:1"]);
});

test("a button for many letters takes nothing from the address but its filters", async ({ page, queue }) => {
  await queue.open(12);
  await page.goto(`${queue.url}?to=${queue.topic}&lift=on&selected=1&verb=discard&key=a-1`);
  await press(page, "Redrive all…");
  await expect(page.locator("h1")).toHaveText("Redrive 2 letters?");
  await expect(figure(page, "Sent to")).toHaveText(queue.retry);
});

test("the button that writes waits for a preview of the options that were typed", async ({ page, queue }) => {
  await queue.open(30);
  await page.goto(queue.url);
  await press(page, "Try 10 first");
  await fill(page, { "Only the oldest": "2", "Send to another topic": queue.topic });
  await expect(page.getByRole("button", { name: "Redrive 10 letters" })).toBeDisabled();
  await expect(page.getByText("The options have changed")).toBeVisible();
  await look(page, "options-changed");
  await page.getByLabel("Send to another topic").press("Enter");
  await confirm(page, "Redrive 2 letters");
  expect([await queue.records(queue.topic), await queue.ids("sent"), await queue.ids("queued")]).toEqual([
    2,
    ["0:0", "1:0"],
    [],
  ]);
});

test("the buttons for many letters wait for a filter that is typed and not applied", async ({ page, queue }) => {
  await queue.open(12);
  await page.goto(queue.url);
  await fill(page, { Key: "a-1" });
  await queue.tell("post", 12, 13, queue.epoch + 12_000);
  await expect(page.locator("#actions")).toContainText("13 pending letters");
  await expect(page.getByRole("button", { name: "Discard all…" })).toBeDisabled();
  await press(page, "Filter");
  await press(page, "Discard all…");
  await expect(page.locator("h1")).toHaveText("Discard 2 letters?");
});

test("a bar of the chart leads to the letters that it counts, by keyboard too", async ({ page, queue }) => {
  await queue.open(200);
  /** @type {(seconds: number) => string} */
  const at = (seconds) => new Date(queue.epoch + seconds * 1000).toISOString();
  await page.goto(`${queue.url}?since=${at(-3000)}&until=${at(133)}`);
  const last = page.locator("#arrivals a").last();
  await expect(last.locator("title")).toContainText("13 letters");
  await page.getByRole("button", { name: "Discard all…" }).focus();
  for (const _ of await page.locator("#arrivals a").all()) await page.keyboard.press("Tab");
  await expect(last).toBeFocused();
  await page.keyboard.press("Enter");
  await expect(page.locator("#actions p")).toHaveText("13 pending letters with these filters");

  await page.goto(`${queue.url}?since=${at(47)}`);
  const first = page.locator("#arrivals a").first();
  await expect(first.locator("title")).toContainText("13 letters");
  await first.click();
  await expect(page.locator("#actions p")).toHaveText("13 pending letters with these filters");
});

test("what was typed stays through another preview and through a refusal", async ({ page, queue }) => {
  await queue.open(12);
  await page.goto(queue.url);
  await press(page, "Try 10 first");
  const typed = { "Letters a second": "2", "Your name": "Kim", Note: "Rolled back" };
  await fill(page, { ...typed, "Only the oldest": "1" });
  await press(page, "Preview again");
  await expect(page.locator("h1")).toHaveText("Redrive 1 letter?");
  await fill(page, { "Only the oldest": "3", "Send to another topic": "misspelt" });
  await press(page, "Preview again");
  await expect(page.getByRole("alert")).toContainText("no topic misspelt");
  await fill(page, { "Send to another topic": "" });
  await press(page, "Preview again");
  await expect(page.locator("h1")).toHaveText("Redrive 3 letters?");
  await expectFilled(page, typed);
});

test("ticks stay across pages and refreshes, until their job has run", async ({ page, queue }) => {
  await queue.open(60);
  await page.goto(queue.url);
  await box(page, "1:0").check();
  await follow(page, "Next");
  await box(page, "0:9").check();
  await queue.tell("post", 60, 61, queue.epoch + 60_000);
  await expect(page.locator("#letters footer")).toContainText("of 61");
  await expect(box(page, "0:9")).toBeChecked();
  await expect(page.locator("#ticked")).toHaveText("2 selected, 1 not on this page");
  await look(page, "ticked");
  await press(page, "Discard selected…");
  await fill(page, { Note: "Refunded" });
  await confirm(page, "Discard 2 letters");
  expect(await queue.ids("discarded")).toEqual(["1:0", "0:9"]);

  await follow(page, "Back to the queue");
  await page.getByLabel("Select this page").check();
  await expect(page.locator("#ticked")).toHaveText("25 selected");
  await press(page, "Clear");
  await expect(page.locator("#letters :checked")).toHaveCount(0);
});

test("a note is kept whole or refused, a discard has a name, and a topic is in the history", async ({
  page,
  queue,
}) => {
  await queue.open(2);
  await page.goto(`${queue.url}/letters/0:0`);
  await press(page, "Discard…");
  await fill(page, { "Your name": " ", Note: "Refunded" });
  await press(page, "Discard 1 letter");
  await expect(page.getByRole("alert")).toContainText("needs your name");
  await fill(page, { "Your name": "Kim", Note: "済".repeat(431) });
  await press(page, "Discard 1 letter");
  await expect(page.getByRole("alert")).toContainText("shorten it by 90 characters");
  await expectFilled(page, { "Your name": "Kim", Note: "済".repeat(431) });
  await fill(page, { Note: "済".repeat(341) });
  await confirm(page, "Discard 1 letter");
  await page.goto(`${queue.url}/letters/0:0`);
  await expect(page.locator("#history li").last()).toHaveText(/^Discarded by Kim[\d :-]+済{341}$/);

  await press(page, "Redrive…");
  await page.getByText("Options", { exact: true }).click();
  await fill(page, { "Your name": "Lee", Note: "Wanted after all", "Send to another topic": queue.topic });
  await press(page, "Preview again");
  await confirm(page, "Redrive 1 letter");
  await page.goto(`${queue.url}/letters/0:0`);
  await expect(page.locator("#history li").last()).toContainText(`Sent to ${queue.topic} by Lee`);
  await expect(page.locator("#history li").last()).toContainText("Wanted after all");
});

test("what a page prints can be typed into its filters", async ({ page, queue }) => {
  await queue.tell("post-keyed", 0, 9, queue.epoch);
  await queue.open(0);
  await page.goto(queue.url);
  const row = page.locator("#letters tbody tr").nth(7);
  const key = await row.locator("[data-label=Key]").innerText();
  const time = await row.locator("time").innerText();
  expect([key, time.slice(0, 4)]).toEqual(['{"id":7}', String(new Date(queue.epoch).getUTCFullYear())]);
  await row.getByRole("link").click();
  const origin = await page.locator(".facts code").innerText();
  const laidOut = await page.locator("#payloads pre").last().innerText();
  await follow(page, "All letters with this key");
  await expect(listed(page)).toHaveText(["1:2"]);

  /** @type {[Record<string, string>, string[]][]} */
  const cases = [
    [{ Key: key }, ["1:2"]],
    [{ Key: laidOut }, ["1:2"]],
    [{ Since: time }, ["1:2", "2:2"]],
    [{ Origin: origin }, ["1:2"]],
    [{ Header: "trace=t-7" }, ["1:2"]],
    [{ Field: "id=p-7" }, ["1:2"]],
    [{ Letter: "1:2" }, ["1:2"]],
  ];
  for (const [fields, ids] of cases) {
    await follow(page, "Clear filters");
    await fill(page, fields);
    await press(page, "Filter");
    await expect(listed(page)).toHaveText(ids);
  }
});
