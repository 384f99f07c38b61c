//! Asks for the token.

use axum::Form;
use axum::extract::Request;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use maud::html;

use super::frame::Page;
use super::problem::{Answer, is_own, referrer};
use crate::serve::query::Fields;
use crate::serve::state::Shared;

pub async fn require(console: Shared, request: Request, next: Next) -> Response {
    if console.guard.token.as_ref().is_none_or(|token| token.admits(request.headers())) {
        return next.run(request).await;
    }
    // After a form, the way leads back to its page, where the script has kept what was typed.
    let wanted = match *request.method() {
        Method::GET => request.uri().path_and_query().map(ToString::to_string),
        _ => referrer(request.headers()),
    };
    ask(wanted.as_deref().filter(|path| is_own(path)).unwrap_or("/"), false)
}

fn next(fields: &Fields) -> &str {
    fields.get("next").filter(|path| is_own(path)).unwrap_or("/")
}

pub async fn form(console: Shared, headers: HeaderMap, Form(fields): Form<Fields>) -> Response {
    if console.guard.token.as_ref().is_none_or(|token| token.admits(&headers)) {
        return Redirect::to(next(&fields)).into_response();
    }
    (StatusCode::OK, ask(next(&fields), false)).into_response()
}

pub async fn submit(console: Shared, headers: HeaderMap, Form(fields): Form<Fields>) -> Answer {
    let Some(token) = console.guard.token.as_ref().filter(|token| token.is(fields.get("token").unwrap_or_default()))
    else {
        return Ok(ask(next(&fields), true));
    };
    Ok(([(header::SET_COOKIE, token.sign_in(&headers)?)], Redirect::to(next(&fields))).into_response())
}

pub async fn leave(console: Shared, headers: HeaderMap) -> Response {
    let cookie = console.guard.token.as_ref().map(|token| [(header::SET_COOKIE, token.sign_out(&headers))]);
    (cookie, Redirect::to("/sign-in")).into_response()
}

fn ask(next: &str, was_wrong: bool) -> Response {
    let body = html! {
        form.card.gate method="post" action="/sign-in" {
            h1 { "Sign in" }
            p.hint { "Enter the token that this console was started with." }
            @if was_wrong { p.notice.bad role="alert" { "That is not the token." } }
            input type="hidden" name="next" value=(next);
            label { "Token" input type="password" name="token" autocomplete="current-password" required autofocus; }
            button.primary { "Sign in" }
        }
    };
    (
        StatusCode::UNAUTHORIZED,
        [(header::WWW_AUTHENTICATE, "Bearer")],
        Page::new("Sign in", body).at(Some(next.into())).render(None),
    )
        .into_response()
}
