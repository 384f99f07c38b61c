//! What every request must pass, and the headers that every response carries.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::connect_info::Connected;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::header::{self, HeaderMap, HeaderName, HeaderValue};
use axum::http::uri::Authority;
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::serve::IncomingStream;
use tokio::net::TcpListener;

use super::request::header;
use super::token::Token;

/// Nothing inline and nothing from elsewhere, so that a payload could do nothing even if it got out of its quotes.
const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

const HEADERS: [(HeaderName, &str); 5] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    // With `no-referrer`, a browser would hide the origin of the console's own forms too.
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

pub struct Guard {
    /// As [`host_name`] gives them.
    pub hosts: Vec<String>,
    pub token: Option<Token>,
}

/// The address that a connection came to. On `0.0.0.0`, that is the listen address which a client knows.
#[derive(Clone)]
pub struct LocalAddress(Option<IpAddr>);

impl Connected<IncomingStream<'_, TcpListener>> for LocalAddress {
    fn connect_info(stream: IncomingStream<'_, TcpListener>) -> Self {
        Self(stream.io().local_addr().ok().map(|address| address.ip().to_canonical()))
    }
}

/// The name or address in `HOST` or `HOST:PORT`. The port does not count, since a tunnel or proxy may change it.
pub fn host_name(text: &str) -> Result<String, String> {
    let authority = text.trim().parse::<Authority>().ok().filter(|_| !text.contains(['@', '*']));
    let host = authority.map(|authority| authority.host().trim_matches(['[', ']']).to_ascii_lowercase());
    host.filter(|host| !host.is_empty()).ok_or_else(|| "use a name alone, such as dlq.example.com".into())
}

pub async fn check(
    State(guard): State<Arc<Guard>>,
    ConnectInfo(LocalAddress(local)): ConnectInfo<LocalAddress>,
    request: Request,
    next: Next,
) -> Response {
    let (headers, writes) = (request.headers(), !matches!(*request.method(), Method::GET | Method::HEAD));
    let mut response = if !guard.knows_host(headers, local) {
        let advice = "The console does not answer to this host name. If it should, start it with --allow-host NAME.\n";
        (StatusCode::FORBIDDEN, advice).into_response()
    } else if writes && !is_same_origin(headers) {
        (StatusCode::FORBIDDEN, "The console takes forms only from its own pages.\n").into_response()
    } else {
        next.run(request).await
    };
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

impl Guard {
    /// Another site can point a name of its own at this address, and its scripts could then read every page.
    fn knows_host(&self, headers: &HeaderMap, local: Option<IpAddr>) -> bool {
        let Some(Ok(host)) = header(headers, header::HOST).map(host_name) else { return false };
        let is_own = |address: IpAddr| address.is_loopback() || Some(address) == local;
        host == "localhost" || host.parse().is_ok_and(is_own) || self.hosts.contains(&host)
    }
}

/// A page cannot set either header. Browsers send the first only to localhost and over TLS, and the second always.
fn is_same_origin(headers: &HeaderMap) -> bool {
    if let Some(site) = header(headers, "sec-fetch-site") {
        return site == "same-origin";
    }
    let origin = header(headers, header::ORIGIN).and_then(|origin| Some(origin.split_once("://")?.1));
    origin.zip(header(headers, header::HOST)).is_some_and(|(origin, host)| origin.eq_ignore_ascii_case(host))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn on_every_interface_the_listen_address_is_the_one_that_the_connection_came_to() {
        let guard = Guard { hosts: Vec::new(), token: None };
        let knows = |host: &str, local: &str| {
            guard.knows_host(&HeaderMap::from_iter([(header::HOST, host.parse().unwrap())]), local.parse().ok())
        };
        assert!(knows("192.0.2.7:8080", "192.0.2.7") && knows("[2001:db8::7]:8080", "2001:db8::7"));
        assert!(!knows("192.0.2.8:8080", "192.0.2.7") && !knows("192.0.2.7.example.com", "192.0.2.7"));
        assert!(!guard.knows_host(&HeaderMap::new(), None));
    }
}
