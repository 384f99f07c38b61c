// The console on Apache Kafka, with a real registry.

import { expect } from "@playwright/test";
import { confirm, figure, fill, follow, press, signIn } from "./hands.js";
import { kafka, test, tlsProxy } from "./real.js";
import { look, TOKEN } from "./stage.js";

// The proxy's certificate is its own. The broker is lost last, since it stays lost.
test.use({ ignoreHTTPSErrors: true });
test.describe.configure({ mode: "serial" });

test("behind a proxy with TLS a person signs in, repairs a letter and signs out", async ({ page, context, queue }) => {
  await queue.open(3, [], { KLAMM_CONSOLE_TOKEN: TOKEN });
  await queue.tell("handle");
  const url = `${await tlsProxy(queue.console)}dlqs/${queue.dlq}?field=id%3Dp-1`;
  await page.goto(url);
  await signIn(page, TOKEN);
  await expect(page.locator("#letters tbody tr")).toHaveText([/"cents":2/]);
  expect(page.url()).toBe(url);
  expect(await context.cookies()).toMatchObject([{ secure: true, httpOnly: true }]);

  await follow(page, "1:0");
  await follow(page, "Repair…");
  await fill(page, { "Repaired value": '{"id": "p-1", "account": "a-1", "cents": 250}' });
  await press(page, "Preview redrive");
  await fill(page, { "Your name": "Kim" });
  await confirm(page, "Redrive 1 letter");
  await expect(figure(page, "Recovered")).toHaveText("1");
  await press(page, "Sign out");
  await expect(page.getByLabel("Token")).toBeVisible();
  expect([new URL(page.url()).protocol, await context.cookies()]).toEqual(["https:", []]);
  await queue.tell("end");
});

test("a write that an ACL denies is not counted, and goes through once it is allowed", async ({
  page,
  stage,
  queue,
}) => {
  const acls = ["tool", "acls", `--bootstrap-server=${(await stage.addresses).brokers}`, `--topic=${queue.retry}`];
  await kafka(...acls, "--add", "--allow-principal=User:ANONYMOUS", "--operation=Read");
  await queue.open(5);
  await page.goto(queue.url);
  await press(page, "Discard all…");
  await fill(page, { Note: "Refunded" });
  await confirm(page, "Discard 5 letters", "Failed");
  await expect(page.getByRole("alert")).toContainText(queue.retry);
  await expect(page.getByRole("alert")).toContainText("ACL");
  await expect(page.locator(".gauge b")).toHaveText("0 of 5");
  await look(page, "job-denied");

  await kafka(...acls, "--add", "--allow-principal=User:ANONYMOUS", "--operation=Write");
  expect(await queue.ids("pending")).toHaveLength(5);
  await press(page, "Preview again");
  await confirm(page, "Discard 5 letters");
  expect(await queue.ids("discarded")).toHaveLength(5);
});

test("with one broker of three lost in a redrive, each letter is still redriven once", async ({ page, queue }) => {
  await queue.open(150);
  await queue.tell("handle");
  await page.goto(queue.url);
  await press(page, "Redrive all…");
  await fill(page, { "Letters a second": "10" });
  await press(page, "Redrive 150 letters");
  await expect(page.locator(".gauge b")).toHaveText(/^[1-9]/);
  await kafka("kill", "2");

  // The job loses its lock if that broker was the lock's coordinator, and then offers the rest.
  const badge = page.locator("h1 .badge");
  await expect(badge).toHaveText(/Done|Failed/);
  if ((await badge.innerText()) === "Failed") {
    await press(page, /^Preview (the rest|again)/);
    await confirm(page, /^Redrive \d+ letters/);
  }
  await follow(page, "Back to the queue");
  await expect(page.locator("#states")).toContainText("Pending 0Queued 0Recovered 150");
  await expect(page.getByRole("heading", { name: "Nothing is pending" })).toBeVisible();
  const histories = (await queue.klamm("export", "--history", "--state=all")).map((letter) => letter.history);
  const copies = histories.map((steps) => JSON.stringify(steps).split('"event":"redrive"').length - 1);
  expect(copies).toEqual(Array(150).fill(1));
});
