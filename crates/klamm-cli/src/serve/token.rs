//! The token: a scraper sends it with each request, and a person trades it for a cookie.

use std::collections::VecDeque;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail};
use axum::http::{HeaderMap, header};
use parking_lot::Mutex;
use subtle::ConstantTimeEq;

use super::request::header;
use super::system::random_id;
use crate::exit::Exit;

/// Nothing limits the rate of guesses, so the token itself must be out of their reach.
const LEAST_LENGTH: usize = 16;
const MOST_LENGTH: usize = 1024;

/// Past this many sign-ins, the oldest must sign in again.
const MAX_SESSIONS: usize = 1000;

pub struct Token {
    secret: String,
    cookie_name: String,
    /// `name=value` for each sign-in. The value is random, so it does not give the token away, and ends with the process.
    cookies: Mutex<VecDeque<String>>,
}

pub fn read(file: Option<&Path>) -> Result<Option<String>> {
    let mut bytes = Vec::new();
    match (file, std::env::var_os("KLAMM_CONSOLE_TOKEN")) {
        (Some(path), _) => {
            let read =
                std::fs::File::open(path).and_then(|file| file.take(4 * MOST_LENGTH as u64).read_to_end(&mut bytes));
            read.with_context(|| format!("cannot read the token from {}", path.display()))?;
        }
        (None, Some(variable)) => bytes = variable.into_encoded_bytes(),
        (None, None) => return Ok(None),
    }
    let secret = encoding_rs::UTF_8.decode(&bytes).0.trim().to_owned();
    if !(LEAST_LENGTH..=MOST_LENGTH).contains(&secret.len()) || !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
        bail!(Exit::Usage(format!(
            "the token must be one word of {LEAST_LENGTH} to {MOST_LENGTH} ASCII characters; \
             `openssl rand -hex 16` makes one"
        )));
    }
    Ok(Some(secret))
}

impl Token {
    pub fn new(secret: String, port: u16) -> Self {
        // Cookies know no ports, so two consoles on one host need two names.
        Self { secret, cookie_name: format!("klamm-{port}"), cookies: Mutex::default() }
    }

    pub fn is(&self, given: &str) -> bool {
        same(given, &self.secret)
    }

    pub fn admits(&self, headers: &HeaderMap) -> bool {
        let credentials = header(headers, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
        credentials.is_some_and(|(scheme, given)| scheme.eq_ignore_ascii_case("bearer") && self.is(given))
            || self.cookies.lock().iter().any(|cookie| has_cookie(headers, cookie))
    }

    /// Gives the `Set-Cookie` header of a new session.
    pub fn sign_in(&self, headers: &HeaderMap) -> Result<String> {
        let cookie = format!("{}={}", self.cookie_name, random_id()?);
        let mut cookies = self.cookies.lock();
        cookies.truncate(MAX_SESSIONS - 1);
        cookies.push_front(cookie.clone());
        Ok(cookie + &rules(headers))
    }

    /// Ends the session, for any copy of its cookie too, and gives the `Set-Cookie` header that removes it.
    pub fn sign_out(&self, headers: &HeaderMap) -> String {
        self.cookies.lock().retain(|cookie| !has_cookie(headers, cookie));
        format!("{}=; Max-Age=0{}", self.cookie_name, rules(headers))
    }
}

fn has_cookie(headers: &HeaderMap, wanted: &str) -> bool {
    let cookies = headers.get_all(header::COOKIE).into_iter().flat_map(|line| line.as_bytes().split(|c| *c == b';'));
    cookies.filter_map(|cookie| str::from_utf8(cookie).ok()).any(|cookie| same(cookie, wanted))
}

/// `Lax`, so that a link in an alert opens the page. Writes have a guard of their own.
fn rules(headers: &HeaderMap) -> String {
    let has_tls = header(headers, header::ORIGIN).is_some_and(|origin| origin.starts_with("https:"));
    format!("; Path=/; HttpOnly; SameSite=Lax{}", if has_tls { "; Secure" } else { "" })
}

fn same(given: &str, secret: &str) -> bool {
    given.trim().as_bytes().ct_eq(secret.as_bytes()).into()
}
