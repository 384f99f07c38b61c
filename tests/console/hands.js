// What a person does on a page.

import { expect } from "@playwright/test";

/** @typedef {import("@playwright/test").Page} Page */

/** @type {(page: Page, name: string | RegExp) => Promise<void>} */
export const press = (page, name) => page.getByRole("button", { name }).click();

/** @type {(page: Page, name: string | RegExp) => Promise<void>} */
export const follow = (page, name) => page.getByRole("link", { name }).first().click();

/** @type {(page: Page, label: string) => import("@playwright/test").Locator} */
export const figure = (page, label) =>
  page.locator(".tile", { has: page.getByText(label, { exact: true }) }).locator(".figure");

/**
 * Confirms the preview, and waits for the job to end without reloading it.
 * @param {Page} page
 * @param {string | RegExp} button
 * @param {string} end
 */
export async function confirm(page, button, end = "Done") {
  await press(page, button);
  await expect(page.locator("h1 .badge")).toHaveText(end);
}

/** @type {(page: Page, id: string) => import("@playwright/test").Locator} */
export const box = (page, id) => page.getByLabel(`Select ${id}`, { exact: true });

/** @type {(page: Page) => import("@playwright/test").Locator} */
export const listed = (page) => page.locator("#letters tbody a");

/** @type {(page: Page, fields: Record<string, string>) => Promise<void>} */
export async function fill(page, fields) {
  for (const [label, text] of Object.entries(fields)) await page.getByLabel(label, { exact: true }).fill(text);
}

/** @type {(page: Page, fields: Record<string, string>) => Promise<void>} */
export async function expectFilled(page, fields) {
  for (const [label, text] of Object.entries(fields)) {
    await expect(page.getByLabel(label, { exact: true })).toHaveValue(text);
  }
}

/** @type {(page: Page, token: string) => Promise<void>} */
export async function signIn(page, token) {
  await page.getByLabel("Token").fill(token);
  await press(page, "Sign in");
}
