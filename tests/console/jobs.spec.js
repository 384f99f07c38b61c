// A job tells what it wrote, and there is always a way to go on.

import { expect } from "@playwright/test";
import { confirm, expectFilled, figure, fill, follow, press, signIn } from "./hands.js";
import { test } from "./queue.js";
import { look, TOKEN } from "./stage.js";

/** @typedef {import("@playwright/test").Page} Page */

const MENDED = '{"id": "p-0", "account": "a-0", "cents": 250}';

/** One letter goes at once, and the next after 100 s. */
const SLOW = { "Letters a second": "0.01" };

/** @type {(page: Page, url: string) => Promise<void>} */
async function previewRepair(page, url) {
  await page.goto(`${url}/letters/0:0/repair`);
  await fill(page, { "Repaired value": MENDED });
  await press(page, "Preview redrive");
  await expect(page.locator("h1")).toHaveText("Repair and redrive 1 letter?");
}

test("a stopped job counts its copies until they settle, and offers the rest", async ({ page, queue }) => {
  await queue.open(12);
  await page.goto(queue.url);
  await press(page, "Try 10 first");
  await expect(page.getByText("The copies will follow newer records of their keys")).toContainText("hold()");
  await fill(page, { ...SLOW, Note: "Carefully" });
  await press(page, "Redrive 10 letters");
  await expect(figure(page, "Queued")).toHaveText("1");
  await confirm(page, "Stop", "Stopped");
  await queue.tell("reject");
  await expect(figure(page, "Failed again")).toHaveText("1");
  await expect(figure(page, "Queued")).toHaveText("0");
  await look(page, "job-stopped");

  await press(page, "Preview the rest");
  await expectFilled(page, { ...SLOW, Note: "Carefully" });
  await fill(page, { "Letters a second": "" });
  await confirm(page, "Redrive 9 letters", "Some failed again");
  expect((await queue.ids("pending")).slice(0, 2)).toEqual(["1:3", "2:3"]);
  await queue.tell("end");
});

test("a job does not count what another has redriven of its preview", async ({ page, queue }) => {
  await queue.open(12);
  await queue.tell("handle");
  await page.goto(queue.url);
  await press(page, "Redrive all…");
  await fill(page, SLOW);
  await queue.klamm("redrive", "--yes", "--wait", "--limit=10");
  await press(page, "Redrive 12 letters");
  await expect(figure(page, "Recovered")).toHaveText("1");
  await expect(page.locator(".gauge b")).toHaveText("1 of 12");
  await confirm(page, "Stop", "Stopped");

  await press(page, "Preview the rest");
  await expect(page.getByText("Left out: 10 letters")).toBeVisible();
  await confirm(page, "Redrive 1 letter");
  await queue.tell("end");
});

test("a repair whose letter was discarded meanwhile warns that nothing was sent", async ({ page, queue }) => {
  await queue.open(1);
  await previewRepair(page, queue.url);
  await queue.klamm("discard", "--yes", "--note=refunded");
  await confirm(page, "Redrive 1 letter", "Nothing was sent");
  await expect(page.getByRole("alert")).toContainText("somebody acted on");
  await look(page, "job-nothing-sent");
  expect(await queue.ids("discarded")).toEqual(["0:0"]);
  await follow(page, "Edit the repair");
  await expectFilled(page, { "Repaired value": MENDED });
  await expect(page.locator("#notices")).toContainText("is discarded");
});

test("a repair as text says that it has lost its schema", async ({ page, queue }) => {
  await queue.open(1);
  await page.goto(`${queue.url}/letters/0:0/repair`);
  await page.getByLabel("Written as").selectOption("Text");
  await press(page, "Preview redrive");
  await expect(page.getByText("has lost its schema")).toBeVisible();
  await expect(figure(page, "Would decode now")).toHaveText("0");
});

test("an edit survives Back after a refusal, and its history has the value before and after", async ({
  page,
  queue,
}) => {
  await queue.open(1);
  await page.goto(`${queue.url}/letters/0:0/repair`);
  await fill(page, { "Repaired value": "{" });
  await press(page, "Preview redrive");
  await expect(page.getByRole("alert")).toContainText("not JSON");
  await fill(page, { "Repaired value": MENDED });
  await press(page, "Preview redrive");
  await expect(page.locator("h1")).toHaveText("Repair and redrive 1 letter?");
  await page.goBack();
  await expectFilled(page, { "Repaired value": MENDED });
  await press(page, "Preview redrive");
  await confirm(page, "Redrive 1 letter", "Waiting for the pipeline");

  await page.goto(`${queue.url}/letters/0:0`);
  await expect(page.locator("#history figure")).toHaveText([/^Value before.*"cents": 1\n/s, /^Value after.*: 250\n/s]);
});

test("an edit survives another job that holds the lock", async ({ page, context, queue }) => {
  await queue.open(4);
  const other = await context.newPage();
  await other.goto(`${queue.url}?id=1:0,2:0`);
  await press(other, "Redrive all…");
  await fill(other, SLOW);
  await confirm(other, "Redrive 2 letters", "Running");

  await previewRepair(page, queue.url);
  await fill(page, { Note: "The amount was wrong" });
  await confirm(page, "Redrive 1 letter", "Failed");
  await expect(page.getByRole("alert")).toContainText("Nothing was written: another run holds the lock");
  await confirm(other, "Stop", "Stopped");
  await press(page, "Preview again");
  await expect(page.getByText('"cents": 250')).toBeVisible();
  await expectFilled(page, { Note: "The amount was wrong" });
  await confirm(page, "Redrive 1 letter", "Waiting for the pipeline");
});

test("an edit survives many newer previews", async ({ page, queue }) => {
  await queue.open(2);
  await previewRepair(page, queue.url);
  for (let made = 0; made < 20; made++) {
    await page.request.post(`${queue.url}/preview?verb=redrive`, {
      headers: { "sec-fetch-site": "same-origin" },
      form: {},
    });
  }
  await confirm(page, "Redrive 1 letter", "Waiting for the pipeline");
  expect(await queue.ids("queued")).toEqual(["0:0"]);
});

test("an edit survives signing in again, and a restart of the console", async ({ page, context, stage, queue }) => {
  const env = { KLAMM_CONSOLE_TOKEN: TOKEN };
  await queue.open(1, [], env);
  await page.goto(`${queue.url}/letters/0:0/repair`);
  await signIn(page, TOKEN);
  /** @type {(button: string) => Promise<void>} */
  const pressSignedOut = async (button) => {
    await context.clearCookies();
    // A refresh may get to the sign-in page before the button does.
    await page.evaluate((name) => {
      for (const it of document.querySelectorAll("button")) if (it.textContent === name) it.click();
    }, button);
    await signIn(page, TOKEN);
  };
  await fill(page, { "Repaired value": MENDED });
  await pressSignedOut("Preview redrive");
  await expectFilled(page, { "Repaired value": MENDED });
  await press(page, "Preview redrive");
  const typed = { "Your name": "Kim", Note: "The amount was wrong" };
  await fill(page, typed);
  await pressSignedOut("Redrive 1 letter");
  await expectFilled(page, typed);

  await stage.endConsoles();
  await queue.serve([`--listen=${new URL(queue.console).host}`], env);
  await signIn(page, TOKEN);
  await follow(page, "Go back");
  await expectFilled(page, { "Repaired value": MENDED });
  await follow(page, "Undo my edits");
  await expect(page.getByLabel("Repaired value")).toHaveValue(/"cents": 1\n/);
});

test("signing out ends the session, for a copy of its cookie too", async ({ page, context, queue }) => {
  await queue.open(1, [], { KLAMM_CONSOLE_TOKEN: TOKEN });
  await page.goto(`${queue.console}sign-in`);
  await signIn(page, TOKEN);
  await expect(figure(page, "Pending letters")).toHaveText("1");
  const cookies = await context.cookies();
  await press(page, "Sign out");
  await expect(page.getByLabel("Token")).toBeVisible();
  await context.addCookies(cookies);
  expect((await page.goto(queue.url))?.status()).toBe(401);
});
