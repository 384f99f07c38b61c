import { execFileSync } from "node:child_process";
import { expect } from "@playwright/test";
import { confirm, figure, follow, press } from "./hands.js";
import { LETTERS, look, TOKEN, test } from "./stage.js";

/** @typedef {import("@playwright/test").Page} Page */

const DLQ = "payments.notifier.dlq";

/** @type {(number: number) => string} */
const count = (number) => number.toLocaleString("en-US");

/** @type {(page: Page, error: string) => import("@playwright/test").Locator} */
const group = (page, error) => page.locator("#groups tbody tr", { hasText: error });

// The story comes last, since it empties the queue.
test.describe.configure({ mode: "serial" });

test("a page says what it waits for, and fills in by itself", async ({ page, stage }) => {
  await stage.addresses;
  await stage.world.tell("stall");
  const url = await stage.serve(["--only=dlt", "--refresh=200ms"]);
  await page.goto(url);
  await expect(page.getByRole("row", { name: "orders-dlt" })).toContainText("Reading…");
  await look(page, "overview-loading");
  await follow(page, "orders-dlt");
  await expect(page.getByRole("heading", { name: "Reading the letters" })).toBeVisible();
  await look(page, "queue-loading");

  await stage.world.tell("heal");
  await expect(page.locator("#actions")).toContainText("37 pending letters");

  await stage.world.tell("deny");
  await page.getByLabel("Error text").fill("unexpected character");
  await press(page, "Filter");
  await expect(page.getByRole("heading", { name: "This DLQ cannot be read" })).toBeVisible();
  await look(page, "queue-error");
  await stage.world.tell("heal");
  await expect(page.locator("#actions")).toContainText("37 pending letters");

  await follow(page, /^0:0$/);
  await expect(page.getByText("<marquee>502 Bad Gateway</marquee>")).toBeVisible();
  await expect(page.locator("marquee")).toHaveCount(0);
  await press(page, "Redrive…");
  await expect(page.getByText("Every group that reads orders will see")).toBeVisible();
  await page.goto(`${url}dlqs/orders-dlt`);
  await press(page, "Discard all…");
  await expect(page.getByRole("button", { name: "Discard 37 letters" })).toBeDisabled();
  await look(page, "read-only");

  await page.goto(`${url}dlqs/nothing`);
  await look(page, "not-found");
  await page.goto(url);
  await stage.endConsoles();
  await expect(page.getByText("The console does not answer")).toBeVisible();
  await look(page, "offline");
  await page.goto(await stage.serve(["--only=nothing"]));
  await expect(page.getByRole("heading", { name: "No DLQ was found" })).toBeVisible();
  await look(page, "overview-empty");
});

test("the dead letters of a bad deploy reach zero in the console alone", async ({ page, stage }) => {
  const url = await stage.serve(["--allow-writes"], { KLAMM_CONSOLE_TOKEN: TOKEN });

  await test.step("see what broke", async () => {
    await page.goto(url);
    await look(page, "sign-in");
    await page.getByLabel("Token").fill(TOKEN);
    await press(page, "Sign in");
    await expect(figure(page, "Pending letters")).toHaveText(count(LETTERS + 37));
    await look(page, "overview");
    const metrics = await (await page.request.get(`${url}metrics`)).text();
    expect(metrics).toContain(`klamm_dead_letters_pending{dlq="${DLQ}",group="notifier",topic="payments"} ${LETTERS}`);
    execFileSync("promtool", ["check", "metrics"], { input: metrics });

    await follow(page, DLQ);
    await expect(page.locator("#groups tbody tr")).toHaveCount(5);
    await page.getByLabel("Since").fill("2h");
    await press(page, "Filter");
    await expect(page.locator("#actions")).toContainText(`${count(LETTERS - 120)} pending letters`);
    await look(page, "queue");
    await page.locator("#arrivals a").last().click();
    await expect(page.locator(".chip")).toHaveCount(2);
    await page.goBack();
    await follow(page, "no route to the bank for payment #");
    await follow(page, "Next");
    await expect(page.locator("#letters footer")).toContainText("26–50 of");
    await page.locator("#letters tbody a").first().click();
    await expect(page.getByText('"cents": 26')).toBeVisible();
    await expect(page.locator("#history")).toContainText("Failed as");
  });

  await test.step("try ten too early, and again after the fix", async () => {
    await follow(page, DLQ);
    await follow(page, "no route to the bank for payment #");
    await press(page, "Try 10 first");
    await expect(figure(page, "Would decode now")).toHaveText("10");
    await confirm(page, "Redrive 10 letters", "Some failed again");
    await expect(figure(page, "Failed again")).toHaveText("10");
    await look(page, "job-failed-again");

    await stage.world.tell("fix");
    await follow(page, "Back to the queue");
    await press(page, "Try 10 first");
    await confirm(page, "Redrive 10 letters");
    await expect(figure(page, "Recovered")).toHaveText("10");
    await follow(page, "Back to the queue");
  });

  await test.step("redrive the rest at a safe rate", async () => {
    await follow(page, "Clear filters");
    await group(page, "routing table").getByRole("button", { name: "Redrive…" }).click();
    await page.getByLabel("Letters a second").fill("0.5");
    await expect(page.locator("#estimate")).toHaveText(/about \d+ (min|h)/);
    await page.getByLabel("Your name").fill("oncall");
    await page.getByLabel("Note").fill("Rolled back to v40");
    await look(page, "preview");
    await press(page, /^Redrive [\d,]+ letters/);
    await expect(figure(page, "Recovered")).toHaveText(/[1-9]/);
    await expect(page.locator("h1 .badge")).toHaveText("Running");
    await look(page, "job-running");
    await confirm(page, "Stop", "Stopped");
    await follow(page, "Back to the queue");
    await press(page, "Redrive all…");
    await page.getByLabel("Letters a second").fill("");
    await confirm(page, /^Redrive [\d,]+ letters/);

    await follow(page, DLQ);
    await follow(page, "Clear filters");
    await group(page, "no route").getByRole("button", { name: "Redrive…" }).click();
    await page.getByLabel("Letters a second").fill("10000");
    await confirm(page, /^Redrive [\d,]+ letters/);
    await expect(figure(page, "Failed again")).toHaveText("0");
    await follow(page, "Back to the queue");
    await follow(page, "Clear filters");
    await expect(page.locator("#actions")).toContainText("123 pending letters");
  });

  await test.step("repair two payloads", async () => {
    await page.getByLabel("Reason").selectOption("undecodable");
    await press(page, "Filter");
    await page.locator("#letters tbody a").click();
    await follow(page, "Repair…");
    await page.getByLabel("Repaired value").fill('{"id": "p-mended", "account": "a-2"}');
    await press(page, "Preview redrive");
    await expect(page.getByRole("alert")).toContainText("cents");
    await look(page, "repair-refused");
    await page.getByLabel("Repaired value").fill('{"id": "p-mended", "account": "a-2", "cents": 900}');
    await press(page, "Preview redrive");
    await page.getByLabel("Your name").fill("oncall");
    await confirm(page, "Redrive 1 letter");

    await follow(page, DLQ);
    await page.getByLabel("Error text").fill("positive");
    await press(page, "Filter");
    await page.locator("#letters tbody a").first().click();
    await expect(page.locator("h1")).toContainText("Pending");
    const letter = page.url();
    await follow(page, "Repair…");
    const editor = page.getByLabel("Repaired value");
    await editor.fill((await editor.inputValue()).replace("-4200", "4200"));
    await press(page, "Preview redrive");
    await expect(page.getByText('"cents": 4200')).toBeVisible();
    await look(page, "repair-preview");
    await page.getByLabel("Your name").fill("oncall");
    await page.getByLabel("Note").fill("The sign was wrong");
    await confirm(page, "Redrive 1 letter");
    await page.goto(letter);
    await expect(page.locator("#history b")).toHaveText(["Failed", "Redriven with an edited payload", "Recovered"]);
    await look(page, "letter");
  });

  await test.step("discard what is stale, and see the count reach zero", async () => {
    await follow(page, DLQ);
    await page.getByLabel("Until").fill("7d");
    await press(page, "Filter");
    await press(page, "Discard all…");
    await page.getByLabel("Your name").fill("oncall");
    await page.getByLabel("Note").fill("Too old to send");
    await confirm(page, "Discard 120 letters");
    await follow(page, "Back to the queue");
    await follow(page, "Clear filters");
    await expect(page.locator("#letters footer")).toContainText("1–1 of 1");
    await page.getByLabel("Select this page").check();
    // A refresh must leave the ticks alone. The second one starts only when the first is done.
    for (const _ of [1, 2]) await page.waitForRequest(page.url());
    await press(page, "Discard selected…");
    await page.getByLabel("Your name").fill("oncall");
    await page.getByLabel("Note").fill("Refunded by hand");
    await confirm(page, "Discard 1 letter");

    await follow(page, "Back to the queue");
    await expect(page.getByRole("heading", { name: "Nothing is pending" })).toBeVisible();
    await expect(page.locator("#states")).toContainText(
      `Queued 0Recovered ${count(LETTERS - 121)}Failed again 10Discarded 121`,
    );
    await look(page, "queue-empty");
    await follow(page, "Activity");
    await expect(page.locator("#jobs tbody tr")).toHaveCount(9);
    await look(page, "activity");
  });

  // Each payment was handled once, and the other group saw only what was produced.
  expect(await stage.world.tell("count")).toEqual({ payments: LETTERS - 121, calls: LETTERS - 121, audited: 880 });
});
