//! The stores of the groups whose DLQs are shown, and what each holds.

use std::collections::{BTreeMap, BTreeSet};

use axum::Form;
use axum::extract::Path;
use klamm_dlq::stores::{BLOCKED, StoredValue};
use maud::{Markup, html};
use tokio::task::JoinSet;

use super::frame::Page;
use super::parts::{SEARCH, ago, icon, line};
use super::problem::{Answer, Problem};
use crate::file::stored_row;
use crate::payload::is_key;
use crate::select::{block_detail, followers, keys, shown_key};
use crate::serve::query::Fields;
use crate::serve::state::{Console, Shared};
use crate::term::count;

const ROWS: usize = 100;

/// By `{topic}.{group}`.
async fn known(console: &Console) -> Result<BTreeMap<String, BTreeSet<String>>, Problem> {
    let queues = console.queues.all();
    let stems: Vec<_> = queues.keys().filter_map(|dlq| dlq.strip_suffix(".dlq")).collect();
    Ok(console.client.stores_of(&stems).await?)
}

pub async fn list(console: Shared) -> Answer {
    let known = known(&console).await?;
    let body = html! {
        header.title { div { h1 { "State" } p.hint { "The stores of the groups whose dead letter queues are shown." } } }
        @if known.is_empty() {
            section.card.blank { (icon(SEARCH)) h2 { "No stores" } p { "A pipeline with state will appear here." } }
        } @else {
            section.card { table.rows {
                thead { tr { th { "Store" } th { "Topic and group" } } }
                tbody { @for (stem, stores) in &known { @for store in stores {
                    tr { td.name { a href={ "/state/" (stem) "/" (store) } { @if store == BLOCKED { "Blocked keys" } @else { (store) } } } td.wide { (stem) } }
                } } }
            } }
        }
    };
    Ok(Page::new("State", body).render(Some(&console)))
}

pub async fn show(console: Shared, Path((stem, store)): Path<(String, String)>, Form(fields): Form<Fields>) -> Answer {
    if !known(&console).await?.get(&stem).is_some_and(|stores| stores.contains(&store)) {
        return Err(Problem::missing("There is no such store."));
    }
    let changelog = format!("{stem}.{store}.changelog");
    let key = fields.exact("key").filter(|key| !key.is_empty());
    if store == BLOCKED {
        return blocked_keys(&console, changelog, key).await;
    }
    let values = read(&console, changelog.clone(), key.map(str::to_owned)).await?;
    let mut payloads = console.payloads();
    let mut rows = Vec::new();
    for value in values.iter().take(ROWS) {
        rows.push(stored_row(&changelog, value, &mut payloads).await);
    }
    let body = html! {
        header.title { div { h1 { (store) } p.hint { "As committed to " code { (changelog) } "." } } }
        (search(key))
        @if rows.is_empty() {
            section.card.blank { (icon(SEARCH)) h2 { @if key.is_some() { "No such key" } @else { "It is empty" } } }
        } @else {
            section.card {
                table.rows {
                    thead { tr { th { "Key" } th { "Value" } th { "Window or timer" } th.right { "Partition" } } }
                    tbody { @for row in &rows { tr {
                        td.name { code { (line(&row.key)) } }
                        td.wide { code { (line(&row.value)) } }
                        td { (row.time) }
                        td.right data-label="Partition" { (row.partition) }
                    } } }
                }
                @if values.len() > ROWS {
                    footer.hint { "These are the first " (ROWS) ". " code { "klamm state export" } " has them all." }
                }
            }
        }
    };
    Ok(Page::new(&store, body).under("State", "/state").render(Some(&console)))
}

async fn blocked_keys(console: &Console, changelog: String, key: Option<&str>) -> Answer {
    let client = console.queues.client().clone();
    let all = apart(console, async move { client.changelog_named(changelog).await?.blocked_keys().await }).await?;
    let chosen: Vec<_> = all.iter().filter(|it| key.is_none_or(|key| is_key(&it.key, key))).collect();
    let waiting = all.iter().map(|key| key.block.followers()).sum();
    let body = html! {
        header.title { div { h1 { "Blocked keys" } p.hint { (keys(all.len())) ", with " (followers(waiting)) "." } } }
        (search(key))
        @if chosen.is_empty() {
            section.card.blank { (icon(SEARCH)) h2 { @if key.is_some() { "That key is not blocked" } @else { "No key is blocked" } } }
        } @else {
            section.card {
                table.rows {
                    thead { tr { th { "Key" } th { "Cause" } th { "Waits for" } th.right { "Followers" } th.right { "Since" } } }
                    tbody { @for key in chosen.iter().take(ROWS) { tr {
                        td.name { code { (line(&shown_key(key))) } }
                        td { span.badge { (key.block.cause.as_str()) } }
                        td.wide { (line(&block_detail(key))) }
                        td.right data-label="Followers" { (count(key.block.followers())) }
                        td.right { (ago(key.block.since())) }
                    } } }
                }
                @if chosen.len() > ROWS {
                    footer.hint { "These are the oldest " (ROWS) ". " code { "klamm dlq keys" } " has them all." }
                }
            }
        }
    };
    Ok(Page::new("Blocked keys", body).under("State", "/state").render(Some(console)))
}

fn search(key: Option<&str>) -> Markup {
    html! {
        form.card.confirm method="get" { div.fields {
            label.long { "Key" input type="search" name="key" value=[key] placeholder="Its text, or 0x and its bytes"; }
            button { "Look up" }
        } }
    }
}

async fn read(console: &Console, changelog: String, key: Option<String>) -> Result<Vec<StoredValue>, Problem> {
    let client = console.queues.client().clone();
    apart(console, async move {
        let changelog = client.changelog_named(changelog).await?;
        let wanted = move |stored: &[u8]| key.as_ref().is_none_or(|key| is_key(stored, key));
        changelog.read_all(0..changelog.partitions(), wanted, ROWS + 1).await
    })
    .await
}

/// On another thread, and only for as long as the browser waits.
async fn apart<T: Send + 'static>(
    console: &Console,
    read: impl Future<Output = klamm_dlq::Result<T>> + Send + 'static,
) -> Result<T, Problem> {
    let mut reading = JoinSet::new();
    reading.spawn_on(read, &console.workers);
    Ok(reading.join_all().await.remove(0)?)
}
