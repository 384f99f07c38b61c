//! Edits the key or value of one letter. What it gives is checked and encoded as a line of `--from-file` is.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use axum::Form;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use klamm_client::batch::RecordRef;
use klamm_dlq::Repair;
use maud::html;
use serde_json::value::RawValue;

use super::found::Found;
use super::frame::{NOW_AND_THEN, Page};
use super::parts::{lag, line, payload};
use super::paths::queue_path;
use super::problem::Answer;
use super::{Problem, actions};
use crate::file::{Content, compact, encode, id};
use crate::payload::{Parts, Side, as_text};
use crate::serve::plan::{Edit, Plan};
use crate::serve::query::Fields;
use crate::serve::shown::Shown;
use crate::serve::state::{Console, Shared};

const FORMS: [(&str, &str); 4] = [("json", "JSON"), ("text", "Text"), ("base64", "Base64"), ("null", "Null")];

fn side(fields: &Fields) -> Side {
    if fields.get("side") == Some("key") { Side::Key } else { Side::Value }
}

pub async fn form(console: Shared, Path((name, id)): Path<(String, String)>, Form(fields): Form<Fields>) -> Answer {
    let found = match Found::new(&console, &name, &id).await? {
        Ok(found) => found,
        Err(waiting) => return Ok(waiting),
    };
    let (side, letter) = (side(&fields), &found.letter);
    let bytes = side.of(letter.record());
    let before = found.shown(&console, side, bytes).await;
    let edit = fields.get("job").and_then(|id| console.jobs.get(id)?.plan.edit.clone());
    if let Some(edit) = edit.filter(|edit| edit.draft_key == draft_key(&found, side)) {
        return Ok(editor(&console, &found, &before, &edit.draft, None));
    }
    // A browser changes the line ends of a text, so only one without carriage returns can be edited as such.
    let (form, text) = match (bytes, bytes.and_then(as_text).filter(|text| !text.contains('\r'))) {
        _ if before.is_json => ("json", before.text.clone()),
        _ if before.problem.is_some() => ("json", String::new()),
        (None, _) => ("null", String::new()),
        (_, Some(text)) => ("text", text.into()),
        (Some(bytes), None) => ("base64", BASE64_STANDARD.encode(bytes)),
    };
    let schema = Parts::new(letter, letter.record()).schema_id(side).map(|id| id.to_string()).unwrap_or_default();
    let draft =
        Fields::default().with("side", side.name()).with("form", form).with("text", text).with("schema-id", schema);
    Ok(editor(&console, &found, &before, &draft, None))
}

pub async fn submit(console: Shared, Path((name, id)): Path<(String, String)>, Form(draft): Form<Fields>) -> Answer {
    let not_ready =
        |_| Problem(StatusCode::SERVICE_UNAVAILABLE, "The DLQ is still being read. Go back and try again.".into());
    let found = Found::new(&console, &name, &id).await?.map_err(not_ready)?;
    if draft.get("dlq_id") != Some(&found.dlq.topic_id().to_string()) {
        return Err(Problem::bad("The DLQ was deleted and created anew, so this is another letter."));
    }
    let (side, own) = (side(&draft), side(&draft).of(found.letter.record()));
    let before = found.shown(&console, side, own).await;
    // The state that the editor showed counts, so that a letter which was discarded meanwhile is not sent unawares.
    let state = found.letter.state();
    if !found.is_open() || draft.get("state").is_some_and(|shown| shown != state.as_str()) {
        let problem = format!("Nothing was sent: the letter became {state} while you were editing it.");
        return Ok(editor(&console, &found, &before, &draft, Some(problem)));
    }
    let new = match read(&console, &found, side, &draft).await {
        Ok(new) => new,
        Err(error) => return Ok(editor(&console, &found, &before, &draft, Some(format!("{error:#}")))),
    };
    let after = found.shown(&console, side, new.as_ref().map_or(own, Option::as_deref)).await;
    let mut repair = Repair::default();
    repair.label = "the repair".into();
    *(if side == Side::Key { &mut repair.key } else { &mut repair.value }) = new;
    let link = Fields::default().with("state", state).with("verb", "redrive").with("selected", 1);
    let ticked = Fields::default().with("id", self::id(found.letter.id())).with("dlq_id", found.dlq.topic_id());
    let mut plan = Plan::new(&name, link, ticked).map_err(Problem::bad)?;
    let edit = Edit { repair, before, after, editor: address(&found, side), draft_key: draft_key(&found, side), draft };
    plan.edit = Some(Arc::new(edit));
    actions::start(&console, plan, Fields::default())
}

fn address(found: &Found, side: Side) -> String {
    format!("{}/repair?side={}", found.path(), side.name())
}

fn draft_key(found: &Found, side: Side) -> String {
    format!("{} {}", found.letter.id(), side.name())
}

/// `None` keeps the letter's own bytes.
async fn read(console: &Console, found: &Found, side: Side, draft: &Fields) -> Result<Option<Option<Vec<u8>>>> {
    let (letter, text) = (&found.letter, draft.exact("text").unwrap_or_default());
    let headers = letter.original_headers();
    let record = RecordRef { headers: headers.as_headers(), ..letter.record() };
    let content = match draft.get("form") {
        Some("json") => {
            let json: &RawValue =
                serde_json::from_str(text.trim_start_matches('\u{feff}')).context("This is not JSON")?;
            let schema = draft.get("schema-id").map(str::to_owned);
            let has_schema = schema.is_some() || Parts::new(letter, record).schema_id(side).is_some();
            let is_text = side.of(record).and_then(as_text).is_some();
            ensure!(
                has_schema || is_text,
                "The letter names no schema. Give a schema id, or choose Text to send it as it is"
            );
            Content::Decoded(compact(json.get()), schema)
        }
        Some("text") => Content::Bytes(Some(text.replace("\r\n", "\n").into_bytes())),
        Some("base64") => {
            let text: String = text.split_ascii_whitespace().collect();
            Content::Bytes(Some(BASE64_STANDARD.decode(text).context("This is not base64")?))
        }
        Some("null") => Content::Bytes(None),
        _ => bail!("Say what form the text is in"),
    };
    encode(content, side, letter, record, &mut console.payloads()).await.context("It could not be encoded")
}

/// `problem` says why the draft that was just sent is refused.
fn editor(console: &Console, found: &Found, before: &Shown, draft: &Fields, problem: Option<String>) -> Response {
    let (name, letter, path) = (found.dlq.name(), id(found.letter.id()), format!("{}/repair", found.path()));
    let state = found.letter.state();
    let key = draft_key(found, side(draft));
    let address = problem.is_some().then(|| address(found, side(draft)));
    let (side, other) = if side(draft) == Side::Key { ("key", "value") } else { ("value", "key") };
    let title = format!("Repair the {side} of {letter}");
    let body = html! {
        header.title {
            div { h1 { (title) } p.hint { "The letter stays as it is. Its copy is redriven with this " (side) ", and marked as edited." } }
            a href={ (path) "?side=" (other) } { "Repair the " (other) " instead" }
        }
        div #notices .stack data-live {
            (lag(&found.status))
            @if !found.is_open() {
                p.notice.bad { "Letter " (letter) " is " (state) ", so it cannot be redriven again." }
            } @else if state != klamm_dlq::State::Pending {
                p.notice.warn { "Letter " (letter) " is " (state) ". A repair redrives it all the same." }
            }
        }
        p.notice { b { "It failed with: " } (line(found.letter.facts().message())) }
        div.columns.even {
            (payload("Now", before))
            form.card.editor method="post" action=(path) data-keep=(key) autocomplete="off" {
                header { h2 { "Repaired" } a #undo .button.small href=(self::address(found, self::side(draft))) { "Undo my edits" } }
                @if let Some(problem) = &problem { p.notice.bad role="alert" { (line(problem)) } }
                input type="hidden" name="side" value=(side);
                input type="hidden" name="state" value=(state);
                input type="hidden" name="dlq_id" value=(found.dlq.topic_id());
                // A browser drops the first line break of a text area.
                textarea name="text" rows="14" spellcheck="false" aria-label={ "Repaired " (side) } placeholder={ "The whole " (side) } {
                    "\n" (draft.exact("text").unwrap_or_default())
                }
                div.fields {
                    label { "Written as" select name="form" {
                        @for (form, label) in FORMS { option value=(form) selected[draft.get("form") == Some(form)] { (label) } }
                    } }
                    label { "Encode JSON with schema" input name="schema-id" value=[draft.get("schema-id")] placeholder="None" autocomplete="off"; }
                    button.primary disabled[!found.is_open()] { "Preview redrive" }
                }
            }
        }
    };
    let status = match problem {
        _ if !found.is_open() => StatusCode::CONFLICT,
        Some(_) => StatusCode::UNPROCESSABLE_ENTITY,
        None => StatusCode::OK,
    };
    let page = Page::new(title, body).under(name, queue_path(name)).under(letter, found.path()).at(address);
    let phase = format!("{key} {state} {}", before.problem.is_some());
    (status, page.live(NOW_AND_THEN, phase).render(Some(console))).into_response()
}
